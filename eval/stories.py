"""Evaluating a story model: measurements for each record, which anyone may take, then one summary."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from longloom.data_shards.corpus import PARALLEL, Corpus, Record
from longloom.data_shards.errors import InputError
from longloom.data_shards.locations import absolute
from longloom.data_shards.perturbations import shuffled
from longloom.data_shards.stream import HeldOut
from longloom.data_shards.teacher import fetch_teacher, load_teacher
from longloom.eval.metrics import heads
from longloom.eval.metrics.families import Rows
from longloom.eval.metrics.judged import Verdict, check_judges, judge_signatures, judge_texts
from longloom.eval.metrics.perplexity import perplexity, scored_bytes, story_loss
from longloom.eval.metrics.tally import add_rows, ratio
from longloom.eval.request import Findings, Request, check_split, digest, digest_of_texts, refuse_options
from longloom.eval.scoring import (
    MODEL_METRICS,
    Scores,
    check_metrics,
    needs_references,
    needs_teacher,
    score_texts,
)
from longloom.trainer.decoding.storyteller import Storyteller, Written
from longloom.trainer.hardware import choose_device
from longloom.trainer.models.backbone import open_backbone
from longloom.trainer.models.card import StoryCard, find_model
from longloom.trainer.models.hint_files import check_hint
from longloom.trainer.models.int8 import check_int8
from longloom.trainer.recipe import (
    ASPECTS,
    HINT,
    INT8,
    PLAN_AND_WRITE,
    Judges,
    Recipe,
    Sampling,
    check_bounds,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StoryRequest(Request):
    sampling: Sampling
    teacher: str
    judges: Judges = field(default_factory=Judges)
    task: str = HINT

    own_keys = ("sampling", "teacher", "judges", "task")

    def __post_init__(self) -> None:
        # Actors work in other folders.
        paths = {aspect: str(absolute(path)) for aspect, path in vars(self.judges).items() if path}
        object.__setattr__(self, "judges", Judges(**paths))

    @property
    def setting_keys(self) -> tuple[str, ...]:
        return "sampling", "teacher"

    def settings(self) -> dict[str, Any]:
        return super().settings() | _judge_settings(self.metrics, self.judges)

    def changed(self, options: Mapping[str, Any]) -> Self:
        """The teacher is fetched now if a metric needs it, and the judges are checked."""
        given = refuse_options(options, ["teacher", *ASPECTS, *vars(self.sampling)], StoryCard)
        teacher = given.pop("teacher", None) or self.teacher
        judges = replace(self.judges, **{aspect: given.pop(aspect) for aspect in ASPECTS if aspect in given})
        metrics = check_metrics(self.metrics, also=MODEL_METRICS)
        if not metrics:
            raise InputError("No metric is named. Give some, such as ppl,b-1.")
        _check_task(self.task, metrics)
        check_judges(metrics, judges)
        if any(needs_teacher(name) or name == "similarity-r" for name in metrics):
            fetch_teacher(teacher)
        sampling = self.sampling.changed(**given)
        return replace(self, metrics=metrics, teacher=teacher, judges=judges, sampling=sampling)

    def evaluator(self) -> "StoryEvaluator":
        return StoryEvaluator(self)

    def check_model(self) -> None:
        check_hint(find_model(self.model))
        card = StoryCard.read(self.model)
        _check_task(card.task, self.metrics)
        check_judges(self.metrics, self.judges)
        if self.corpus.conventions != card.conventions:
            log.warning(
                "%s is not in the style of the model's own corpus (case, spacing or names).", self.corpus.path
            )

    def check_hardware(self) -> None:
        if self.precision != INT8:
            return super().check_hardware()
        check_bounds(Recipe(device=self.device))
        check_int8(open_backbone(find_model(self.model), trained=True)[0], self.device)

    @property
    def text_metrics(self) -> list[str]:
        return [name for name in self.metrics if name not in MODEL_METRICS]

    @property
    def writes(self) -> bool:
        return bool(self.text_metrics)


def _check_task(task: str, metrics: Sequence[str]) -> None:
    if task == PLAN_AND_WRITE and (refused := [name for name in metrics if name in MODEL_METRICS]):
        raise InputError(
            f"A {task} model has no {refused[0]}: it reads a story only together with that story's own "
            f"keywords. Drop {', '.join(refused)} from --metrics, or from the recipe's evaluation.metrics."
        )


def _judge_settings(metrics: Sequence[str], judges: Judges) -> dict[str, Any]:
    """A judge is known by its signature, wherever it lies, and only if a metric uses it."""
    signatures = judge_signatures(metrics, judges)
    return {"judges": signatures} if signatures else {}


@dataclass
class Measured:
    """One record's statistics. Those that no metric of the request needs stay None."""

    record: Record
    truncated: bool
    loss: tuple[float, int] | None = None
    similarity: heads.Scored | None = None
    order: heads.Scored | None = None
    written: Written | None = None
    scored_bytes: tuple[int, bool] | None = None
    judged: dict[str, Verdict] = field(default_factory=dict)


class StoryEvaluator:
    def __init__(self, request: StoryRequest) -> None:
        self.request = request
        self._teller = Storyteller.load(request.model, device=request.device, precision=request.precision)
        request.check_step()
        _check_task(self._teller.card.task, request.metrics)
        self._records = HeldOut(request.corpus, request.split, request.limit)

    def measure(self, indices: Sequence[int]) -> list[Measured]:
        wanted, teller = self.request.metrics, self._teller
        draws = [self._records[index] for index in indices]
        records = [draw.entry.record for draw in draws]
        stories = [teller.layout.story(record["prompt"], record["sentences"]) for record in records]
        found = [Measured(record, story.truncated) for record, story in zip(records, stories, strict=True)]
        if {"ppl", "bpb", "similarity-r"} & set(wanted):
            for measured, story, states in zip(found, stories, self._teller.states(stories), strict=True):
                if "ppl" in wanted or "bpb" in wanted:
                    with teller.inference():
                        measured.loss = story_loss(teller.model.body.output, states, story)
                if "bpb" in wanted:
                    measured.scored_bytes = scored_bytes(teller.layout, story, measured.record["sentences"])
                if "similarity-r" in wanted:
                    measured.similarity = self._similarity(states[story.sen], measured.record)
        if "order-auc" in wanted:
            sizes = [len(story.sen) for story in stories]
            self._order(
                found, [shuffled(n, d.random) if n > 1 else [0] for n, d in zip(sizes, draws, strict=True)]
            )
        if self.request.text_metrics:
            prompts = [record["prompt"] for record in records]
            written = teller.sample(prompts, indices, self.request.sampling)
            texts = [story.text for story in written]
            judged = judge_texts(wanted, self.request.judges, prompts, texts, str(teller.device))
            for index, measured in enumerate(found):
                measured.written = written[index]
                measured.judged = {name: values[index] for name, values in judged.items()}
        return found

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
            found, shuffles, stories, self._teller.states(stories), strict=True
        ):
            logits = self._teller.model.heads.order(states[[row + 1 for row in story.sen]]).cpu().numpy()
            i, j = np.triu_indices(len(story.sen), 1)
            measured.order = np.stack([logits[i, j], np.array(picks)[i] < np.array(picks)[j]])

    def summarise(self, found: Sequence[Measured]) -> Findings:
        request, teller = self.request, self._teller
        findings = Findings(request.step, request.settings() | {"precision": teller.precision})
        findings.test_set = _test_set([m.record for m in found])
        counts = {"texts": len(found), "truncated_references": sum(m.truncated for m in found)}
        scores = Scores({}, {}, counts)
        limit = f"max_tokens:{teller.layout.max_tokens}|precision:{teller.precision}"
        if "ppl" in request.metrics:
            losses = [m.loss for m in found if m.loss]
            settings = f"vocabulary:{teller.layout.vocabulary.name}|markers:no|{limit}"
            scores.add("ppl", perplexity(losses), [list(loss) for loss in losses], settings)
            counts["scored_tokens"] = sum(tokens for _, tokens in losses)
        if "bpb" in request.metrics:
            self._add_bits_per_byte(scores, found)
        for name, rows_of, texts, settings in (
            (
                "similarity-r",
                heads.correlation_rows,
                [m.similarity for m in found],
                f"teacher:{request.teacher}",
            ),
            ("order-auc", heads.auc_rows, [m.order for m in found], "texts:shuffled"),
        ):
            if scored := [text for text in texts if text is not None]:
                rows = rows_of(scored)
                scores.add(name, ratio(add_rows(rows)), rows, f"{settings}|{limit}")
                counts["sentence_pairs"] = sum(text.shape[1] for text in scored)
        findings.add(scores)
        if written := [m.written for m in found if m.written]:
            findings.samples = [_sample(m.record, w.sentences) for m, w in zip(found, written, strict=True)]
            judged = {name: [m.judged[name] for m in found] for name in found[0].judged}
            _score_samples(
                findings, request.text_metrics, request.teacher, request.judges, teller.device, judged
            )
            findings.counts["stopped_at_limit"] = sum(not story.finished for story in written)
        findings.metrics = {name: findings.metrics[name] for name in request.metrics}
        return findings

    def _add_bits_per_byte(self, scores: Scores, found: Sequence[Measured]) -> None:
        rows: Rows = [
            [m.loss[0] / math.log(2), m.scored_bytes[0]] for m in found if m.loss and m.scored_bytes
        ]
        sizes = [size for _, size in rows]
        # Two vocabularies run out of room at different places, and then score different texts.
        is_whole = sizes == [len(" ".join(m.record["sentences"]).encode()) for m in found]
        text = "whole" if is_whole else f"cut-{digest(sizes)}"
        scores.add(
            "bpb", ratio(add_rows(rows)), rows, f"text:{text}|markers:no|precision:{self._teller.precision}"
        )
        scores.counts["scored_bytes"] = int(sum(sizes))
        if lossy := sum(not m.scored_bytes[1] for m in found if m.scored_bytes):
            scores.counts["misspelt_references"] = lossy


def score_references(
    corpus: Corpus,
    split: str,
    limit: int | None,
    metrics: Sequence[str],
    *,
    teacher: str,
    judges: Judges,
    device: str = "auto",
) -> Findings:
    """The Golden row: the references, scored like a system on the metrics that need no model or reference."""
    if corpus.kind == PARALLEL:
        raise InputError(f"{corpus.path} holds translations. Only stories have a Golden row.")
    check_split(corpus, split)
    checked = check_metrics(metrics, also=MODEL_METRICS)
    names = [name for name in checked if name not in MODEL_METRICS and not needs_references(name)]
    held_out = HeldOut(corpus, split, limit)
    records = [held_out[index].entry.record for index in range(len(held_out))]
    settings = {"corpus": corpus.fingerprint, "split": split, "records": len(records), "metrics": names}
    findings = Findings(0, settings | {"teacher": teacher} | _judge_settings(names, judges))
    findings.samples = [_sample(record, record["sentences"]) for record in records]
    findings.test_set = _test_set(records)
    _score_samples(findings, names, teacher, judges, choose_device(device))
    return findings


def _test_set(records: Sequence[Record]) -> str:
    return digest_of_texts((record["prompt"], " ".join(record["sentences"])) for record in records)


def _sample(record: Record, sentences: list[str]) -> dict[str, Any]:
    text, reference = " ".join(sentences), " ".join(record["sentences"])
    return {"prompt": record["prompt"], "text": text, "sentences": sentences, "reference": reference}


def _score_samples(
    findings: Findings,
    metrics: Sequence[str],
    teacher: str,
    judges: Judges,
    device: torch.device,
    judged: Mapping[str, Sequence[Verdict]] | None = None,
) -> None:
    scores = score_texts(
        [story["text"] for story in findings.samples],
        metrics,
        references=[[story["reference"]] for story in findings.samples],
        prompts=[story["prompt"] for story in findings.samples],
        teacher=teacher,
        device=str(device),
        judges=judges,
        judged=judged,
    )
    findings.add(scores)
