"""Evaluating a user's own network: each term of its task, on held-out records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from longloom.data_shards.corpus.stream import HeldOut
from longloom.errors import InputError, suggest
from longloom.eval.evaluators.request import Request, refuse_options
from longloom.eval.findings import Findings, digest, digest_of_texts
from longloom.eval.scoring import Scores
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.hardware import choose_device, choose_precision, computing_in
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import Card, find_model
from longloom.trainer.tasks.task import Task, make_task

_PREFIX = "held_out_"  # The bare names are those of the training figures.


@dataclass(frozen=True, kw_only=True)
class LossRequest(Request):
    own_keys = ()

    def make_task(self) -> Task:
        return make_task(Recipe.of_task(self.task, self.keys), self.corpus)

    def changed(self, options: Mapping[str, Any]) -> Self:
        refuse_options(options, [], Card)
        known = [_PREFIX + term for term in self.make_task().terms]
        names = [name.strip() for given in self.metrics for name in given.split(",") if name.strip()]
        for name in names:
            if name not in known:
                raise InputError(
                    f"The task {self.task} writes no text, so '{name}' is none of its metrics. "
                    + suggest(name, known)
                )
        return replace(self, metrics=list(dict.fromkeys(names)) or known)

    def evaluator(self) -> "LossEvaluator":
        return LossEvaluator(self)

    def check_model(self) -> None:
        """Only the task's own code can tell, when it loads the weights."""

    @property
    def writes(self) -> bool:
        return False


class LossEvaluator:
    def __init__(self, request: LossRequest) -> None:
        self._request = request
        self._task = request.make_task()
        self._device = choose_device(request.device)
        self._precision = choose_precision(request.precision, self._device)
        self._model = self._task.load(
            find_model(request.model),
            device=request.device,
            precision=self._precision,
            plugins=request.plugins,
        )
        request.check_step()
        self._records = HeldOut(request.corpus, request.split, request.limit)

    def measure(self, indices: Sequence[int]) -> list[dict[str, list[float]]]:
        """Each term's sum and count. A record at a time, as intervals and paired tests need them apart."""
        found = []
        for index in indices:
            rows = {term: [0.0, 0.0] for term in self._task.terms}
            for batch in self._task.micro_batches([self._records[index]]):
                with torch.no_grad(), computing_in(self._precision, self._device):
                    sums = self._model(to_device(batch, self._device))
                for term, row in rows.items():
                    row[0] += float(sums[term])
                    row[1] += batch.counts[term]
            found.append({_PREFIX + term: row for term, row in rows.items()})
        return found

    def summarise(self, found: Sequence[dict[str, list[float]]]) -> Findings:
        request = self._request
        scores = Scores({}, {}, {"texts": len(found)})
        for name in request.metrics:
            rows = [record[name] for record in found]
            # Two models' sums compare only if they are over the same things, such as the same tokens.
            counts = digest([count for _, count in rows])
            scores.measure(name, rows, f"task:{request.task}|counts:{counts}|precision:{self._precision}")
        findings = Findings(request.step, request.settings() | {"precision": self._precision})
        findings.test_set = digest_of_texts(self._records[index].record for index in request.indices)
        findings.add(scores)
        return findings
