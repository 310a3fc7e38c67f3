"""All of Longloom's metrics. A new one is a `Definition` in a file of its own, and an entry here."""

import re
from dataclasses import replace

from longloom.eval.metrics import (
    bleu,
    distinct,
    heads,
    judged,
    length,
    lexical_repetition,
    mauve,
    perplexity,
    repeated_ngrams,
    sacre,
    self_bleu,
    semantic_repetition,
    term_consistency,
)
from longloom.eval.metrics.definition import Definition, Needs, Scale, settings_of
from longloom.plugins import is_import_path

USER_SETTING = "user-metric"
"""Marks the signature of a user's metric, and holds what tells its code from any other."""
DIRECTIONS = {True: "lower", False: "higher", None: "neither"}
"""The values of such a signature's setting `better`."""

STORY_METRICS = (
    perplexity.PERPLEXITY,
    perplexity.BITS_PER_BYTE,
    heads.SIMILARITY_CORRELATION,
    heads.ORDER_AUC,
    judged.RELATEDNESS,
    judged.ORDER,
    judged.COHERENCE,
    bleu.BLEU,
    lexical_repetition.LEXICAL_REPETITION,
    semantic_repetition.SEMANTIC_REPETITION,
    distinct.DISTINCT,
    self_bleu.SELF_BLEU,
    length.LENGTH,
    mauve.MAUVE,
)

TRANSLATION_METRICS = (
    sacre.SENTENCE_BLEU,
    sacre.DOCUMENT_BLEU,
    sacre.CHRF,
    sacre.CHRF_WITH_WORDS,
    sacre.TER,
    sacre.LENGTH_RATIO,
    repeated_ngrams.REPEATED_NGRAMS,
    term_consistency.TERM_CONSISTENCY,
    Definition(
        "iterations",
        "The mean number of decoding iterations for a document",
        lower_is_better=True,
        scale=Scale.RESAMPLED,
        needs=Needs.MODEL,
        decimals=2,
    ),
)

# These come with another metric, or from `probe`, `analyse` or a judge's evaluation.
OTHER_FIGURES = (
    repeated_ngrams.OF_REFERENCES,
    term_consistency.OF_REFERENCES,
    Definition(
        "log2-length",
        "The iterations that a balanced tree would need for a document's longest sentence",
        scale=Scale.RESAMPLED,
        decimals=2,
    ),
    Definition(
        "preference",
        "The share of stories that the model prefers to their perturbed copies. As a column, of copies in "
        "which a sentence is followed by its paraphrase",
        lower_is_better=False,
        scale=Scale.SHARE,
        ranked_within="read",
        why_unranked=lambda systems, metrics: f"The window of {systems} cut the probe's stories elsewhere.",
    ),
    Definition(
        "contrast",
        "The share of a contrastive test's groups in which the right translation has the highest score",
        lower_is_better=False,
        scale=Scale.SHARE,
    ),
    Definition(
        "speed",
        "Sentences translated in a second, one document at a time, or stories written in a second",
        lower_is_better=False,
        scale=Scale.RESAMPLED,
        decimals=1,
        ranked_within="hardware",
        why_unranked=lambda systems, metrics: f"The speed of {systems} was timed on other hardware.",
    ),
    Definition("z", "A segment's similarity to itself after a swap of sentences, in standard deviations"),
    Definition("accuracy", "The share of texts that the classifier judges rightly"),
    Definition("accuracy-human", "The share of human texts that the classifier accepts"),
    Definition("mcc", "Matthews' correlation of the classifier's verdicts with the labels. Chance is 0"),
)

_BY_NAME = {metric.name: metric for metric in (*STORY_METRICS, *TRANSLATION_METRICS, *OTHER_FIGURES)}

_SHARED_NAMES = ("coherence", "self-bleu", "length", "mauve")
"""Users' metrics could have these names before ours did, and still may. The signature tells them apart."""


def split_model(name: str) -> tuple[str, str]:
    """The metric and its model, of a name such as sr-1@MODEL. Most names have no model."""
    metric, _, model = name.partition("@")
    return (name, "") if is_import_path(name) else (metric, model)


def entry_name(name: str) -> str:
    """The table's name for a metric, such as lr-N for lr-2."""
    return re.sub("-[1-9][0-9]?$", "-N", split_model(name)[0])


def is_reserved(name: str) -> bool:
    """Whether a user's metric may not have this name."""
    return (entry_name(name) in _BY_NAME and name not in _SHARED_NAMES) or name.startswith("accuracy-")


def definition_of(name: str, signature: str = "") -> Definition:
    """What is known of a metric by its name and its signature alone. This never imports a user's code."""
    settings = settings_of(signature)
    if USER_SETTING in settings:
        return _of_user(name, settings.get("better", ""))
    bare, model = split_model(name)
    if model:
        metric = definition_of(bare)
        needs = metric.needs & ~Needs.TEACHER
        return replace(metric, name=name, model=model, needs=needs, label=f"{metric.label} ({model})")
    entry = entry_name(name)
    if entry == name and entry in _BY_NAME:
        metric = _BY_NAME[name]
        return replace(metric, label=metric.label or name.capitalize())
    if entry in _BY_NAME:
        metric, n = _BY_NAME[entry], int(name.rpartition("-")[2])
        meaning, why_missing = metric.meaning.format(n=n), metric.why_missing.format(n=n)
        return replace(metric, name=name, n=n, label=name.upper(), meaning=meaning, why_missing=why_missing)
    meaning = "Its signature says how it was measured"
    if name.startswith("accuracy-"):
        meaning = (
            f"The share of perturbed texts ({name.removeprefix('accuracy-')}) that the classifier rejects"
        )
    return Definition(name, meaning, label=name.capitalize())


def _of_user(name: str, better: str) -> Definition:
    """Its rows are a value and a weight, followed by the text's own statistics if it has a formula."""
    directions = {word: direction for direction, word in DIRECTIONS.items()}
    return Definition(
        name,
        "A user's own metric, whose signature identifies its code",
        lower_is_better=directions.get(better),
        why_missing="The metric gave None, so there is nothing to measure.",
        own_part=lambda row: row[1:] if len(row) > 2 else row,
        label=name,
    )
