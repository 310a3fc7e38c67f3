"""What each metric measures, for a reader who has only the report."""

import re

from longloom.eval.compare.score_table import Column, Comparison
from longloom.eval.report.wording import heading

_MEANINGS = {
    "ppl": "Perplexity of the human texts under the model",
    "bpb": "The model's loss on the human texts, in bits per byte, which compares across vocabularies",
    "b-N": "BLEU up to {n}-grams, from 0 to 1: the overlap of words with the human texts",
    "lr-N": "Lexical repetition: the share of texts in which some 4-gram occurs {n} times or more",
    "sr-N": "Semantic repetition: the mean similarity of a text's {n} most alike pair(s) of sentences",
    "d-N": "Diversity: the distinct {n}-grams as a share of all {n}-grams in the texts",
    "relatedness": "How human the texts look, from 0 to 1, to a classifier that detects unrelated content",
    "order": "How human the texts look, from 0 to 1, to a classifier that detects shuffled sentences",
    "similarity-r": "The correlation of the model's sentence similarities with the teacher's. Chance is 0",
    "order-auc": "How well the model tells which of two sentences came first (AUC). Chance is 0.5",
    "preference": "The share of stories that the model prefers to their perturbed copies",
    "z": "A segment's similarity to itself after a swap of sentences, in standard deviations",
    "bleu": "BLEU, from 0 to 100: the overlap of words with the reference, sentence by sentence",
    "doc-bleu": "BLEU, from 0 to 100, with each document as one segment",
    "chrf": "The overlap of character n-grams with the reference, from 0 to 100",
    "length-ratio": "The translations' length over the references'. Under 1, the system writes too little",
    "repeated-ngrams": "The share of bigrams that repeat within a translated sentence",
    "repeated-ngrams-reference": "The share of bigrams that repeat within a sentence of the references",
    "iterations": "The mean number of decoding iterations for a document",
    "log2-length": "The iterations that a balanced tree would need for a document's longest sentence",
    "accuracy": "The share of texts that the classifier judges rightly",
    "accuracy-human": "The share of human texts that the classifier accepts",
    "mcc": "Matthews' correlation of the classifier's verdicts with the labels. Chance is 0",
}
_DIRECTIONS = {True: "Lower is better.", False: "Higher is better.", None: "It is not ranked."}


def meaning(column: Column) -> str:
    numbered = re.fullmatch(r"(.+)-([0-9]+)", column.metric)
    family, n = (f"{numbered[1]}-N", numbered[2]) if numbered else (column.metric, "")
    if family in _MEANINGS:
        text = _MEANINGS[family].format(n=n)
    elif family.startswith("accuracy-"):
        kind = column.metric.removeprefix("accuracy-")
        text = f"The share of perturbed texts ({kind}) that the classifier rejects"
    else:
        text = "Its signature says how it was measured"
    return f"{text}. {_DIRECTIONS[column.lower_is_better]}"


def glossary(comparison: Comparison) -> list[tuple[str, str]]:
    """Each column's heading and meaning."""
    return [(heading(column), meaning(column)) for column in comparison.columns]
