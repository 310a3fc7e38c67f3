"""What a metric is: a row of statistics for each text, and a formula that turns their sum into the score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from typing import Any

Row = Sequence[float]
Rows = list[list[float]]

NO_REFERENCE = "Every reference is empty."


def add_rows(rows: Sequence[Row]) -> list[float]:
    return [sum(column) for column in zip(*rows, strict=True)]


def ratio(counts: Row) -> float:
    """The first count over the second, or 0 for a resample that holds nothing to measure."""
    return counts[0] / counts[1] if counts[1] else 0.0


def settings_of(signature: str) -> dict[str, str]:
    """A signature is the metric's name and its settings: `name|key:value|key:value`."""
    parts = [part.partition(":") for part in signature.split("|")[1:]]
    return {key: value for key, _, value in parts}


class Scale(Enum):
    """How a metric's interval is made."""

    SHARE = auto()  # From 0 to 1.
    COSINE = auto()  # From -1 to 1.
    POSITIVE = auto()
    UNBOUNDED = auto()
    RESAMPLED = auto()


class Needs(Flag):
    """What a metric reads beside the texts."""

    NOTHING = 0
    REFERENCES = auto()
    PROMPTS = auto()
    DOCUMENTS = auto()
    SOURCES = auto()
    TEACHER = auto()
    JUDGE = auto()
    MODEL = auto()


@dataclass(frozen=True)
class MetricRows:
    """What a metric finds in a set of texts."""

    rows: Rows
    settings: str
    """The signature, after the name."""
    counts: dict[str, int] = field(default_factory=dict)
    why_missing: str = ""
    """Replaces the metric's usual reason."""


@dataclass(frozen=True)
class SetStatistics:
    """For a metric of a whole set of texts, whose rows depend on one another."""

    without_each: Callable[[Any], Any]
    """From the array of rows, the score without each text in turn."""
    jackknife_excess: Callable[[Any], float] = lambda rows: 0.0
    """From the same array, by how much the jackknife overstates the variance."""
    gap_variance: Callable[[Sequence[Sequence[str]], Sequence[Sequence[str]], int, float], float] | None = (
        None
    )
    """From the texts of two systems' runs, N and the gap between them. Without it, the jackknife's."""


@dataclass(frozen=True)
class Definition:
    """All that is particular to one metric. In its texts, {n} stands for the N of a name such as lr-N."""

    name: str
    meaning: str
    """Its line in a report's glossary."""
    lower_is_better: bool | None = None
    scale: Scale = Scale.UNBOUNDED
    formula: Callable[[list], float] = ratio

    measure: Callable[[Any, "Definition"], MetricRows] | None = None
    """Takes `Stories` or `Translations`. None where the rows come from running a model."""
    needs: Needs = Needs.NOTHING
    is_measured: Callable[[Row], bool] = lambda row: bool(row[1])
    """Whether a row's text gave the metric anything to measure."""
    why_missing: str = "There is nothing to measure."
    companion: "Definition | None" = None
    """A figure of the references that is reported beside it."""
    model: str = ""
    """The model that it is measured with. A name such as sr-1@MODEL chooses it."""
    fetch_model: Callable[[str], None] | None = None
    """Makes sure that such a model can be had, before any work. Without it, the metric takes no model."""

    why_no_interval: str = ""
    """For a metric that has one row for all the texts, and so neither an interval nor a test."""
    of_set: SetStatistics | None = None
    own_part: Callable[[Row], Row] = lambda row: row
    """The part of a row that depends on its text alone."""

    label: str = ""
    """Its heading in a table."""
    decimals: int = 3
    other_names: tuple[str, ...] = ()
    """What people also call it, for "did you mean"."""
    ranked_within: str = ""
    """A setting of the signature. Scores that differ in it may share a table, but are not ranked."""
    why_unranked: Callable[[str, Sequence[str]], str] = lambda systems, metrics: ""
    """The note on such systems, given all the table's metrics."""
    unlike_paper: Callable[[Mapping[str, str], int | None], str] = lambda settings, records: ""
    """Why a paper's figure, on so many records, is on another scale than a score with these settings."""
    n: int = 0

    def score(self, rows: Sequence[Row]) -> float:
        return self.formula(add_rows(rows))

    def measured_texts(self, rows: Sequence[Row]) -> int:
        """With none, the metric is missing."""
        return sum(map(self.is_measured, rows))
