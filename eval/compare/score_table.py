"""What a comparison holds: a row for each system, and a column for each metric."""

from dataclasses import asdict, dataclass, field
from typing import Any

from longloom.eval.analyses import Analysis
from longloom.eval.compare.comparability import Records
from longloom.eval.compare.papers import PaperTable
from longloom.eval.findings import Findings
from longloom.eval.metrics.definition import Definition
from longloom.eval.metrics.table import definition_of
from longloom.eval.sections import Section
from longloom.eval.significance import Estimate
from longloom.eval.statistics.bootstrap import Gap


@dataclass
class ComparedRun:
    """A run or a file. Those of one name are seeds of one system. `curve` is its `metrics.jsonl`."""

    name: str
    findings: Findings
    curve: list[dict[str, float]] = field(default_factory=list)
    analyses: list[Analysis] = field(default_factory=list)
    file: str = ""
    """The name of the file that a system's texts were read from, where they are no run's."""
    teacher: str = ""
    """A name that loads the teacher of its SR-n, if that is on this machine."""


@dataclass
class System:
    name: str
    entries: list[ComparedRun]

    @property
    def runs(self) -> list[Findings]:
        return [entry.findings for entry in self.entries]

    @property
    def is_reference(self) -> bool:
        """The human texts, scored like a system. No training and no decoding has led to them."""
        return not (self.is_trained or self.is_from_files) and "decoding" not in self.runs[0].settings

    @property
    def is_from_files(self) -> bool:
        return any(entry.file for entry in self.entries)

    @property
    def is_trained(self) -> bool:
        """False too for a pretrained model that is scored as it is."""
        return self.runs[0].step > 0


@dataclass
class Cell:
    """A system's score. It has no estimate if the system lacks the metric, or if that is `missing`."""

    estimate: Estimate | None = None
    signature: str = ""
    is_comparable: bool = True
    """False for a perplexity over another vocabulary than its column's."""
    is_best: bool = False
    gap: Gap | None = None
    p_holm: float | None = None
    paper: str = ""
    missing: str = ""
    """Why the metric could not be measured, if it could not."""

    @property
    def score(self) -> Estimate | None:
        """The estimate, if it may stand beside the others of its column."""
        return self.estimate if self.is_comparable else None


@dataclass
class Column:
    metric: str
    signature: str
    cells: dict[str, Cell]
    objection: str = ""
    """Why the paper's figures do not compare with these, if they do not."""

    @property
    def definition(self) -> Definition:
        return definition_of(self.metric, self.signature)

    @property
    def lower_is_better(self) -> bool | None:
        return self.definition.lower_is_better

    @property
    def tests(self) -> int:
        """The size of the family that Holm's method corrects for."""
        return sum(cell.gap is not None for cell in self.cells.values())


@dataclass
class Comparison:
    title: str
    baseline: str
    records: Records
    systems: list[System]
    columns: list[Column]
    paper: PaperTable | None
    notes: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "baseline": self.baseline,
            "paper": self.paper and self.paper.name,
            "test_set": asdict(self.records),
            "systems": [system.name for system in self.systems],
            "steps": {
                system.name: [None if entry.file else entry.findings.step for entry in system.entries]
                for system in self.systems
            },
            "metrics": [column.metric for column in self.columns],
            "signatures": {column.metric: column.signature for column in self.columns},
            "scores": {
                system.name: {column.metric: _figures(column, system.name) for column in self.columns}
                for system in self.systems
            },
            "notes": self.notes,
            "analyses": {section.key: section.figures for section in self.sections},
        }


def _figures(column: Column, name: str) -> dict[str, Any]:
    cell = column.cells[name]
    found, gap = cell.estimate, cell.gap
    return {
        **{key: found and getattr(found, key) for key in ("value", "low", "high", "seeds", "seed_sd")},
        "missing": cell.missing or None,
        "comparable": found and cell.is_comparable,
        "best": cell.is_best,
        "difference": gap and gap.difference,
        "difference_low": gap and gap.low,
        "difference_high": gap and gap.high,
        "p": gap and gap.p,
        "p_holm": cell.p_holm,
        "tests_in_family": gap and column.tests,
        "paper": float(cell.paper) if cell.paper else None,
        "paper_comparable": not column.objection if cell.paper else None,
        "signature": cell.signature or None,
    }
