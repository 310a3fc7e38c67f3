"""BLEU, chrF and the length ratio, counted and scored by sacreBLEU (Post, 2018).

This is the only file that uses sacreBLEU's private names. Its public API gives neither chrF's counts nor a
score from summed counts, and its own bootstrap resamples sentences, not documents.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import regex

from longloom.data_shards.text.languages import CHINESE, UNSPACED, base_language
from longloom.errors import InputError
from longloom.eval.metrics.tally import Sentences, Tally, add_rows, ratio

if TYPE_CHECKING:
    from sacrebleu.metrics import BLEU
    from sacrebleu.metrics.base import Metric

# Japanese that nobody has named is read by character, which needs no MeCab. Its kana tell it from Chinese.
# So are Thai and the like, for which sacreBLEU has no tokeniser of its own.
_BY_CHARACTER = "characters"
_UNSPACED_SCRIPTS = {
    _BY_CHARACTER: regex.compile(r"[\u3040-\u30ff\p{Line_Break=Complex_Context}\p{Tibetan}]"),
    "zh": regex.compile(r"[\u4e00-\u9fff]"),
}
# sacreBLEU holds the n-grams of all the references that it is given, and one document may be a whole file.
_SEGMENTS_AT_ONCE = 256


def bleu(documents: Sequence[Sentences], references: Sequence[Sequence[Sentences]], language: str) -> Tally:
    return _tally(_bleu_metric(language), bleu_from_counts, documents, references)


def document_bleu(
    documents: Sequence[Sentences], references: Sequence[Sequence[Sentences]], language: str
) -> Tally:
    """BLEU with each document as one segment, so that a word may match in another sentence."""
    joined = [[[" ".join(reference)] for reference in own] for own in references]
    return bleu([[" ".join(document)] for document in documents], joined, language)


def chrf(documents: Sequence[Sentences], references: Sequence[Sequence[Sentences]]) -> Tally:
    from sacrebleu.metrics import CHRF

    return _tally(CHRF(), chrf_from_counts, documents, references)


def bleu_from_counts(counts: list[int]) -> float:
    return float(_plain_metric("BLEU")._compute_score_from_stats(counts).score)


def chrf_from_counts(counts: list[int]) -> float:
    return float(_plain_metric("CHRF")._compute_score_from_stats(counts).score)


def has_reference(counts: Sequence[float]) -> bool:
    """Of BLEU's counts or chrF's. The second is the reference's length, but BLEU takes the closest of
    several, which may be an empty one. The third is the number of matches."""
    return bool(counts[1] or counts[2])


@cache
def _plain_metric(name: str) -> "Metric":
    """Once the counts are made, the language no longer matters."""
    from sacrebleu import metrics

    return getattr(metrics, name)()


def length_ratio(counted: Tally) -> Tally:
    """The system's tokens over the references', which are the first two of BLEU's counts."""
    settings = [part for part in counted.settings.split("|") if not part.startswith(("eff:", "smooth:"))]
    return Tally([row[:2] for row in counted.rows], ratio, "|".join(settings))


def tokenizer(language: str) -> tuple[Callable[[str], str], str]:
    """BLEU's tokeniser, which parts tokens by spaces, and its name."""
    metric = _bleu_metric(language)
    return metric.tokenizer, metric.tokenizer_signature


def language_by_script(references: Sequence[str]) -> str:
    """For Chinese, Japanese or Thai, where the usual tokeniser would take clauses for words. Else ""."""
    filled = [reference for reference in references if reference.strip()]
    for language, script in _UNSPACED_SCRIPTS.items():
        if 2 * sum(bool(script.search(reference)) for reference in filled) > len(filled):
            return language
    return ""


def _bleu_metric(language: str) -> "BLEU":
    from sacrebleu.metrics import BLEU

    # sacreBLEU chooses a tokeniser by the two-letter code alone.
    code = "zh" if base_language(language) in CHINESE else base_language(language)
    if language == _BY_CHARACTER or (code in UNSPACED and code not in ("zh", "ja")):
        return BLEU(tokenize="char", force=True)
    try:
        # `force` only silences three lines of advice about tokenised text.
        return BLEU(trg_lang=code, force=True)
    except RuntimeError:
        raise InputError(
            f"BLEU for the language '{language}' needs the MeCab tokeniser, which is not installed. "
            f"Run `pip install 'sacrebleu[{code}]'`, or ask for chrf alone, which needs no tokeniser. "
            "For `train`, that is evaluation.metrics=chrf tuning.end_penalties=[]."
        ) from None


def _tally(
    metric: "Metric",
    formula: Callable[[list[int]], float],
    documents: Sequence[Sentences],
    references: Sequence[Sequence[Sentences]],
) -> Tally:
    rows = []
    for document, own in zip(documents, references, strict=True):
        segments = []
        for start in range(0, len(document), _SEGMENTS_AT_ONCE):
            part = slice(start, start + _SEGMENTS_AT_ONCE)
            segments += metric._extract_corpus_statistics(document[part], [each[part] for each in own])
        rows.append(add_rows(segments))
    signature = metric.get_signature()
    if len({len(own) for own in references}) > 1:
        signature.update("nrefs", "var")
    return Tally(rows, formula, str(signature))
