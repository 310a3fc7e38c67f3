"""The counts that qualify a system's figures, such as its texts that were cut off."""

from collections.abc import Iterator
from dataclasses import dataclass

from longloom.eval.compare.score_table import Comparison, System
from longloom.eval.compare.wording import listed
from longloom.eval.findings import Findings
from longloom.eval.sections import ABSENT, Table
from longloom.trainer.recipe import ASPECTS

_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Count:
    key: str
    """In an evaluation's `counts`."""
    label: str
    consequence: str
    total: str = ""
    """The count that it is a part of. Where an evaluation lacks that, it is a part of the records."""
    doubt: str = ""
    """The count of the records of which the evaluation cannot say, where there may be such."""

    def found(self, system: System) -> tuple[int, int] | None:
        """How many, and of how many, over all of a system's seeds."""
        if any(self.key not in run.counts for run in system.runs):
            return None
        number = sum(run.counts[self.key] for run in system.runs)
        if not number and self._is_lower_bound(system):
            return None
        return number, sum(map(self._total, system.runs))

    def _is_lower_bound(self, system: System) -> bool:
        return any(run.counts.get(self.doubt) for run in system.runs)

    def _total(self, run: Findings) -> int:
        return run.counts.get(self.total, run.settings["records"])

    def shown(self, system: System) -> str:
        found = self.found(system)
        if not found:
            return _UNKNOWN if self.doubt and not (system.is_reference or system.is_from_files) else ABSENT
        number, total = found
        return f"{'at least ' if self._is_lower_bound(system) else ''}{number} of {total}"


COUNTS = (
    Count(
        "stopped_at_limit",
        "Cut off",
        "These texts were stopped at the limit on their length, and are scored as they stand.",
        total="passages",
    ),
    Count("empty", "Empty", "These texts match nothing in their references.", total="segments"),
    Count(
        "under_four_tokens", "Under four tokens", "These texts have no 4-gram, and so add nothing to LR-n."
    ),
    Count("under_two_sentences", "Under two sentences", "These texts add nothing to SR-n."),
    Count(
        "steered_by_teacher",
        "Steered by the teacher",
        "The sampling rules read the teacher that scores SR-n, which flatters that score. Read SR-n by "
        "another embedder.",
    ),
    Count("truncated_prompts", "Prompts cut", "The model read only the end of these."),
    Count("truncated_references", "References cut", "The model's loss covers only the start of these."),
    Count("truncated_texts", "Texts cut", "The model read only the start of these.", total="texts"),
    *(
        Count(f"cut_for_{aspect}", f"Cut for the {aspect} judge", "It read only the start of these.")
        for aspect in ASPECTS
    ),
    Count(
        "misspelt_references",
        "References misspelt",
        "The vocabulary cannot spell these, so bits per byte leaves them out.",
    ),
    Count(
        "trained_on",
        "Trained on",
        "The model met these records in training, which flatters its scores.",
        doubt="unknown_if_trained_on",
    ),
    *(
        Count(f"trained_on_by_{aspect}", f"Known to the {aspect} judge", "It was trained on these texts.")
        for aspect in ASPECTS
    ),
)


def recorded(comparison: Comparison) -> list[Count]:
    """Those that any system has, and those whose absence is worth knowing."""
    return [count for count in COUNTS if any(count.shown(system) != ABSENT for system in comparison.systems)]


def table(comparison: Comparison) -> Table:
    counts = recorded(comparison)
    rows = [[system.name, *(count.shown(system) for count in counts)] for system in comparison.systems]
    return Table("Counts", ["System", *(count.label for count in counts)], rows)


def flags(system: System) -> list[str]:
    """Its counts that are not zero, to stand beside its name."""
    return [f"{count.label}: {count.shown(system)}" for count in COUNTS if _occurs(count, system)]


def count_notes(comparison: Comparison) -> Iterator[str]:
    for count in COUNTS:
        affected = [system for system in comparison.systems if _occurs(count, system)]
        if affected:
            each = "; ".join(f"{count.shown(system)} for {system.name}" for system in affected)
            yield f"{count.label}: {each}. {count.consequence}"
        unknown = [system.name for system in comparison.systems if count.shown(system) == _UNKNOWN]
        if unknown:
            yield f"{count.label}: {_UNKNOWN} for {listed(unknown)}, where that was not recorded."
    left_out = max(
        run.counts.get("left_out_as_trained_on", 0) for system in comparison.systems for run in system.runs
    )
    if left_out:
        yield f"{left_out} record(s) of the split are left out, because they were met in training."


def _occurs(count: Count, system: System) -> bool:
    found = count.found(system)
    return found is not None and found[0] > 0
