"""Which texts a model was trained on. Each checkpoint holds digests of them, and none of their words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from longloom.data_shards.corpus import Corpus, Record
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.leaks.digests import Digests
from longloom.errors import InputError
from longloom.storage.formats import Format
from longloom.storage.locations import Location, read_from

FORMAT = Format("longloom-trained-on", 1)
SUMMARY, DIGESTS = "trained_on.json", "trained_on.safetensors"


@dataclass(frozen=True)
class TrainedOn:
    """What a stored model says of its training texts, and of those of the models that it started from."""

    folder: Location
    texts: dict[str, int]
    """By the fingerprint of each corpus, its number of stories or sentence pairs that training has read."""
    is_complete: bool
    """False if some of the training was done by a release that kept no digests."""

    @classmethod
    def read(cls, folder: Location) -> "TrainedOn":
        if not (folder / SUMMARY).exists():
            return cls(folder, {}, is_complete=False)
        content = FORMAT.read(folder / SUMMARY)
        try:
            texts = {corpus: int(count) for corpus, count in content["texts"].items()}
            return cls(folder, texts, bool(content["complete"]))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / SUMMARY} is damaged ({error}). Restore it from a copy.") from None

    def digests(self, apart_from: str = "") -> dict[str, Digests]:
        """By corpus. The file is read only if there is one besides `apart_from`."""
        corpora = [corpus for corpus in self.texts if corpus != apart_from]
        if not corpora:
            return {}
        try:
            tensors = safetensors.numpy.load(read_from(self.folder / DIGESTS))
            found = {
                corpus: Digests(*(tensors[f"{corpus}.{key.name}"] for key in fields(Digests)))
                for corpus in corpora
            }
            for corpus, own in found.items():
                if len(own.whole) != self.texts[corpus] or not own.is_consistent:
                    raise KeyError(corpus)
        except (KeyError, SafetensorError):
            raise InputError(
                f"{self.folder / DIGESTS} is missing or damaged. Restore it from a copy."
            ) from None
        return found

    def find(self, records: Iterable[Record], apart_from: str = "") -> list[int]:
        """The indices of the records that it was trained on. They are read only if there can be any."""
        digests = self.digests(apart_from)
        given = list(records) if digests else []
        return sorted({index for own in digests.values() for index in own.find(given)})


class Digester:
    """One rank's digests of the records that it draws. A record costs work only the first time."""

    def __init__(self) -> None:
        self._is_digested: dict[Shard, bytearray] = {}

    def of_new(self, draws: Sequence[Draw]) -> Digests:
        records = []
        for entry in (draw.entry for draw in draws):
            if entry.shard not in self._is_digested:
                self._is_digested[entry.shard] = bytearray(entry.shard.count)
            if not self._is_digested[entry.shard][entry.row]:
                self._is_digested[entry.shard][entry.row] = True
                records.append(entry.record)
        return Digests.of(records)


class TrainingRecord:
    """All that a run's next checkpoint says of its texts, starting with those of the model in `origin`."""

    def __init__(self, corpus: Corpus, origin: Location | None) -> None:
        inherited = TrainedOn.read(origin) if origin else None
        self._corpus = corpus.fingerprint
        self._digests = inherited.digests() if inherited else {}
        self._is_complete = inherited.is_complete if inherited else True

    def add(self, new: Sequence[Digests]) -> None:
        earlier = self._digests.get(self._corpus, Digests.of([]))
        self._digests[self._corpus] = Digests.union([earlier, *new])

    def write(self, folder: Path) -> None:
        texts = {corpus: len(own.whole) for corpus, own in self._digests.items()}
        FORMAT.write(folder / SUMMARY, {"texts": texts, "complete": self._is_complete})
        tensors = {
            f"{corpus}.{key.name}": getattr(own, key.name)
            for corpus, own in self._digests.items()
            for key in fields(Digests)
        }
        safetensors.numpy.save_file(tensors, folder / DIGESTS)


def describe_trained_on(folder: Location) -> str:
    """A passage for the model's card."""
    trained_on = TrainedOn.read(folder)
    if not trained_on.texts:
        return "Which texts it was trained on is unknown, because the release that trained it kept no record."
    corpora = " and ".join(f"{count:,} of the corpus `{name}`" for name, count in trained_on.texts.items())
    passage = (
        f"`{DIGESTS}` has digests of the texts that it was trained on ({corpora}), by which "
        "`longloom evaluate` finds them in a test set. They do not cover a backbone's pre-training."
    )
    if not trained_on.is_complete:
        passage += " Which texts it saw before those is unknown, because an earlier release kept no record."
    return passage
