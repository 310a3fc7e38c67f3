"""What may stand in one table: scores of the same records, with the same signature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from longloom.data_shards.errors import InputError
from longloom.eval.findings import Findings

Named = Sequence[tuple[str, Findings]]
"""Evaluations, each with its system's name."""


@dataclass(frozen=True)
class Records:
    """An evaluation's test set. Old evaluations have no digest."""

    digest: str
    corpus: str
    split: str
    size: int

    @classmethod
    def of(cls, digest: str, settings: Mapping[str, Any]) -> Self:
        return cls(digest, settings["corpus"], settings["split"], settings["records"])

    def are(self, other: "Records") -> bool:
        """Two corpora may hold the same test set, which only the digests can show."""
        if self.digest and other.digest:
            return self.digest == other.digest
        return (self.corpus, self.split, self.size) == (other.corpus, other.split, other.size)

    def __str__(self) -> str:
        digest = f", digest {self.digest[:12]}" if self.digest else ""
        return f"{self.size} records of the {self.split} split (corpus {self.corpus[:12]}{digest})"


def settings_of(signature: str) -> dict[str, str]:
    return {key: value for key, _, value in (part.partition(":") for part in signature.split("|")[1:])}


def share_vocabulary(metric: str, one: str, other: str) -> bool:
    """Of two signatures. Scores that their vocabularies set apart stand in the table, but are not ranked.

    That is any perplexity, and bits per byte where the windows cut the references at different places.
    """
    key = {"ppl": "vocabulary", "bpb": "text"}.get(metric, "")
    return settings_of(one).get(key) == settings_of(other).get(key)


def clashes(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """The metrics on which two evaluations' signatures would be refused."""
    return [
        metric
        for metric in one
        if other.get(metric, one[metric]) != one[metric]
        and share_vocabulary(metric, one[metric], other[metric])
    ]


def common_records(evaluations: Named) -> Records:
    sets = [(name, Records.of(found.test_set, found.settings)) for name, found in evaluations]
    for index, (name, records) in enumerate(sets):
        for earlier, others in sets[:index]:
            if not records.are(others):
                raise InputError(
                    f"The test sets differ. '{earlier}' was scored on {others}, and '{name}' on {records}. "
                    "Run `longloom evaluate RUN CORPUS` for both, with one corpus, --split and --limit."
                )
    return sets[0][1]


def common_signature(metric: str, evaluations: Named) -> str:
    (first, found), *others = evaluations
    signature = found.signatures[metric]
    for name, other in others:
        if other.signatures[metric] != signature:
            second = f"another seed of '{name}'" if name == first else f"'{name}'"
            raise InputError(
                f"The signatures of {metric} differ. '{first}' has {signature}, and {second} has "
                f"{other.signatures[metric]}. Run `longloom evaluate` for both with the same settings, "
                f"or leave {metric} out of --metrics."
            )
    return signature
