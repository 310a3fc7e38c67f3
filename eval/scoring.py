"""The metrics that need only text, by name, each with the signature of how it was computed."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

from longloom.data_shards.errors import InputError
from longloom.data_shards.teacher import DEFAULT_TEACHER, load_teacher
from longloom.eval.metrics import bleu, distinct, lexical_repetition, semantic_repetition
from longloom.eval.metrics.tokens import TOKENIZER, count_ngrams, tokenize

log = logging.getLogger(__name__)

PAPER_METRICS = ("b-1", "b-2", "lr-2", "lr-5", "sr-1", "sr-10", "d-4")
MODEL_METRICS = ("ppl", "similarity-r", "order-auc")

_NAME = re.compile(r"(b|lr|sr|d)-([1-9][0-9]?)")
_LONG_NAMES = {"bleu": "b", "distinct": "d", "dist": "d"}


@dataclass
class Scores:
    """Stories' `counts` are `texts`, `empty`, `under_four_tokens` and, with an SR-n, `under_two_sentences`.

    `intervals` holds the two ends of a 95% interval, for the metrics that have one.
    """

    metrics: dict[str, float]
    signatures: dict[str, str]
    counts: dict[str, int]
    intervals: dict[str, list[float]] = field(default_factory=dict)


def metric_names(names: Sequence[str]) -> list[str]:
    """The names, parted at commas, in lower case, and without blanks or duplicates."""
    cleaned = ["".join(part.split()).lower() for name in names for part in name.split(",")]
    return list(dict.fromkeys(filter(None, cleaned)))


def is_story_metric(name: str) -> bool:
    return name in MODEL_METRICS or bool(_NAME.fullmatch(name))


def check_metrics(names: Sequence[str], also: Collection[str] = ()) -> list[str]:
    """The names in lower case, without blanks or duplicates. `also` holds the caller's own metrics."""
    checked = metric_names(names)
    for name in checked:
        if name in also or _NAME.fullmatch(name):
            continue
        if name in MODEL_METRICS:
            raise InputError(
                f"The metric '{name}' needs a model, not only its texts. "
                f"Use `longloom evaluate MODEL CORPUS --metrics {name}`."
            )
        nearest = _nearest_name(name, also)
        offer = f" Did you mean '{nearest}'?" if nearest else ""
        known = ", ".join([*sorted(also), "b-N", "lr-N", "sr-N", "d-N"])
        raise InputError(f"Unknown metric '{name}'.{offer} The metrics are {known}, with N from 1 to 99.")
    return checked


def _nearest_name(name: str, also: Collection[str]) -> str | None:
    # The user's own N is worth keeping: `lr3` means lr-3, not the paper's lr-2.
    if parts := re.fullmatch(r"([a-z]+)[\W_]*0*([0-9]+)", name):
        respelt = f"{_LONG_NAMES.get(parts[1], parts[1])}-{parts[2]}"
        if _NAME.fullmatch(respelt):
            return respelt
    return next(iter(get_close_matches(name, [*PAPER_METRICS, *also], n=1)), None)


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
    teacher: str = DEFAULT_TEACHER,
    device: str | None = None,
) -> Scores:
    """Score texts, given without their prompts. `references[i]` holds all the references of `texts[i]`.

    Only B-n reads the references, and only SR-n the prompts. Every value is finite.
    """
    names = check_metrics(metrics)
    for kind, given in (("references", references), ("prompts", prompts)):
        if given is not None and len(given) != len(texts):
            raise InputError(
                f"There are {len(texts)} texts but {kind} for {len(given)}. Give one entry each."
            )
    if any(map(needs_references, names)):
        _check_references(references)

    pairs = max((_parse(name)[1] for name in names if needs_teacher(name)), default=0)
    scorer = _Scorer(texts, references or (), prompts or [""] * len(texts), teacher, device, pairs)
    families = {"b": scorer.bleu, "lr": scorer.lexical, "sr": scorer.semantic, "d": scorer.distinct}
    scores = Scores({}, {}, scorer.counts())
    for name in names:
        family, n = _parse(name)
        scores.metrics[name], settings = families[family](n)
        scores.signatures[name] = f"{name}|{settings}"
    return scores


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
    """Holds what several metrics share. A family's method returns its value and its settings."""

    texts: Sequence[str]
    references: Sequence[Sequence[str]]
    prompts: Sequence[str]
    teacher: str
    device: str | None
    pairs: int  # The largest n of any SR-n, so that the teacher runs once.

    _TOKEN_SETTINGS = f"tokenizer:{TOKENIZER}|case:kept|prompts:no"

    @cached_property
    def tokens(self) -> list[list[str]]:
        return [tokenize(text) for text in self.texts]

    @cached_property
    def reference_tokens(self) -> list[list[list[str]]]:
        return [[tokenize(reference) for reference in own] for own in self.references]

    @cached_property
    def cosines(self) -> list[list[float]]:
        from longloom.data_shards.sentences import split_sentences

        # Split apart, because a prompt need not end in a full stop.
        stories = [
            [*split_sentences(prompt), *split_sentences(text)]
            for prompt, text in zip(self.prompts, self.texts, strict=True)
        ]
        embed = load_teacher(self.teacher, self.device).embed
        cosines = list(semantic_repetition.largest_cosines(stories, embed, self.pairs))
        if not any(cosines):
            log.warning("No text has two sentences, so SR-n has nothing to compare and is given as 0.")
        return cosines

    def counts(self) -> dict[str, int]:
        counts = {
            "texts": len(self.texts),
            "empty": sum(not tokens for tokens in self.tokens),
            "under_four_tokens": sum(len(tokens) < 4 for tokens in self.tokens),
        }
        if self.pairs:
            counts["under_two_sentences"] = sum(not cosines for cosines in self.cosines)
        return counts

    def bleu(self, n: int) -> tuple[float, str]:
        examples = zip(self.tokens, self.reference_tokens, strict=True)
        value = bleu.corpus_bleu([bleu.overlap(text, references, n) for text, references in examples])
        sizes = sorted({len(own) for own in self.references}) or [0]
        each = str(sizes[0]) if len(sizes) == 1 else f"{sizes[0]}-{sizes[-1]}"
        return value, f"references:{each}|smoothing:none|{self._TOKEN_SETTINGS}"

    def lexical(self, n: int) -> tuple[float, str]:
        occurrences = [lexical_repetition.most_occurrences(text) for text in self.tokens]
        value = lexical_repetition.lexical_repetition(occurrences, n)
        return value, f"ngram:{lexical_repetition.ORDER}|{self._TOKEN_SETTINGS}"

    def distinct(self, n: int) -> tuple[float, str]:
        value = distinct.distinct(count_ngrams(text, n) for text in self.tokens)
        return value, f"texts:{len(self.texts)}|{self._TOKEN_SETTINGS}"

    def semantic(self, n: int) -> tuple[float, str]:
        from longloom.data_shards.sentences import SPLITTER

        value = semantic_repetition.semantic_repetition(self.cosines, n)
        prompted = "yes" if any(prompt.strip() for prompt in self.prompts) else "no"
        return value, f"teacher:{self.teacher}|splitter:{SPLITTER}|prompts:{prompted}"
