"""Evaluating a story model: measurements for each record, which anyone may take, then one summary."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from longloom.data_shards.corpus import Record
from longloom.data_shards.errors import InputError
from longloom.data_shards.perturbations import shuffled
from longloom.data_shards.stream import HeldOut
from longloom.data_shards.teacher import fetch_teacher, load_teacher
from longloom.eval.metrics import heads
from longloom.eval.metrics.perplexity import perplexity, story_loss
from longloom.eval.request import Findings, Request, refuse_options
from longloom.eval.scoring import MODEL_METRICS, check_metrics, needs_teacher, score_texts
from longloom.trainer.decoding.storyteller import Storyteller, Written
from longloom.trainer.models.card import StoryCard, find_model
from longloom.trainer.models.hint_files import check_hint
from longloom.trainer.models.packing import Packed, to_device
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.story_layout import Story

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StoryRequest(Request):
    sampling: Sampling
    teacher: str

    own_keys = ("sampling", "teacher")

    def changed(self, options: Mapping[str, Any]) -> Self:
        """The teacher is fetched now if a metric needs it."""
        given = refuse_options(options, ["teacher", *vars(self.sampling)], StoryCard)
        teacher = given.pop("teacher", None) or self.teacher
        metrics = check_metrics(self.metrics, also=MODEL_METRICS)
        if not metrics:
            raise InputError("No metric is named. Give some, such as ppl,b-1.")
        if any(needs_teacher(name) or name == "similarity-r" for name in metrics):
            fetch_teacher(teacher)
        return replace(self, metrics=metrics, teacher=teacher, sampling=self.sampling.changed(**given))

    def evaluator(self) -> "StoryEvaluator":
        return StoryEvaluator(self)

    def check_model(self) -> None:
        check_hint(find_model(self.model))
        if self.corpus.conventions != StoryCard.read(self.model).conventions:
            log.warning(
                "%s is not in the style of the model's own corpus (case, spacing or names).", self.corpus.path
            )

    @property
    def text_metrics(self) -> list[str]:
        return [name for name in self.metrics if name not in MODEL_METRICS]

    @property
    def writes(self) -> bool:
        return bool(self.text_metrics)


@dataclass
class Measured:
    """One record's statistics. Those that no metric of the request needs stay None."""

    record: Record
    truncated: bool
    loss: tuple[float, int] | None = None
    similarity: heads.Scored | None = None
    order: heads.Scored | None = None
    written: Written | None = None


class StoryEvaluator:
    def __init__(self, request: StoryRequest) -> None:
        self.request = request
        self._teller = Storyteller.load(request.model, device=request.device, precision=request.precision)
        request.check_step()
        self._records = HeldOut(request.corpus, request.split, request.limit)

    def measure(self, indices: Sequence[int]) -> list[Measured]:
        wanted, teller = self.request.metrics, self._teller
        draws = [self._records[index] for index in indices]
        records = [draw.entry.record for draw in draws]
        stories = [teller.layout.story(record["prompt"], record["sentences"]) for record in records]
        found = [Measured(record, story.truncated) for record, story in zip(records, stories, strict=True)]
        if "ppl" in wanted or "similarity-r" in wanted:
            for measured, story, states in zip(found, stories, self._states(stories), strict=True):
                if "ppl" in wanted:
                    with teller.inference():
                        measured.loss = story_loss(teller.model.body.output, states, story)
                if "similarity-r" in wanted:
                    measured.similarity = self._similarity(states[story.sen], measured.record)
        if "order-auc" in wanted:
            sizes = [len(story.sen) for story in stories]
            self._order(
                found, [shuffled(n, d.random) if n > 1 else [0] for n, d in zip(sizes, draws, strict=True)]
            )
        if self.request.text_metrics:
            written = teller.sample([record["prompt"] for record in records], indices, self.request.sampling)
            for measured, story_text in zip(found, written, strict=True):
                measured.written = story_text
        return found

    def _states(self, stories: Sequence[Story]) -> Sequence[Tensor]:
        sides = Packed.of([story.source for story in stories]), Packed.of([story.inputs for story in stories])
        with self._teller.inference():
            states = self._teller.model.body(*(to_device(side, self._teller.device) for side in sides))
        return states.split(sides[1].lengths)

    @torch.no_grad()
    def _similarity(self, states: Tensor, record: Record) -> heads.Scored:
        """pᵢⱼ beside tᵢⱼ for i < j. A sentence's likeness to itself would flatter the head."""
        s = self._teller.model.heads.similarity(states)
        teacher = load_teacher(self.request.teacher, str(self._teller.device))
        vectors = teacher.embed(record["sentences"][: len(states)])
        pairs = np.triu_indices(len(states), 1)
        return np.stack([(s + s.T).sigmoid().cpu().numpy()[pairs], np.clip(vectors @ vectors.T, 0, 1)[pairs]])

    @torch.no_grad()
    def _order(self, found: Sequence[Measured], shuffles: Sequence[list[int]]) -> None:
        """The logit of qᵢⱼ beside oᵢⱼ for i < j, on a shuffled copy of each text."""
        stories = [
            self._teller.layout.story(m.record["prompt"], [m.record["sentences"][pick] for pick in picks])
            for m, picks in zip(found, shuffles, strict=True)
        ]
        for measured, picks, story, states in zip(
            found, shuffles, stories, self._states(stories), strict=True
        ):
            logits = self._teller.model.heads.order(states[[row + 1 for row in story.sen]]).cpu().numpy()
            i, j = np.triu_indices(len(story.sen), 1)
            measured.order = np.stack([logits[i, j], np.array(picks)[i] < np.array(picks)[j]])

    def summarise(self, found: Sequence[Measured]) -> Findings:
        request, teller = self.request, self._teller
        findings = Findings(request.step, request.settings() | {"precision": teller.precision})
        findings.counts = {"texts": len(found), "truncated_references": sum(m.truncated for m in found)}
        limit = f"max_tokens:{teller.layout.max_tokens}|precision:{teller.precision}"
        if losses := [m.loss for m in found if m.loss]:
            findings.metrics["ppl"] = perplexity(losses)
            findings.signatures["ppl"] = f"ppl|vocabulary:{teller.layout.vocabulary.name}|markers:no|{limit}"
            findings.counts["scored_tokens"] = sum(tokens for _, tokens in losses)
        for name, statistic, texts, settings in (
            ("similarity-r", heads.correlation, [m.similarity for m in found], f"teacher:{request.teacher}"),
            ("order-auc", heads.auc, [m.order for m in found], "texts:shuffled"),
        ):
            if scored := [text for text in texts if text is not None]:
                findings.metrics[name], findings.intervals[name] = heads.with_interval(statistic, scored)
                findings.signatures[name] = f"{name}|{settings}|{limit}"
                findings.counts["sentence_pairs"] = sum(text.shape[1] for text in scored)
        if self.request.text_metrics:
            self._score_stories(findings, [(m.record, m.written) for m in found if m.written])
        findings.metrics = {name: findings.metrics[name] for name in request.metrics}
        return findings

    def _score_stories(self, findings: Findings, stories: Sequence[tuple[Record, Written]]) -> None:
        findings.samples = [
            {
                "prompt": r["prompt"],
                "text": w.text,
                "sentences": w.sentences,
                "reference": " ".join(r["sentences"]),
            }
            for r, w in stories
        ]
        scores = score_texts(
            [story["text"] for story in findings.samples],
            self.request.text_metrics,
            references=[[story["reference"]] for story in findings.samples],
            prompts=[story["prompt"] for story in findings.samples],
            teacher=self.request.teacher,
            device=str(self._teller.device),
        )
        findings.metrics |= scores.metrics
        findings.signatures |= scores.signatures
        findings.counts |= scores.counts | {"stopped_at_limit": sum(not w.finished for _, w in stories)}
