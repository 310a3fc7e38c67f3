"""The steps that every kind of corpus goes through, and the counts of what they drop and change."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from longloom.data_shards.conventions import Conventions
from longloom.data_shards.corpus import SPLITS, Record, write_corpus
from longloom.data_shards.destination import staged
from longloom.data_shards.errors import InputError, RunError
from longloom.data_shards.identity import teacher_entries
from longloom.data_shards.locations import Location
from longloom.data_shards.pool import Pool, Shares
from longloom.data_shards.sentences import SPLITTER, split_sentences
from longloom.data_shards.spread import Spread

logger = logging.getLogger(__name__)

# Called as progress(done, total, note).
Progress = Callable[[float, float, str], None]

AnyPool = TypeVar("AnyPool", bound=Pool)

_STYLE_SAMPLE = 2000
_CHARACTERS_BETWEEN_REPORTS = 100_000
_TEXT_KEYS = ("prompt", "sentences", "source", "target")


def styled_record(style: Conventions, prompt: str, sentences: Sequence[str]) -> tuple[Record, int]:
    """The record, and the number of names that were replaced in it."""
    # Only a sentence's last stop is set apart, so a prompt of several is styled piece by piece.
    opening = split_sentences(prompt) if style.spaced_punctuation else [prompt]
    styled, replaced = style.restyle([*opening, *sentences])
    return {"prompt": " ".join(styled[: len(opening)]), "sentences": styled[len(opening) :]}, len(replaced)


@dataclass
class Build(Generic[AnyPool]):
    folder: Path
    pool: AnyPool
    style: Conventions
    progress: Progress
    total_bytes: int
    read_bytes: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)
    spread: Spread = map
    teacher: Mapping[str, str] = field(default_factory=dict)
    """The manifest's keys that name it."""
    next_report: int = 0
    splits_are_apart: bool = True

    @classmethod
    @contextmanager
    def start(
        cls,
        out: Location,
        overwrite: bool,
        paths: Sequence[Path],
        style: Conventions | None,
        progress: Progress | None,
        make_pool: Callable[[Path], AnyPool],
        spread: Spread = map,
        teacher: str | None = None,
    ) -> Iterator["Build[AnyPool]"]:
        from longloom.data_shards.teacher import DEFAULT_TEACHER  # It brings numpy with it.

        total = sum(path.stat().st_size for path in paths)
        entries = teacher_entries(teacher or DEFAULT_TEACHER, out)
        report = progress or (lambda *_: None)
        try:
            with staged(out, overwrite, paths) as folder, closing(make_pool(folder / "pool.sqlite")) as pool:
                yield cls(folder, pool, style or Conventions(), report, total, spread=spread, teacher=entries)
        except sqlite3.OperationalError as error:
            raise RunError(f"Cannot write scratch data in {out} or in TMPDIR: {error}.") from None

    def record(self, prompt: str, sentences: list[str]) -> Record:
        record, replaced = styled_record(self.style, prompt, sentences)
        self.changed["names_replaced"] += replaced
        return record

    def reading(self, records: Iterable[Record], path: Path) -> Iterator[Record]:
        """Pass records on, and report them as read."""
        for record in records:
            self.has_read(sum(len("".join(record.get(key, ""))) for key in _TEXT_KEYS), path)
            yield record

    def has_read(self, characters: int, path: Path) -> int:
        """Report the length of some text as a rough measure of the input read, and return it."""
        self.read_bytes += characters
        if self.read_bytes >= self.next_report:
            self.next_report = self.read_bytes + _CHARACTERS_BETWEEN_REPORTS
            total = max(self.total_bytes, self.read_bytes)
            self.progress(self.read_bytes // 1000, total // 1000 + 1, f"kB, reading {path.name}")
        return characters

    def drop_repeats(self) -> None:
        self.dropped["leaks"] = self.pool.drop_leaks()
        self.dropped["duplicates"] = self.pool.drop_duplicates()
        if shared := self.pool.count_val_in_test():
            logger.warning(f"{shared} validation record(s) are in the test files too. Both sets keep them.")

    def drop_near_copies(self, keep: bool) -> None:
        if keep:
            self.splits_are_apart = False
            return
        total = self.pool.count("train")
        self.dropped["near_copies"] = self.pool.drop_near_copies(
            lambda done: self.progress(done, total, "records, looking for near-copies")
        )
        if total and not self.pool.count("train"):
            raise InputError(
                f"All {total} training records are near-copies of held-out records, so none would be "
                "left. Give other files or, if the texts are meant to be so alike, --keep-near-copies."
            )

    def write(self, kind: str, in_file_order: Sequence[str], shares: Shares, shard_size: int) -> None:
        if self.style.placeholders and not self.changed["names_replaced"]:
            logger.warning("No name was replaced. Names are recognised only with their capital letter.")
        self.write_shards(
            in_file_order,
            shares,
            shard_size,
            kind=kind,
            **self.teacher,
            splitter=SPLITTER,
            conventions=self._conventions(next(name for name in SPLITS if self.pool.count(name))),
        )

    def write_shards(
        self, in_file_order: Sequence[str], shares: Shares, shard_size: int, **facts: Any
    ) -> None:
        """Write the pool as a corpus. `facts` are those of `write_corpus` that depend on its kind."""
        if shard_size < 1:
            raise InputError(f"A shard cannot hold {shard_size} records. Give a --shard-size of 1 or more.")
        counts = {name: self.pool.count(name) for name in SPLITS}
        if empty := [name for name, share in shares.items() if share and not counts[name]]:
            logger.warning(f"No records are left for {' and '.join(empty)}.")
        written = 0

        def records(name: str, part: str) -> Iterator[str]:
            nonlocal written
            for record in self.pool.texts(name, name not in in_file_order, part):
                if (written := written + 1) % 1000 == 1:
                    self.progress(written, sum(counts.values()), "records, writing shards")
                yield record

        def parts(name: str) -> list[str]:
            return self.pool.parts(name) if name in in_file_order else sorted(self.pool.parts(name))

        write_corpus(
            self.folder,
            {name: {part: records(name, part) for part in parts(name)} for name in SPLITS},
            dropped={"duplicates": 0, "leaks": 0, "empty": 0} | dict(sorted((+self.dropped).items())),
            changed=dict(sorted((+self.changed).items())),
            shard_size=shard_size,
            spread=self.spread,
            splits_are_apart=self.splits_are_apart,
            **facts,
        )

    def _conventions(self, split: str) -> Conventions:
        sample = self.pool.sample(split, _STYLE_SAMPLE)
        found = Conventions.detect([[record["prompt"], *record["sentences"]] for record in sample])
        return replace(
            self.style,
            lower_case=self.style.lower_case or found.lower_case,
            placeholders=self.style.placeholders or found.placeholders,
            spaced_punctuation=self.style.spaced_punctuation or found.spaced_punctuation,
        )
