"""The steps that every kind of corpus goes through, and the counts of what they drop and change."""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar, Unpack

from longloom.data_shards.corpus import DEFAULT_SHARD_SIZE, SPLITS, Record, write_corpus
from longloom.data_shards.parallel_map import ParallelMap
from longloom.data_shards.prepare import plausibility
from longloom.data_shards.prepare.destination import staged
from longloom.data_shards.prepare.pool import Pool, PoolEntry, Shares
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.text.accents import join_accents
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.sentences import split_sentences, splitter_name
from longloom.data_shards.text.size import text_size
from longloom.errors import InputError, RunError
from longloom.storage.locations import Location, locate

log = logging.getLogger(__name__)

# Called as progress(done, total, note).
Progress = Callable[[float, float, str], None]

AnyPool = TypeVar("AnyPool", bound=Pool)

_STYLE_SAMPLE = 2000
_CHARACTERS_BETWEEN_REPORTS = 100_000


class Options(TypedDict, total=False):
    """Of every kind of corpus."""

    shard_size: int
    teacher: str | None
    overwrite: bool
    keep_near_copies: bool
    progress: Progress
    parallel_map: ParallelMap


class StyledEntry(NamedTuple):
    """An entry, with what making it adds to the ledger."""

    entry: PoolEntry
    changed: dict[str, int]
    left_out: dict[str, int]


def styled_record(style: Conventions, prompt: str, sentences: Sequence[str]) -> tuple[Record, int]:
    """The record, and the number of names that were replaced in it."""
    # Only a sentence's last stop is set apart, so a prompt of several is styled piece by piece.
    opening = split_sentences(prompt, style.language) if style.spaced_punctuation else [prompt]
    styled, replaced = style.restyle([*opening, *sentences])
    return {"prompt": " ".join(styled[: len(opening)]), "sentences": styled[len(opening) :]}, len(replaced)


def story_entry(style: Conventions, texts: Sequence[str]) -> StyledEntry:
    """Of a prompt and the sentences after it."""
    joined = [join_accents(text) for text in texts]
    record, replaced = styled_record(style, joined[0], joined[1:])
    entry = Pool.entry(record)
    changed = {}
    if replaced:
        changed["names_replaced"] = replaced
    if joined != texts:
        changed["accents_joined"] = 1
    left_out = {}
    if changed or style.lower_case or style.spaced_punctuation:
        left_out["restyled"] = text_size("".join(texts)) - entry.characters
    return StyledEntry(entry, changed, left_out)


@dataclass
class Build(Generic[AnyPool]):
    folder: Path
    pool: AnyPool
    reading: Reading
    style: Conventions
    options: Options
    total_bytes: int
    teacher: Mapping[str, str]
    """The manifest's keys that name it."""
    ledger: Ledger = field(default_factory=Ledger)
    read_bytes: int = 0
    next_report: int = 0

    @classmethod
    @contextmanager
    def start(
        cls,
        out: Location | str,
        files: Sequence[File],
        reading: Reading,
        make_pool: Callable[[Path], AnyPool],
        style: Conventions | None = None,
        **options: Unpack[Options],
    ) -> Iterator["Build[AnyPool]"]:
        from longloom.data_shards.teacher import default_teacher, teacher_entries  # It brings numpy with it.

        out = locate(out)
        style = style or Conventions()
        paths = [file.path for file in files]
        total = sum(path.stat().st_size for path in paths)
        teacher = teacher_entries(options.get("teacher") or default_teacher(style.language), out)
        try:
            with (
                staged(out, options.get("overwrite", False), paths) as folder,
                closing(make_pool(folder / "pool.sqlite")) as pool,
            ):
                yield cls(folder, pool, reading, style, options, total, teacher)
        except sqlite3.OperationalError as error:
            raise RunError(f"Cannot write scratch data in {out} or in TMPDIR: {error}.") from None

    @property
    def parallel_map(self) -> ParallelMap:
        return self.options.get("parallel_map", map)

    def progress(self, done: float, total: float, note: str) -> None:
        if "progress" in self.options:
            self.options["progress"](done, total, note)

    def has_read(self, characters: int, file: File) -> int:
        """Report the length of some text as a rough measure of the input read, and return it."""
        self.read_bytes += characters
        if self.read_bytes >= self.next_report:
            self.next_report = self.read_bytes + _CHARACTERS_BETWEEN_REPORTS
            total = max(self.total_bytes, self.read_bytes)
            self.progress(self.read_bytes // 1000, total // 1000 + 1, f"kB, reading {file.name}")
        return characters

    def counting(self, results: Iterable[StyledEntry]) -> Iterator[PoolEntry]:
        for entry, changed, left_out in results:
            if changed or left_out:
                self.ledger.changed.update(changed)
                self.ledger.left_out.update(left_out)
            yield entry

    @contextmanager
    def dropping(self, reason: str) -> Iterator[None]:
        """The text that leaves the pool meanwhile goes into the ledger."""
        before = self.pool.characters()
        yield
        self.ledger.left_out[reason] += before - self.pool.characters()

    def drop_repeats(self) -> None:
        """The first step once all is read."""
        plausibility.check_explained(self.ledger, self.pool.characters(), self.reading)
        for reason, drop in (("leaks", self.pool.drop_leaks), ("duplicates", self.pool.drop_duplicates)):
            with self.dropping(reason):
                self.ledger.dropped[reason] = drop()
        shared = self.pool.count_val_in_test()
        if shared:
            log.warning(f"{shared} validation record(s) are in the test files too. Both sets keep them.")

    def drop_near_copies(self) -> None:
        if self.options.get("keep_near_copies"):
            return
        total = self.pool.count("train")
        with self.dropping("near_copies"):
            self.ledger.dropped["near_copies"] = self.pool.drop_near_copies(
                lambda done: self.progress(done, total, "records, looking for near-copies")
            )
        if total and not self.pool.count("train"):
            raise InputError(
                f"All {total} training records are near-copies of held-out records, so none would be "
                "left. Give other files or, if the texts are meant to be so alike, --keep-near-copies."
            )

    def check_sizes(self, shares: Shares, unit: str, remedy: str) -> None:
        sizes = {split: self.pool.size(split) for split in shares}
        plausibility.check_sizes(sizes, shares, unit, remedy, self.reading)

    def write(self, kind: str, in_file_order: Sequence[str], shares: Shares) -> None:
        """A corpus of prompts and sentences."""
        if self.style.placeholders and not self.ledger.changed["names_replaced"]:
            log.warning("No name was replaced. Names are recognised only with their capital letter.")
        self.write_shards(
            in_file_order,
            shares,
            kind=kind,
            **self.teacher,
            splitter=splitter_name(self.style.language),
            conventions=self._conventions(next(name for name in SPLITS if self.pool.count(name))),
        )

    def write_shards(self, in_file_order: Sequence[str], shares: Shares, **facts: Any) -> None:
        """Write the pool as a corpus. `facts` are those of `write_corpus` that depend on its kind."""
        ledger = self.ledger
        in_records = self.pool.characters()
        plausibility.check_losses(ledger, in_records, self.reading)
        left_out = {reason: size for reason, size in sorted(ledger.left_out.items()) if size}
        counts = {name: self.pool.count(name) for name in SPLITS}
        empty = [name for name, share in shares.items() if share and not counts[name]]
        if empty:
            log.warning(f"No records are left for {' and '.join(empty)}.")
        written = 0

        def records(name: str, part: str) -> Iterator[str]:
            nonlocal written
            for record in self.pool.texts(name, name not in in_file_order, part):
                written += 1
                if written % 1000 == 1:
                    self.progress(written, sum(counts.values()), "records, writing shards")
                yield record

        def parts(name: str) -> list[str]:
            return self.pool.parts(name) if name in in_file_order else sorted(self.pool.parts(name))

        write_corpus(
            self.folder,
            {name: {part: records(name, part) for part in parts(name)} for name in SPLITS},
            dropped={"duplicates": 0, "leaks": 0, "empty": 0} | dict(sorted((+ledger.dropped).items())),
            changed=dict(sorted((+ledger.changed).items())),
            text={"read": ledger.read, "in_records": in_records, "left_out": left_out},
            shard_size=self.options.get("shard_size", DEFAULT_SHARD_SIZE),
            parallel_map=self.parallel_map,
            splits_are_apart=not self.options.get("keep_near_copies"),
            **facts,
        )

    def _conventions(self, split: str) -> Conventions:
        sample = self.pool.sample(split, _STYLE_SAMPLE)
        found = Conventions.detect(
            [[record["prompt"], *record["sentences"]] for record in sample], self.style.language
        )
        return replace(
            self.style,
            lower_case=self.style.lower_case or found.lower_case,
            placeholders=self.style.placeholders or found.placeholders,
            spaced_punctuation=self.style.spaced_punctuation or found.spaced_punctuation,
        )
