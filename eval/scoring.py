"""Scoring stories by the metrics that need only text, each with the signature of how it was computed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from longloom.data_shards.teacher import default_teacher
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import chosen_language
from longloom.errors import InputError
from longloom.eval.metrics.custom import Sample, UserMetric
from longloom.eval.metrics.definition import MetricRows, Needs, Rows
from longloom.eval.metrics.judged import check_judge_language
from longloom.eval.metrics.names import (
    GivenMetrics,
    is_among,
    metric_name,
    metric_names,
    nearest_name,
    unknown_metric,
)
from longloom.eval.metrics.table import STORY_METRICS, definition_of
from longloom.eval.metrics.texts import Stories
from longloom.eval.statistics.jackknife import interval_between_texts
from longloom.eval.styles import in_one_style
from longloom.plugins import Plugin
from longloom.trainer.recipe import Judges

if TYPE_CHECKING:
    from longloom.eval.judges import Verdict

PAPER_METRICS = ("b-1", "b-2", "lr-2", "lr-5", "sr-1", "sr-10", "d-4")
MODEL_METRICS = tuple(metric.name for metric in STORY_METRICS if Needs.MODEL in metric.needs)


@dataclass
class Scores:
    """Stories' `counts` are `texts`, `empty`, `under_four_tokens` and, with an SR-n, `under_two_sentences`.

    A metric with nothing to measure is None, and `missing` says why. `intervals` holds the two ends of a 95%
    interval, for the metrics that have one. `statistics` holds each measured metric's row for each text.
    """

    metrics: dict[str, float | None]
    signatures: dict[str, str]
    counts: dict[str, int]
    intervals: dict[str, list[float]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.statistics: dict[str, Rows] = {}  # No field, so that `asdict` gives the figures alone.

    def measure(
        self, name: str, rows: Rows, settings: str, *, interval: bool = True, reason: str = ""
    ) -> None:
        """Add a metric from its row for each text. `reason` replaces the usual one if it is missing."""
        self.signatures[name] = f"{name}|{settings}"
        metric = definition_of(name, self.signatures[name])
        if not metric.measured_texts(rows):
            self.metrics[name] = None
            self.missing[name] = reason or metric.why_missing
            return
        value = metric.score(rows)
        self.metrics[name] = value
        self.statistics[name] = rows
        bounds = interval_between_texts(metric, [value], [rows]) if interval else None
        if bounds:
            self.intervals[name] = bounds


def check_metrics(metrics: GivenMetrics, also: Collection[str] = ()) -> list[str]:
    """As `metric_names`, and each is a metric of stories. `also` holds the caller's own metrics."""
    checked = metric_names(metrics)
    for name in checked:
        if isinstance(name, Plugin) or name in also:
            continue
        if name in MODEL_METRICS:
            raise InputError(
                f"The metric '{name}' needs a model, not only its texts. "
                f"Use `longloom evaluate MODEL CORPUS --metrics {name}`."
            )
        if not is_among(name, STORY_METRICS):
            known = [*sorted(also), *(metric.name for metric in STORY_METRICS if metric.measure)]
            usual = [*PAPER_METRICS, *(each for each in known if not each.endswith("-N"))]
            listing = f"The metrics are {', '.join(known)}, with N from 1 to 99."
            raise unknown_metric(name, nearest_name(name, STORY_METRICS, usual), listing)
    return checked


def needs_references(metric: str) -> bool:
    return Needs.REFERENCES in definition_of(metric).needs


def needs_teacher(metric: str) -> bool:
    return Needs.TEACHER in definition_of(metric).needs


def fetch_models(metrics: Sequence[str]) -> None:
    """Those that the metrics name themselves, so that a wrong name is found before the work."""
    for metric in map(definition_of, metrics):
        if metric.model and metric.fetch_model:
            metric.fetch_model(metric.model)


def score_texts(
    texts: Sequence[str],
    metrics: GivenMetrics,
    *,
    references: Sequence[Sequence[str]] | None = None,
    prompts: Sequence[str] | None = None,
    language: str | None = None,
    teacher: str | None = None,
    device: str | None = None,
    judges: Judges | None = None,
    judged: Mapping[str, Sequence["Verdict"]] | None = None,
    written_in: Conventions | None = None,
    as_written: Sequence[str] | None = None,
) -> Scores:
    """Score texts, given without their prompts. `references[i]` holds all the references of `texts[i]`.

    A metric is one of our names, an import path, a function of a `Sample`, or a `Metric`. Of ours, only B-n
    and MAUVE read the references, and only SR-n and the judges the prompts.
    `judged` holds the result of `judge_texts`, for a caller that has it already. Texts and references
    are brought into one style. That of the texts is detected, unless `written_in` gives it.
    `language` chooses the tokens, the sentence splitter and the default teacher. Without it, it is detected.
    A user's metric reads the texts unchanged, or `as_written` if the caller has changed their style.
    """
    names = check_metrics(metrics)
    for kind, given in (("references", references), ("prompts", prompts)):
        if given is not None and len(given) != len(texts):
            raise InputError(
                f"There are {len(texts)} texts but {kind} for {len(given)}. Give one entry each."
            )
    for name in filter(needs_references, names):
        _check_references(references, name)
    if any(isinstance(own, str) for own in references or ()):
        raise InputError("Give a list of references for each text, even if it has only one.")
    language = language_of(language, texts, references)
    check_judge_language(names, judges, language)
    fetch_models(names)

    prompts = prompts or [""] * len(texts)
    styled = in_one_style(texts, references or (), prompts, language, written_in)
    stories = Stories(texts, prompts, styled, teacher or default_teacher(language), device, judges, judged)
    samples = list(map(Sample, prompts, as_written or texts, references or [()] * len(texts)))
    counts = {
        "texts": len(texts),
        "empty": sum(not tokens for tokens in stories.tokens),
        "under_four_tokens": sum(len(tokens) < 4 for tokens in stories.tokens),
    }
    scores = Scores({}, {}, counts)
    for name in names:
        found = _measure(name, stories, samples)
        scores.counts |= found.counts
        scores.measure(metric_name(name), found.rows, found.settings, reason=found.why_missing)
    return scores


def _measure(name: str, stories: Stories, samples: Sequence[Sample]) -> MetricRows:
    if isinstance(name, Plugin):
        return UserMetric(name).measure(samples)
    metric = definition_of(name)
    assert metric.measure
    return metric.measure(stories, metric)


def language_of(given: str | None, texts: Sequence[str], references: Sequence[Sequence[str]] | None) -> str:
    """References decide where there are any, so that all systems get the same signatures."""
    human = list(filter(str.strip, chain.from_iterable(references or ())))
    return chosen_language(given, human or texts)


def _check_references(references: Sequence[Sequence[str]] | None, name: str) -> None:
    if references is None:
        raise InputError(f"{name} compares texts with references, and there are none. Give them, or drop it.")
    for number, own in enumerate(references, 1):
        # A bare string would pass for a list of one-letter references.
        if isinstance(own, str) or not own:
            raise InputError(
                f"{name} needs a list of one or more references for each text; {number} has none."
            )
