"""What an evaluation finds, and how that is stored in a run's record and read back."""

import hashlib
import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from longloom.errors import InputError
from longloom.eval.metrics.definition import Rows
from longloom.eval.metrics.table import definition_of
from longloom.eval.metrics.tokens import tokenize
from longloom.eval.scoring import Scores
from longloom.storage.formats import write_text
from longloom.storage.lease import check_leases
from longloom.storage.locations import Location
from longloom.trainer.recipe import ASPECTS
from longloom.trainer.run_folder import EVALUATION_FORMAT, RunFolder

log = logging.getLogger(__name__)

_WARNINGS = {
    "misspelt_references": "The vocabulary cannot spell %d reference(s) exactly, so bpb leaves them out.",
    "truncated_prompts": "%d prompt(s) overflow the model's window, so it read only their end.",
    "steered_by_teacher": "The sampling rules of these %d text(s) read the teacher that scores SR-n, which "
    "flatters that score. Add sr-1@MODEL to the metrics, with another embedder.",
    **{f"cut_for_{name}": f"The {name} judge read only the start of %d text(s)." for name in ASPECTS},
}


def digest(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]


def digest_of_texts(records: Iterable[object]) -> str:
    """Names a test set by its texts and their order, whichever corpus holds them."""
    return hashlib.sha256(json.dumps(list(records)).encode()).hexdigest()[:16]


@dataclass
class Findings:
    """One evaluation of one model: its scores, how they were made, and the texts behind them."""

    step: int
    settings: dict[str, Any]
    metrics: dict[str, float | None] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)
    statistics: dict[str, Rows] = field(default_factory=dict)
    """Each metric's row for each text, from which intervals and paired tests are made."""
    test_set: str = ""
    """A digest of the evaluated records' text. Empty if the evaluation was stored without one."""
    missing: dict[str, str] = field(default_factory=dict)
    """For each metric that is None, why it could not be measured."""

    @classmethod
    def read(cls, run: RunFolder, name: str) -> "Findings":
        """A stored evaluation, with its samples."""
        path = run.evaluations / f"{name}.json"
        samples = run.samples / f"{name}.jsonl"
        stored = EVALUATION_FORMAT.read(path)
        try:
            findings = cls(**{key.name: stored[key.name] for key in fields(cls) if key.name in stored})
        except TypeError as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
        try:
            if samples.exists():  # As bytes, whose lines do not end at a U+2028 in a text.
                findings.samples = [json.loads(line) for line in samples.read_bytes().splitlines()]
            if "missing" not in stored:
                _upgrade_version_1(findings)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{samples} is damaged ({error}). Restore it from a copy.") from None
        return findings

    def add(self, scores: Scores) -> None:
        self.metrics |= scores.metrics
        self.signatures |= scores.signatures
        self.intervals |= scores.intervals
        self.counts |= scores.counts
        self.statistics |= scores.statistics
        self.missing |= scores.missing

    def figures(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("samples", "statistics")}

    def with_warnings(self) -> "Findings":
        """For the process that faces the user. Nobody sees what an actor logs."""
        for count, warning in _WARNINGS.items():
            if self.counts.get(count):
                log.warning(warning, self.counts[count])
        return self

    def write_samples(self, path: Location) -> None:
        """As JSON Lines that `score` reads."""
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in self.samples))

    def store(self, run: RunFolder, label: str = "") -> str:
        """Add them to a run's record, and return their name there. A label sets them apart from its own."""
        check_leases(run.path)
        name = f"step-{self.step:08d}" + (f"-{label}-{digest(self.settings)}" if label else "")
        if self.samples:
            self.write_samples(run.samples / f"{name}.jsonl")
        run.evaluations.mkdir(parents=True, exist_ok=True)
        content = {"label": label, **self.figures(), "statistics": self.statistics}
        EVALUATION_FORMAT.write(run.evaluations / f"{name}.json", content)
        return name


def _upgrade_version_1(findings: Findings) -> None:
    """Version 1 gave 0 or 0.5 to what it could not measure, and its judges read only a long text's start."""
    revised = Scores({}, {}, {})
    for name, stored in list(findings.statistics.items()):
        rows = _measured_rows(findings, name)
        if rows != stored or not definition_of(name).measured_texts(rows):
            revised.measure(name, rows, findings.signatures[name].partition("|")[2])
            del findings.statistics[name]
            findings.intervals.pop(name, None)
    findings.add(revised)
    for aspect in ASPECTS:
        if findings.counts.get(f"cut_for_{aspect}"):
            findings.signatures[aspect] += "|read:start"  # So that it is not set beside a whole reading.


def _measured_rows(findings: Findings, name: str) -> Rows:
    """A metric's rows of version 1, with no weight on the texts that it cannot measure."""
    rows = findings.statistics[name]
    chance = {"similarity-r": 0.0, "order-auc": 0.5}.get(name)
    if chance is not None:  # A head that does tell pairs apart may score chance too, but not on every text.
        return [] if all(value == chance for value, _ in rows) else rows
    if name.startswith("lr-"):
        short, fewest_tokens = findings.counts.get("under_four_tokens"), 4
    elif name in ASPECTS:
        short, fewest_tokens = findings.counts.get("empty"), 1
    else:
        return rows
    if short == len(rows):
        return []
    if not short or len(rows) != len(findings.samples):
        return rows
    pairs = zip(rows, findings.samples, strict=True)
    return [row if len(tokenize(story["text"])) >= fewest_tokens else [0, 0] for row, story in pairs]
