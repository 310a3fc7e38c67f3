"""Evaluating a grammar filter on labelled sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from longloom.data_shards.corpus.stream import HeldOut
from longloom.eval.evaluators.judge import JudgeRequest
from longloom.eval.findings import Findings
from longloom.eval.judges import load_judge
from longloom.eval.statistics.bootstrap import Tally, interval
from longloom.trainer.hardware import choose_precision
from longloom.trainer.tasks.judge.card import GRAMMAR

Outcome = tuple[bool, bool]
"""Whether a sentence is acceptable, and whether the filter accepts it."""


@dataclass(frozen=True, kw_only=True)
class GrammarRequest(JudgeRequest):
    aspect: str = GRAMMAR

    own_keys = ()

    def evaluator(self) -> "GrammarEvaluator":
        return GrammarEvaluator(self)


class GrammarEvaluator:
    def __init__(self, request: GrammarRequest) -> None:
        self.request, self._judge = request, load_judge(request.model, GRAMMAR, request.device)
        self._precision = choose_precision(request.precision, self._judge.device)
        request.check_step()
        self._records = HeldOut(request.corpus, request.split, request.limit)

    def measure(self, indices: Sequence[int]) -> list[Outcome]:
        style = self._judge.card.conventions
        records = [self.request.in_style(self._records[index], style).entry.record for index in indices]
        readings = [self._judge.layout.read("", record["sentences"][0]) for record in records]
        scores = self._judge.probabilities(readings, self._precision)
        return [(record["acceptable"], score >= 0.5) for record, score in zip(records, scores, strict=True)]

    def summarise(self, found: Sequence[Outcome]) -> Findings:
        findings = self.request.new_findings(self._precision)
        findings.counts = {"texts": len(found), "acceptable": sum(label for label, _ in found)}
        for name, tally in grammar_tallies(found).items():
            findings.signatures[name] = f"{name}|aspect:{GRAMMAR}|precision:{self._precision}"
            if name == "mcc" and len({label for label, _ in found}) < 2:
                findings.metrics[name] = None
                findings.missing[name] = "All the sentences have the same label."
            else:
                findings.metrics[name], findings.intervals[name] = tally.value, interval(tally)
        return findings


def grammar_tallies(outcomes: Sequence[Outcome]) -> dict[str, Tally]:
    """Accuracy, and Matthews' correlation, which a filter that accepts everything cannot earn."""
    cells = (True, True), (False, False), (False, True), (True, False)
    rows = [[int(outcome == cell) for cell in cells] for outcome in outcomes]
    return {"accuracy": Tally(rows, lambda n: (n[0] + n[1]) / sum(n), ""), "mcc": Tally(rows, _matthews, "")}


def _matthews(counts: Sequence[int]) -> float:
    tp, tn, fp, fn = counts
    return (tp * tn - fp * fn) / (math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)) or 1)
