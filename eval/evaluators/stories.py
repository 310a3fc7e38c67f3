"""Evaluating a story model: measurements for each record, which anyone may take, then one summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from longloom.data_shards.corpus.stream import Draw, HeldOut
from longloom.data_shards.teacher import default_teacher, fetch_teacher, teacher_identity
from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError
from longloom.eval.evaluators.model_metrics import RecordMeasures, model_scores, read_references
from longloom.eval.evaluators.request import Request, refuse_options, warn_of_other_style
from longloom.eval.findings import Findings
from longloom.eval.metrics.definition import settings_of
from longloom.eval.metrics.judged import (
    check_judge_language,
    judge_texts,
)
from longloom.eval.metrics.names import metric_name
from longloom.eval.scoring import MODEL_METRICS, check_metrics, fetch_models, needs_teacher
from longloom.eval.stories import digest_of_records, model_settings, score_samples, story_sample
from longloom.eval.styles import style_name, style_of
from longloom.keys import declared_keys, filled
from longloom.storage.identity import mark_of
from longloom.storage.locations import absolute
from longloom.trainer.backbones.int8 import check_int8
from longloom.trainer.backbones.loading import open_backbone
from longloom.trainer.decoding.rules import Rules
from longloom.trainer.recipe import ASPECTS, INT8, Judges, Recipe, Sampling, with_options
from longloom.trainer.record.card import find_model
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.files import check_hint, find_teacher
from longloom.trainer.tasks.hint.storyteller import Storyteller, Written
from longloom.trainer.tasks.task import task_class


@dataclass(frozen=True, kw_only=True)
class StoryRequest(Request):
    sampling: Sampling
    teacher: str
    judges: Judges = field(default_factory=Judges)

    own_keys = ("sampling", "teacher", "judges")

    def __post_init__(self) -> None:
        # Actors work in other folders.
        paths = {aspect: str(absolute(path)) for aspect, path in vars(self.judges).items() if path}
        object.__setattr__(self, "judges", Judges(**paths))
        if not self.teacher:  # A parallel corpus names none.
            object.__setattr__(self, "teacher", default_teacher(self.language))

    @property
    def language(self) -> str:
        return self.corpus.conventions.language

    @property
    def setting_keys(self) -> tuple[str, ...]:
        return "sampling", "teacher"

    def settings(self) -> dict[str, Any]:
        return super().settings() | model_settings(self.metrics, self.teacher, self.judges)

    def changed(self, options: Mapping[str, Any]) -> Self:
        """The teacher is fetched now if a metric needs it, and the judges are checked."""
        given = refuse_options(options, ["teacher", *ASPECTS, *vars(self.sampling)], StoryCard)
        teacher = given.pop("teacher", None) or self.teacher
        judges = replace(self.judges, **{aspect: given.pop(aspect) for aspect in ASPECTS if aspect in given})
        metrics = check_metrics(self.metrics, also=MODEL_METRICS)
        if not metrics:
            raise InputError("No metric is named. Give some, such as ppl,b-1.")
        _check_task(self.task, metrics)
        check_judge_language(metrics, judges, self.language)
        if any(map(needs_teacher, metrics)):
            fetch_teacher(teacher)
        fetch_models(metrics)
        sampling = self.sampling.changed(**given)
        if set(metrics) - set(MODEL_METRICS):
            Rules(sampling.rules)  # Refuses one that is not allowed, or is no rule.
        return replace(self, metrics=metrics, teacher=teacher, judges=judges, sampling=sampling)

    def evaluator(self) -> "StoryEvaluator":
        return StoryEvaluator(self)

    def check_model(self) -> None:
        check_hint(find_model(self.model))
        card = StoryCard.read(self.model)
        _check_task(self.task, self.metrics)
        check_judge_language(self.metrics, self.judges, self.language)
        warn_of_other_style(self.corpus, card.conventions)

    def check_hardware(self) -> None:
        if self.precision != INT8:
            return super().check_hardware()
        with_options(Recipe(), device=self.device)
        check_int8(open_backbone(find_model(self.model), trained=True)[0], self.device)

    @property
    def text_metrics(self) -> list[str]:
        return [name for name in self.metrics if name not in MODEL_METRICS]

    @property
    def writes(self) -> bool:
        return bool(self.text_metrics)


def _check_task(task: str, metrics: Sequence[str]) -> None:
    reason = getattr(task_class(task), "why_no_likelihood", "")
    refused = [name for name in metrics if name in MODEL_METRICS]
    if reason and refused:
        raise InputError(
            f"A {task} model has no {refused[0]}: {reason}. "
            f"Drop {', '.join(refused)} from --metrics, or from the recipe's evaluation.metrics."
        )


class StoryEvaluator:
    def __init__(self, request: StoryRequest) -> None:
        self.request = request
        teller = Storyteller.load(
            request.model, device=request.device, precision=request.precision, plugins=request.plugins
        )
        # Decoding rules read the model's own teacher, so `--teacher` can only say where that is.
        own = find_teacher(teller.card.teacher, request.model, request.teacher, request.corpus.teacher)
        self._teller = teller.with_teacher(own)
        request.check_step()
        _check_task(request.task, request.metrics)
        self._records = HeldOut(request.corpus, request.split, request.limit)

    def measure(self, indices: Sequence[int]) -> list[RecordMeasures]:
        request, teller = self.request, self._teller
        draws = [self._as_story(self._records[index]) for index in indices]
        found = read_references(teller, draws, request.metrics, request.teacher)
        if request.text_metrics:
            prompts = [measured.record["prompt"] for measured in found]
            written = self._write(prompts, indices)
            texts = [story.text for story in written]
            judged = judge_texts(request.metrics, request.judges, prompts, texts, str(teller.device))
            for index, measured in enumerate(found):
                measured.written = written[index]
                measured.judged = {name: values[index] for name, values in judged.items()}
        return found

    def write(self, indices: Sequence[int]) -> list[Written]:
        """The records' stories, with nothing measured."""
        draws = [self._as_story(self._records[index]) for index in indices]
        return self._write([draw.entry.record["prompt"] for draw in draws], indices)

    def _write(self, prompts: list[str], indices: Sequence[int]) -> list[Written]:
        return self._teller.sample(self._in_own_style(prompts), indices, self.request.sampling)

    def _as_story(self, draw: Draw) -> Draw:
        """With the record as the model's task reads it."""
        task: Any = task_class(self.request.task)
        keys = filled(declared_keys(task), self.request.keys)
        story = task.as_story(draw.record, keys, self.request.language)
        return Draw(replace(draw.entry, record=story), None, draw.random)

    def _in_own_style(self, prompts: list[str]) -> list[str]:
        """As `generate` would give them to the model."""
        own, theirs = self._teller.card.conventions, self.request.corpus.conventions
        if style_name(own) == style_name(theirs):
            return prompts
        return [own.apply(theirs.undo(prompt, {}))[0] for prompt in prompts]

    def summarise(self, found: Sequence[RecordMeasures]) -> Findings:
        request, teller = self.request, self._teller
        findings = Findings(request.step, request.settings() | {"precision": teller.precision})
        # With the prompts as stored: what a task lets its model read is part of the system, not of the test.
        prompts = [self._records[index].record.get("prompt", "") for index in request.indices]
        records = [m.record | {"prompt": prompt} for m, prompt in zip(found, prompts, strict=False)]
        findings.test_set = digest_of_records(records)
        findings.add(model_scores(teller, found, request.metrics, request.teacher, request.language))
        written = [m.written for m in found if m.written]
        if written:
            findings.samples = [
                story_sample(measured.record, story.sentences, request.language)
                | {"stopped_at_limit": not story.finished}
                for measured, story in zip(found, written, strict=True)
            ]
            judged = {name: [m.judged[name] for m in found] for name in found[0].judged}
            score_samples(
                findings,
                request.text_metrics,
                request.language,
                request.teacher,
                request.judges,
                teller.device,
                judged,
                self._written_in(findings),
            )
            findings.counts["stopped_at_limit"] = sum(not story.finished for story in written)
            self._note_steering(findings)
        findings.metrics = {name: findings.metrics[name] for name in map(metric_name, request.metrics)}
        return findings

    def _note_steering(self, findings: Findings) -> None:
        teacher = self._teller.steering_teacher(self.request.sampling)
        if not teacher:
            return
        findings.settings["steering_teacher"] = identity = teacher_identity(teacher)
        scorers = (settings_of(findings.signatures[metric_name(name)]) for name in self.request.text_metrics)
        if any(mark_of(settings.get("teacher", "")) == mark_of(identity) for settings in scorers):
            findings.counts["steered_by_teacher"] = len(findings.samples)

    def _written_in(self, findings: Findings) -> Conventions:
        """The model's style is known. Detecting it in a poor model's texts would go wrong."""
        own = self._teller.card.conventions
        if style_name(own) != style_name(self.request.corpus.conventions):
            return own
        return style_of([story["reference"] for story in findings.samples], self.request.language)
