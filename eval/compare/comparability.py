"""What may stand in one table: scores of the same records, with the same signature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

from longloom.errors import InputError
from longloom.eval.analyses import CONTRAST
from longloom.eval.findings import Findings
from longloom.eval.metrics.definition import settings_of
from longloom.eval.metrics.table import USER_SETTING, definition_of
from longloom.storage.identity import is_folder_identity, mark_of

Named = Sequence[tuple[str, Findings]]
"""Evaluations, each with its system's name."""


@dataclass(frozen=True)
class Records:
    """An evaluation's test set. Old evaluations have no digest, and files no corpus and no split."""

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
        if self.split == CONTRAST:
            return f"{self.size} groups of a contrastive test{digest}"
        if not self.split:
            return f"{self.size} records (digest {self.digest[:12]})"
        return f"{self.size} records of the {self.split} split (corpus {self.corpus[:12]}{digest})"


def can_be_ranked(metric: str, one: str, other: str) -> bool:
    """Of two signatures. Scores such as perplexities over two vocabularies share a table, but not a rank."""
    key = definition_of(metric, one).ranked_within
    return settings_of(one).get(key) == settings_of(other).get(key)


def same_teacher(one: str, other: str) -> bool:
    """Of two identities. Version 1 of an evaluation gave a teacher of the hub its bare name."""
    if "@" in one and "@" in other:
        return mark_of(one) == mark_of(other)
    if is_folder_identity(one) or is_folder_identity(other):
        return False
    return one.partition("@")[0] == other.partition("@")[0]


def same_setting(key: str, one: Any, other: Any) -> bool:
    """Of one key in two evaluations' settings."""
    return same_teacher(one, other) if key == "teacher" else one == other


def same_signature(one: str, other: str) -> bool:
    """Whether two scores were computed alike, as far as their signatures say. Version 1 named no style."""
    ours, theirs = settings_of(one), settings_of(other)
    if not same_teacher(ours.pop("teacher", ""), theirs.pop("teacher", "")):
        return False
    styles = {ours.pop("style", None), theirs.pop("style", None)} - {None}
    return len(styles) < 2 and ours == theirs


def assumptions(metric: str, evaluations: Named) -> list[str]:
    """What must be taken on trust where only some of the evaluations are of version 1."""
    settings = [
        (name, settings_of(run.signatures[metric])) for name, run in evaluations if metric in run.signatures
    ]
    found = []
    bare = [name for name, own in settings if "@" not in own.get("teacher", "@")]
    if 0 < len(bare) < len(settings):
        found.append(
            f"An evaluation of {', '.join(dict.fromkeys(bare))} does not record its teacher's revision. The "
            "teacher is taken to be unchanged, which a new `longloom evaluate` would make sure of."
        )
    unstyled = [name for name, own in settings if "style" not in own]
    if 0 < len(unstyled) < len(settings):
        found.append(
            f"An evaluation of {', '.join(dict.fromkeys(unstyled))} does not record its style (case, spacing "
            "and names). It is taken to be the others', which a new `longloom evaluate` would make sure of."
        )
    return found


def clashes(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """The metrics on which two evaluations' signatures would be refused."""
    return [
        metric
        for metric in one
        if not same_signature(one[metric], other.get(metric, one[metric]))
        and can_be_ranked(metric, one[metric], other[metric])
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
    """The fullest of their signatures. Every pair is checked, as one that says less may agree with two."""
    signatures = [(name, found.signatures[metric]) for name, found in evaluations]
    for (first, signature), (name, other) in combinations(signatures, 2):
        if not same_signature(signature, other):
            second = f"another seed of '{name}'" if name == first else f"'{name}'"
            styles = {settings_of(each).get("style") for each in (signature, other)} - {None}
            how = "on a corpus with all of those traits" if len(styles) > 1 else "with the same settings"
            if USER_SETTING in settings_of(signature):
                how = "with the same code for that metric, and the same version of Python"
            raise InputError(
                f"The signatures of {metric} differ. '{first}' has {signature}, and {second} has "
                f"{other}. Run `longloom evaluate` for both {how}, "
                f"or leave {metric} out of --metrics."
            )
    return max((signature for _, signature in signatures), key=len)
