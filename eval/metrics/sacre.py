"""BLEU, chrF, TER and the length ratio, counted and scored by sacreBLEU (Post, 2018).

This is the only file that uses sacreBLEU's private names. Its public API gives neither chrF's counts nor a
score from summed counts, and its own bootstrap resamples sentences, not documents.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import regex

from longloom.data_shards.text.languages import CHINESE, UNSPACED, base_language
from longloom.errors import InputError
from longloom.eval.metrics.definition import NO_REFERENCE, Definition, MetricRows, Needs, Scale, add_rows
from longloom.eval.metrics.texts import Translations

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
_CHRF_WORD_ORDER = 2


def _count_bleu(texts: Translations) -> MetricRows:
    return _count(_bleu_metric(texts.language), texts)


def _document_bleu(texts: Translations, metric: Definition) -> MetricRows:
    """BLEU with each document as one segment, so that a word may match in another sentence."""
    documents = [[" ".join(document)] for document in texts.documents]
    references = [[[" ".join(reference)] for reference in own] for own in texts.references]
    return _count_bleu(Translations(documents, references, texts.language))


def _chrf(texts: Translations, metric: Definition) -> MetricRows:
    from sacrebleu import metrics

    return _count(metrics.CHRF(), texts)


def _chrf_with_words(texts: Translations, metric: Definition) -> MetricRows:
    from sacrebleu import metrics

    return _count(metrics.CHRF(word_order=_CHRF_WORD_ORDER), texts)


def _ter(texts: Translations, metric: Definition) -> MetricRows:
    """TER counts words between spaces. sacreBLEU can part Chinese and Japanese, but no other such script."""
    from sacrebleu import metrics

    code = base_language(texts.language)
    if code in (*CHINESE, "ja"):
        return _count(metrics.TER(normalized=True, asian_support=True), texts)
    if texts.language != _BY_CHARACTER and code not in UNSPACED:
        return _count(metrics.TER(), texts)
    documents = [list(map(" ".join, document)) for document in texts.documents]
    references = [[list(map(" ".join, each)) for each in own] for own in texts.references]
    counted = _count(metrics.TER(), Translations(documents, references, texts.language))
    return replace(counted, settings=f"{counted.settings}|unit:char")


def bleu_from_counts(counts: list[int]) -> float:
    return float(_plain_metric("BLEU")._compute_score_from_stats(counts).score)


def chrf_from_counts(counts: list[int]) -> float:
    return float(_plain_metric("CHRF")._compute_score_from_stats(counts).score)


def chrf_with_words_from_counts(counts: list[int]) -> float:
    return float(_plain_metric("CHRF", word_order=_CHRF_WORD_ORDER)._compute_score_from_stats(counts).score)


def ter_from_counts(counts: list[float]) -> float:
    return float(_plain_metric("TER")._compute_score_from_stats(counts).score)


def has_reference(counts: Sequence[float]) -> bool:
    """Of BLEU's counts or chrF's. The second is the reference's length, but BLEU takes the closest of
    several, which may be an empty one. The third is the number of matches."""
    return bool(counts[1] or counts[2])


@cache
def _plain_metric(name: str, **options: int) -> "Metric":
    """Once the counts are made, the language no longer matters."""
    from sacrebleu import metrics

    return getattr(metrics, name)(**options)


def _length_ratio(texts: Translations, metric: Definition) -> MetricRows:
    """The system's tokens over the references', which are the first two of BLEU's counts."""
    counted = texts.once(_count_bleu)
    settings = [part for part in counted.settings.split("|") if not part.startswith(("eff:", "smooth:"))]
    return MetricRows([row[:2] for row in counted.rows], "|".join(settings))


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


def _count(metric: "Metric", texts: Translations) -> MetricRows:
    rows = []
    for document, own in zip(texts.documents, texts.references, strict=True):
        segments = []
        for start in range(0, len(document), _SEGMENTS_AT_ONCE):
            part = slice(start, start + _SEGMENTS_AT_ONCE)
            segments += metric._extract_corpus_statistics(document[part], [each[part] for each in own])
        rows.append(add_rows(segments))
    signature = metric.get_signature()
    if len({len(own) for own in texts.references}) > 1:
        signature.update("nrefs", "var")
    return MetricRows(rows, str(signature))


SENTENCE_BLEU = Definition(
    "bleu",
    "BLEU, from 0 to 100: the overlap of words with the reference, sentence by sentence",
    lower_is_better=False,
    scale=Scale.RESAMPLED,
    formula=bleu_from_counts,
    measure=lambda texts, metric: texts.once(_count_bleu),
    is_measured=has_reference,
    why_missing=NO_REFERENCE,
    label="BLEU",
    decimals=2,
    other_names=("sacrebleu",),
)
DOCUMENT_BLEU = replace(
    SENTENCE_BLEU,
    name="doc-bleu",
    meaning="BLEU, from 0 to 100, with each document as one segment",
    measure=_document_bleu,
    needs=Needs.DOCUMENTS,
    label="Doc-BLEU",
    other_names=("d-bleu",),
)
CHRF = Definition(
    "chrf",
    "The overlap of character n-grams with the reference, from 0 to 100",
    lower_is_better=False,
    scale=Scale.RESAMPLED,
    formula=chrf_from_counts,
    measure=_chrf,
    is_measured=has_reference,
    why_missing=NO_REFERENCE,
    label="chrF",
    decimals=2,
)
CHRF_WITH_WORDS = replace(
    CHRF,
    name="chrf++",
    meaning="The overlap of character n-grams, words and pairs of words with the reference, from 0 to 100",
    formula=chrf_with_words_from_counts,
    measure=_chrf_with_words,
    label="chrF++",
    other_names=("chrfpp", "chrf+", "chrf2++"),
)
TER = Definition(
    "ter",
    "The edits, with moves of phrases, that turn the translation into the reference, for 100 of its words",
    lower_is_better=True,
    scale=Scale.RESAMPLED,
    formula=ter_from_counts,
    measure=_ter,
    why_missing=NO_REFERENCE,
    label="TER",
    decimals=2,
)
LENGTH_RATIO = Definition(
    "length-ratio",
    "The translations' length over the references'. Under 1, the system writes too little",
    scale=Scale.RESAMPLED,
    measure=_length_ratio,
    why_missing=NO_REFERENCE,
    other_names=("ratio",),
)
