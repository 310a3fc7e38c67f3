"""The metrics that need only text, by name, each with the signature of how it was computed."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from itertools import chain

from longloom.data_shards.teacher import default_teacher, load_teacher, teacher_identity
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import chosen_language
from longloom.data_shards.text.sentences import split_sentences, splitter_name
from longloom.errors import InputError
from longloom.eval import styles
from longloom.eval.metrics import bleu, distinct, lexical_repetition, semantic_repetition
from longloom.eval.metrics.families import Rows, family_of, measured_texts, why_missing
from longloom.eval.metrics.judged import (
    Verdict,
    check_judge_language,
    judge_signatures,
    judge_texts,
    known_texts,
    rows_of,
)
from longloom.eval.metrics.tally import add_rows
from longloom.eval.metrics.tokens import count_ngrams, tokenize, tokenizer_name
from longloom.eval.statistics.jackknife import interval_between_texts
from longloom.trainer.recipe import ASPECTS, Judges

PAPER_METRICS = ("b-1", "b-2", "lr-2", "lr-5", "sr-1", "sr-10", "d-4")
MODEL_METRICS = ("ppl", "bpb", "similarity-r", "order-auc")

_NAME = re.compile(r"(b|lr|sr|d)-([1-9][0-9]?)")
_LONG_NAMES = {"bleu": "b", "distinct": "d", "dist": "d"}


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
        if not measured_texts(name, rows):
            self.metrics[name] = None
            self.missing[name] = reason or why_missing(name)
            return
        value = family_of(name).formula(add_rows(rows))
        self.metrics[name], self.statistics[name] = value, rows
        if interval and (bounds := interval_between_texts(name, [value], [rows])):
            self.intervals[name] = bounds


def metric_names(names: Sequence[str]) -> list[str]:
    """The names, parted at commas, in lower case, and without blanks or duplicates."""
    cleaned = ["".join(part.split()).lower() for name in names for part in name.split(",")]
    return list(dict.fromkeys(filter(None, cleaned)))


def is_story_metric(name: str) -> bool:
    return name in (*MODEL_METRICS, *ASPECTS) or bool(_NAME.fullmatch(name))


def check_metrics(names: Sequence[str], also: Collection[str] = ()) -> list[str]:
    """The names in lower case, without blanks or duplicates. `also` holds the caller's own metrics."""
    checked = metric_names(names)
    for name in checked:
        if name in (*also, *ASPECTS) or _NAME.fullmatch(name):
            continue
        if name in MODEL_METRICS:
            raise InputError(
                f"The metric '{name}' needs a model, not only its texts. "
                f"Use `longloom evaluate MODEL CORPUS --metrics {name}`."
            )
        nearest = _nearest_name(name, also)
        offer = f" Did you mean '{nearest}'?" if nearest else ""
        known = ", ".join([*sorted(also), *ASPECTS, "b-N", "lr-N", "sr-N", "d-N"])
        raise InputError(f"Unknown metric '{name}'.{offer} The metrics are {known}, with N from 1 to 99.")
    return checked


def _nearest_name(name: str, also: Collection[str]) -> str | None:
    # The user's own N is worth keeping: `lr3` means lr-3, not the paper's lr-2.
    if parts := re.fullmatch(r"([a-z]+)[\W_]*0*([0-9]+)", name):
        respelt = f"{_LONG_NAMES.get(parts[1], parts[1])}-{parts[2]}"
        if _NAME.fullmatch(respelt):
            return respelt
    return next(iter(get_close_matches(name, [*PAPER_METRICS, *ASPECTS, *also], n=1)), None)


def needs_references(metric: str) -> bool:
    return metric.startswith("b-")


def needs_teacher(metric: str) -> bool:
    return metric.startswith("sr-")


def score_texts(
    texts: Sequence[str],
    metrics: Sequence[str],
    *,
    references: Sequence[Sequence[str]] | None = None,
    prompts: Sequence[str] | None = None,
    language: str | None = None,
    teacher: str | None = None,
    device: str | None = None,
    judges: Judges | None = None,
    judged: Mapping[str, Sequence[Verdict]] | None = None,
    written_in: Conventions | None = None,
) -> Scores:
    """Score texts, given without their prompts. `references[i]` holds all the references of `texts[i]`.

    Only B-n reads the references, and only SR-n and the judges the prompts.
    `judged` holds the result of `judge_texts`, for a caller that has it already. Texts and references
    are brought into one style. That of the texts is detected, unless `written_in` gives it.
    `language` chooses the tokens, the sentence splitter and the default teacher. Without it, it is detected.
    """
    names = check_metrics(metrics)
    for kind, given in (("references", references), ("prompts", prompts)):
        if given is not None and len(given) != len(texts):
            raise InputError(
                f"There are {len(texts)} texts but {kind} for {len(given)}. Give one entry each."
            )
    if any(map(needs_references, names)):
        _check_references(references)
    signatures = judge_signatures(names, judges)
    language = language_of(language, texts, references)
    check_judge_language(names, judges, language)

    pairs = max((_parse(name)[1] for name in names if needs_teacher(name)), default=0)
    prompts = prompts or [""] * len(texts)
    stories = styles.in_one_style(texts, references or (), prompts, language, written_in)
    scorer = _Scorer(stories, teacher or default_teacher(language), device, pairs)
    families = {"b": scorer.bleu, "lr": scorer.lexical, "sr": scorer.semantic, "d": scorer.distinct}
    scores = Scores({}, {}, scorer.counts())
    known: dict[str, list[int]] = {}
    if judged is None:
        judged = judge_texts(names, judges, prompts, texts, device)
        known = known_texts(names, judges, prompts, texts)
    for name in names:
        if name in signatures:
            rows = rows_of(name, texts, judged[name], signatures[name])
            if cut := sum(verdict.truncated for verdict in judged[name]):
                scores.counts[f"cut_for_{name}"] = cut
            reason = ""
            if known.get(name):
                scores.counts[f"trained_on_by_{name}"] = len(known[name])
                reason = "The judge was trained on these texts, or on near-copies of them."
                for index in known[name]:
                    rows[index] = [0.0, 0]
            settings = f"{signatures[name]}{styles.language_setting(language)}|{scorer.prompted}"
            scores.measure(name, rows, settings, reason=reason)
        else:
            family, n = _parse(name)
            scores.measure(name, *families[family](n))
    return scores


def language_of(given: str | None, texts: Sequence[str], references: Sequence[Sequence[str]] | None) -> str:
    """References decide where there are any, so that all systems get the same signatures."""
    human = list(filter(str.strip, chain.from_iterable(references or ())))
    return chosen_language(given, human or texts)


def _parse(name: str) -> tuple[str, int]:
    family, _, n = name.partition("-")
    return family, int(n)


def _check_references(references: Sequence[Sequence[str]] | None) -> None:
    if references is None:
        raise InputError("B-n compares texts with references, and there are none. Give them, or drop b-N.")
    for number, own in enumerate(references, 1):
        # A bare string would pass for a list of one-letter references.
        if isinstance(own, str) or not own:
            raise InputError(f"B-n needs a list of one or more references for each text; {number} has none.")


@dataclass
class _Scorer:
    """Holds what several metrics share. A family's method returns its rows and its settings."""

    stories: styles.Styled
    teacher: str
    device: str | None
    pairs: int  # The largest n of any SR-n, so that the teacher runs once.

    @property
    def language(self) -> str:
        return self.stories.style.language

    @property
    def style(self) -> str:
        return f"style:{styles.style_name(self.stories.style)}{styles.language_setting(self.language)}"

    @property
    def token_settings(self) -> str:
        return f"tokenizer:{tokenizer_name(self.language)}|case:kept|{self.style}|prompts:no"

    @cached_property
    def tokens(self) -> list[list[str]]:
        return [tokenize(text, self.language) for text in self.stories.texts]

    @cached_property
    def reference_tokens(self) -> list[list[list[str]]]:
        return [[tokenize(reference, self.language) for reference in own] for own in self.stories.references]

    @cached_property
    def cosines(self) -> list[list[float]]:
        stories = []
        for prompt, text in zip(self.stories.prompts, self.stories.texts, strict=True):
            # Split apart, because a prompt need not end in a full stop.
            stories.append([*split_sentences(prompt, self.language), *split_sentences(text, self.language)])
            semantic_repetition.check_length(len(stories), stories[-1])
        embed = load_teacher(self.teacher, self.device).embed
        return list(semantic_repetition.largest_cosines(stories, embed, self.pairs))

    @property
    def prompted(self) -> str:
        return "prompts:yes" if any(prompt.strip() for prompt in self.stories.prompts) else "prompts:no"

    def counts(self) -> dict[str, int]:
        counts = {
            "texts": len(self.stories.texts),
            "empty": sum(not tokens for tokens in self.tokens),
            "under_four_tokens": sum(len(tokens) < 4 for tokens in self.tokens),
        }
        if self.pairs:
            counts["under_two_sentences"] = sum(not cosines for cosines in self.cosines)
        return counts

    def bleu(self, n: int) -> tuple[Rows, str]:
        examples = zip(self.tokens, self.reference_tokens, strict=True)
        overlaps = [bleu.overlap(text, references, n) for text, references in examples]
        sizes = sorted({len(own) for own in self.stories.references}) or [0]
        each = str(sizes[0]) if len(sizes) == 1 else f"{sizes[0]}-{sizes[-1]}"
        settings = f"references:{each}|smoothing:none|{self.token_settings}"
        return [text.row for text in overlaps], settings

    def lexical(self, n: int) -> tuple[Rows, str]:
        occurrences = [lexical_repetition.most_occurrences(text) for text in self.tokens]
        rows = lexical_repetition.rows(occurrences, n)
        return rows, f"ngram:{lexical_repetition.ORDER}|{self.token_settings}"

    def distinct(self, n: int) -> tuple[Rows, str]:
        ngrams = [count_ngrams(text, n) for text in self.tokens]
        settings = f"texts:{len(self.stories.texts)}|{self.token_settings}"
        return distinct.rows(ngrams), settings

    def semantic(self, n: int) -> tuple[Rows, str]:
        rows = semantic_repetition.rows(self.cosines, n)
        models = f"teacher:{teacher_identity(self.teacher)}|splitter:{splitter_name(self.language)}"
        return rows, f"{models}|{self.style}|{self.prompted}"
