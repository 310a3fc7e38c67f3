"""A corpus: a folder of shards, committed by a manifest that is written last."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from html import escape
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus.shards import (
    EncodedShard,
    Shard,
    ShardReader,
    check_in_place,
    parse_record,
    prefetch_shard,
    stored_json,
)
from longloom.data_shards.parallel_map import ParallelMap
from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError, suggest
from longloom.storage.formats import Format
from longloom.storage.identity import is_folder, shareable_name
from longloom.storage.locations import Location, locate
from longloom.storage.node_cache import goes_through_cache

Record = dict[str, Any]

SPLITS = ("train", "val", "test")
MANIFEST = "manifest.json"
FORMAT = Format("longloom-corpus", 2)  # Version 2 adds the keys of parallel corpora, all optional.
DEFAULT_SHARD_SIZE = 1000
PARALLEL = "parallel"
ACCEPTABILITY = "acceptability"
DOCUMENTS, SENTENCES = "documents", "sentences"  # The parts of a parallel corpus.
_SENTENCES_PER_DRAW = 10
_BYTES_CHECKED_AHEAD = 64 * 2**20

_SHARD_NAME = re.compile(r"\w[\w-]*\.tar", re.ASCII)
_CHECKSUM = re.compile("[0-9a-f]{64}")


class Corpus:
    """A prepared corpus. Opening one reads its manifest alone, and it can be given wherever a path can.

    Args:
        path: Its folder, or its address.

    Attributes:
        path: Where it lies. `str(corpus)` and `os.fspath(corpus)` give the same as text.
        kind: "stories", "books", "parallel" or "acceptability".
        fingerprint: A digest of its content. Two corpora with the same one give the same batches.
        splits: The number of records in train, val and test.
        dropped: By reason, the number of records or lines that were left out.
        changed: By reason, the number of things that were rewritten.
        text: The characters that were `read`, those `in_records`, and by reason those `left_out`.
        example: Its first record.
        language: Of stories and books, the code of their language.
        conventions: Of stories and books, their style: case, spacing and placeholders for names.
        teacher: Of stories and books, the sentence-transformers model that training uses.
        splitter: Of stories and books, the name of what split them into sentences.
        languages: Of parallel text, the codes of the source and the target, if they are known.
        pairs: Of parallel text, the number of sentence pairs, by split and part.
        pseudo_documents: Of parallel text, the size of the documents made of lone sentences, or 0.
    """

    def __init__(self, path: Location | str | os.PathLike[str]) -> None:
        self.path = locate(path)
        if not (self.path / MANIFEST).is_file():
            is_missing = isinstance(self.path, Path) and not self.path.exists()
            fault = "it does not exist" if is_missing else f"it has no {MANIFEST}"
            raise InputError(f"{self.path} is not a corpus: {fault}. Make one with `longloom prepare`.")
        manifest = FORMAT.read(self.path / MANIFEST)
        try:
            self.kind: str = manifest["kind"]
            self.fingerprint: str = manifest["fingerprint"]
            self.teacher: str = _teacher(manifest, self.path)
            self.splitter: str = manifest["splitter"]
            self.conventions = Conventions.from_json(manifest["conventions"])
            self.dropped: dict[str, int] = dict(manifest["dropped"])
            self.changed: dict[str, int] = dict(manifest["changed"])
            # The account of the input's characters, which a corpus of the first release lacks.
            self.text: dict[str, Any] = dict(manifest.get("text", {}))
            self.languages: list[str] = list(manifest.get("languages", ()))
            self.pseudo_documents: int = int(manifest.get("pseudo_documents", 0))
            self.pairs: dict[str, dict[str, int]] = dict(manifest.get("pairs", {}))  # By split and part.
            # Absent from a corpus that was searched for exact copies only.
            self.splits_are_apart: bool = manifest.get("splits_are_apart") is True
            self._shards = {name: [Shard(**entry) for entry in manifest["shards"][name]] for name in SPLITS}
            for shard in chain(*self._shards.values()):
                _check_entry(shard)
            if _fingerprint(manifest) != self.fingerprint:
                raise ValueError("its fingerprint does not match its content")
        except (KeyError, TypeError, ValueError) as error:
            fault = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"{self.path / MANIFEST} is damaged: {fault}. Restore it, or prepare the corpus again."
            ) from None

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        counts = ", ".join(f"{split}={count}" for split, count in self.splits.items())
        return f"<Corpus of {self.kind} at {str(self.path)!r}: {counts}; fingerprint {self.fingerprint}>"

    def _repr_html_(self) -> str:
        rows: dict[str, object] = {"corpus": self.path, "kind": self.kind, "fingerprint": self.fingerprint}
        if self.kind == PARALLEL:
            rows["languages"] = " into ".join(self.languages) or "unknown"
        else:
            rows |= {"language": self.language, "style": self.conventions.describe()}
        rows |= {f"records in {split}": f"{count:,}" for split, count in self.splits.items()}
        for title, counts in (("dropped", self.dropped), ("changed", self.changed)):
            rows |= {f"{title}: {reason}": count for reason, count in counts.items() if count}
        left = 'style="text-align: left"'
        lines = [
            f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(str(value))}</td></tr>"
            for name, value in rows.items()
        ]
        return "\n".join(["<table>", *lines, "</table>"])

    def to_json(self) -> dict[str, Any]:
        """What `longloom prepare` prints with --json."""
        content: dict[str, Any] = {
            "splits": self.splits,
            "dropped": self.dropped,
            "changed": self.changed,
            "text": self.text,
            "kind": self.kind,
            "fingerprint": self.fingerprint,
        }
        if self.kind == PARALLEL:
            content["languages"] = self.languages
            content["pseudo_documents"] = self.pseudo_documents
            content["parts"] = {split: self.parts(split) for split in SPLITS}
            content["pairs"] = self.pairs
        else:
            traits = self.conventions.to_json()
            content["teacher"] = shareable_name(self.teacher)
            content["splitter"] = self.splitter
            content["language"] = self.language
            content["conventions"] = {key: value for key, value in traits.items() if isinstance(value, bool)}
        return content | {"example": self.example}

    @property
    def language(self) -> str:
        """Of parallel text, that of the source."""
        return self.languages[0] if self.languages else self.conventions.language

    @property
    def example(self) -> Record:
        return next(chain.from_iterable(self.records(split, 1) for split in SPLITS), {})

    @property
    def splits(self) -> dict[str, int]:
        return {name: sum(shard.count for shard in shards) for name, shards in self._shards.items()}

    def shards(self, split: str) -> list[Shard]:
        if split not in self._shards:
            raise InputError(f"{self.path} has no split '{split}'. {suggest(split, SPLITS)}")
        return list(self._shards[split])

    def parts(self, split: str) -> dict[str, int]:
        """The number of records in each part that has any. A corpus of stories has one part, with no name."""
        counts: dict[str, int] = {}
        for shard in self.shards(split):
            counts[shard.part] = counts.get(shard.part, 0) + shard.count
        return counts

    def open(self, shard: Shard) -> ShardReader:
        return ShardReader(self.path, shard)

    @property
    def is_cached(self) -> bool:
        """Whether its shards are read from copies on this node."""
        return goes_through_cache(self.path)

    def prefetch(self, shards: Iterable[Shard]) -> None:
        for shard in shards:
            prefetch_shard(self.path, shard)

    def check(self, shards: Sequence[Shard]) -> None:
        """Find what damage is cheap to find at any size. `open` finds the rest, when a shard's turn comes."""
        if isinstance(self.path, Path):
            for shard, read in zip(shards, accumulate(shard.size for shard in shards), strict=True):
                check_in_place(self.path, shard, whole=read - shard.size < _BYTES_CHECKED_AHEAD)

    def records(self, split: str, limit: int | None = None) -> Iterator[Record]:
        """The split's first `limit` records, or all of them, in their stored order."""
        return islice(chain.from_iterable(map(self.open, self.shards(split))), limit)


def _teacher(manifest: Mapping[str, Any], corpus: Location) -> str:
    """A name that loads the manifest's teacher or, if its folder is gone, its identity."""
    if "teacher_folder" in manifest and isinstance(corpus, Path):
        folder = str((corpus / manifest["teacher_folder"]).resolve())
        if is_folder(folder):
            return folder
    return manifest["teacher"]


def _check_entry(shard: Shard) -> None:
    if not _SHARD_NAME.fullmatch(shard.name):
        raise ValueError(f"'{shard.name}' is not the name of a shard in this folder")
    # Files in the node's cache and the teacher's are named by them.
    for checksum in (shard.sha256, shard.index_sha256):
        if not _CHECKSUM.fullmatch(checksum):
            raise ValueError(f"'{checksum}' is not a SHA-256 sum")
    if not all(isinstance(n, int) and n >= 0 for n in (shard.count, shard.size, shard.extra_draws)):
        raise ValueError(f"the counts of {shard.name} are not whole numbers")


def draws_of(record: Record) -> int:
    """How many training samples a record gives in an epoch: a document, one for every ten sentences."""
    return max(1, len(record.get("source", ())) // _SENTENCES_PER_DRAW)


def write_corpus(
    folder: Path,
    splits: Mapping[str, Iterable[Record | str] | Mapping[str, Iterable[Record | str]]],
    *,
    kind: str,
    teacher: str = "",
    teacher_folder: str = "",
    splits_are_apart: bool = True,
    splitter: str = "",
    conventions: Conventions | None = None,
    dropped: Mapping[str, int] | None = None,
    changed: Mapping[str, int] | None = None,
    text: Mapping[str, Any] | None = None,
    shard_size: int = DEFAULT_SHARD_SIZE,
    languages: Sequence[str] = (),
    pseudo_documents: int = 0,
    parallel_map: ParallelMap = map,
) -> Corpus:
    """Write records into a folder in the order given. `dropped` and `changed` are counts by reason.

    A split is its records or, to keep several kinds apart, the records of each part by its name.
    A record may come as its `stored_json`. `splits_are_apart` vouches that train has no near-copy.
    """
    folder.mkdir(parents=True, exist_ok=True)
    shards: dict[str, list[dict[str, Any]]] = {name: [] for name in SPLITS}
    pairs = {name: Counter[str]() for name in SPLITS}
    for name, encoded, count in parallel_map(_encode, _batches(splits, shard_size)):
        shard = encoded.write(folder)
        pairs[name][shard.part] += count
        shards[name].append({key: value for key, value in asdict(shard).items() if value})
    manifest: dict[str, Any] = {
        "kind": kind,
        "teacher": teacher,
        "splitter": splitter,
        "dropped": dict(dropped or {}),
        "changed": dict(changed or {}),
        "text": dict(text or {}),
        "splits_are_apart": splits_are_apart,
        "conventions": (conventions or Conventions()).to_json(),
        "shards": shards,
    }
    if teacher_folder:
        manifest["teacher_folder"] = teacher_folder
    if kind == PARALLEL:
        manifest |= {"languages": list(languages), "pseudo_documents": pseudo_documents, "pairs": pairs}
    FORMAT.write(folder / MANIFEST, {"fingerprint": _fingerprint(manifest), **manifest})
    return Corpus(folder)


_Batch = tuple[str, str, int, list[Record | str]]  # A shard's split, part, number and records.


def _batches(splits: Mapping[str, Any], size: int) -> Iterator[_Batch]:
    for split, content in splits.items():
        for part, records in (content if isinstance(content, Mapping) else {"": content}).items():
            rest = iter(records)
            for number, first in enumerate(rest):
                yield split, part, number, [first, *islice(rest, size - 1)]


def _encode(batch: _Batch) -> tuple[str, EncodedShard, int]:
    """The batch's split, its shard, and its number of sentence pairs."""
    split, part, number, given = batch
    texts = [record if isinstance(record, str) else stored_json(record) for record in given]
    encoded = EncodedShard.of(f"{split}-{part}".rstrip("-") + f"-{number:06d}.tar", texts)
    # Only parallel text has counts to take, so stories need not be parsed again.
    records = [parse_record(text) for text in texts if '"source"' in text]
    shard = replace(encoded.shard, part=part, extra_draws=sum(map(draws_of, records)) - len(records))
    return split, replace(encoded, shard=shard), sum(len(record.get("source", ())) for record in records)


def _fingerprint(manifest: Mapping[str, Any]) -> str:
    """A digest of all that a run's batches depend on, which includes the cut into shards."""
    content = [manifest[key] for key in ("kind", "conventions", "shards")]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
