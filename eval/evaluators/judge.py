"""Evaluating a judge: how often it tells held-out stories from their negatives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from longloom.data_shards.corpus.stream import Draw, Entry, HeldOut
from longloom.data_shards.prepare.build import styled_record
from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError
from longloom.eval.evaluators.request import Evaluator, Request, refuse_options
from longloom.eval.findings import Findings, digest_of_texts
from longloom.eval.judges import check_judge, load_judge
from longloom.eval.metrics.definition import ratio
from longloom.eval.statistics.bootstrap import Tally, interval
from longloom.eval.styles import language_setting
from longloom.trainer.hardware import choose_precision
from longloom.trainer.tasks.judge.card import JudgeCard


@dataclass(frozen=True, kw_only=True)
class JudgeRequest(Request):
    aspect: str

    own_keys: ClassVar[tuple[str, ...]] = ("aspect",)

    def changed(self, options: Mapping[str, Any]) -> Self:
        refuse_options(options, [], JudgeCard)
        if {name.strip().lower() for name in self.metrics} != {"accuracy"}:
            raise InputError(
                f"A judge's only metric is accuracy, and the metrics are {self.metrics}. Name that alone."
            )
        return replace(self, metrics=["accuracy"])

    def evaluator(self) -> Evaluator:
        return JudgeEvaluator(self)

    def check_model(self) -> None:
        check_judge(self.model, self.aspect, self.corpus.conventions.language)

    @property
    def writes(self) -> bool:
        return False

    def new_findings(self, precision: str) -> Findings:
        records = HeldOut(self.corpus, self.split, self.limit)
        test_set = digest_of_texts(records[index].entry.record for index in self.indices)
        return Findings(self.step, self.settings() | {"precision": precision}, test_set=test_set)

    def in_style(self, draw: Draw, style: Conventions) -> Draw:
        """A judge would take the marks of another style for faults of the text."""
        if style.describe() == self.corpus.conventions.describe():
            return draw

        def restyled(entry: Entry) -> Entry:
            texts = [entry.record["prompt"], *entry.record["sentences"]]
            prompt, *sentences = (self.corpus.conventions.undo(text, {}) for text in texts)
            return replace(entry, record=entry.record | styled_record(style, prompt, sentences)[0])

        return Draw(restyled(draw.entry), draw.neighbour and restyled(draw.neighbour), draw.random)


@dataclass(frozen=True)
class Verdicts:
    """On one story and its negative."""

    kind: str
    accepts_human: bool
    rejects_negative: bool
    truncated: int


class JudgeEvaluator:
    def __init__(self, request: JudgeRequest) -> None:
        self.request = request
        self._judge = load_judge(request.model, request.aspect, request.device)
        self._precision = choose_precision(request.precision, self._judge.device)
        request.check_step()
        self._records = HeldOut(request.corpus, request.split, request.limit)

    def measure(self, indices: Sequence[int]) -> list[Verdicts | None]:
        """None for a story that allows no negative."""
        draws = [self.request.in_style(self._records[i], self._judge.card.conventions) for i in indices]
        pairs = [self._judge.layout.pair(draw, self.request.aspect) for draw in draws]
        readings = [reading for pair in pairs if pair for reading in (pair.human, pair.negative)]
        is_human = (p > 0.5 for p in self._judge.probabilities(readings, self._precision))
        return [
            Verdicts(p.kind, next(is_human), not next(is_human), p.human.truncated + p.negative.truncated)
            if p
            else None
            for p in pairs
        ]

    def summarise(self, found: Sequence[Verdicts | None]) -> Findings:
        request, pairs = self.request, [verdicts for verdicts in found if verdicts]
        findings = request.new_findings(self._precision)
        findings.counts = {
            "texts": 2 * len(pairs),
            "unpaired_stories": len(found) - len(pairs),
            "truncated_texts": sum(pair.truncated for pair in pairs),
        }
        # For each story: the texts judged rightly, and the texts judged.
        rows = {
            "accuracy": [[pair.accepts_human + pair.rejects_negative, 2] for pair in pairs],
            "accuracy-human": [[int(pair.accepts_human), 1] for pair in pairs],
        }
        for pair in sorted(pairs, key=lambda pair: pair.kind):
            rows.setdefault(f"accuracy-{pair.kind}", []).append([int(pair.rejects_negative), 1])
        settings = (
            f"aspect:{request.aspect}|max_tokens:{self._judge.card.max_tokens}|precision:{self._precision}"
            + language_setting(request.corpus.conventions.language)
        )
        for name, own in rows.items():
            findings.signatures[name] = f"{name}|{settings}"
            if own:
                tally = Tally(own, ratio, settings)
                findings.metrics[name], findings.intervals[name] = tally.value, interval(tally)
            else:
                findings.metrics[name] = None
                findings.missing[name] = f"None of the {len(found)} records allows a negative."
        return findings
