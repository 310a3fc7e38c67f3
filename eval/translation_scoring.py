"""The metrics of translations, by name, with signatures, intervals and the gaps between two systems."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from longloom.data_shards.text.accents import has_split_accents, join_accents
from longloom.data_shards.text.languages import parse_language
from longloom.data_shards.text.sentences import join_sentences
from longloom.errors import InputError
from longloom.eval.metrics import sacre, table
from longloom.eval.metrics.custom import Sample, UserMetric
from longloom.eval.metrics.definition import MetricRows, Needs
from longloom.eval.metrics.names import (
    GivenMetrics,
    is_among,
    metric_name,
    metric_names,
    nearest_name,
    unknown_metric,
)
from longloom.eval.metrics.texts import Sentences, Translations
from longloom.eval.scoring import Scores
from longloom.eval.statistics.bootstrap import Gap, paired_gap
from longloom.plugins import Plugin

TRANSLATION_METRICS = tuple(metric.name for metric in table.TRANSLATION_METRICS if metric.measure)
DECODER_METRICS = tuple(metric.name for metric in table.TRANSLATION_METRICS if Needs.MODEL in metric.needs)
DEFAULT_METRICS = ("bleu", "doc-bleu", "chrf", "length-ratio", "repeated-ngrams")
WITHOUT_TOKENISER = ("chrf", "chrf++", "ter", "term-consistency")
"""The metrics that do without BLEU's tokeniser, which for some languages is an extra."""


def check_translation_metrics(metrics: GivenMetrics, also: Collection[str] = ()) -> list[str]:
    """As `metric_names`, and each is a metric of translations. `also` holds the caller's own metrics."""
    checked = metric_names(metrics)
    known = [*TRANSLATION_METRICS, *sorted(also)]
    for name in checked:
        if isinstance(name, Plugin) or name in known:
            continue
        if name in DECODER_METRICS:
            raise InputError(
                f"The metric '{name}' needs a model, not only its translations. "
                f"Use `longloom evaluate MODEL CORPUS --metrics {name}`."
            )
        listing = f"The metrics of translations are {', '.join(known)}."
        if is_among(name, table.STORY_METRICS):
            raise InputError(f"'{name}' is a metric of stories, and these are translations. {listing}")
        raise unknown_metric(name, nearest_name(name, table.TRANSLATION_METRICS, known), listing)
    return checked


def score_translations(
    documents: Sequence[Sentences],
    references: Sequence[Sequence[Sentences]],
    metrics: GivenMetrics,
    *,
    language: str = "",
    intervals: bool = True,
    sources: Sequence[Sentences] | None = None,
) -> Scores:
    """Score documents. `references[d][r]` is reference r of document d, and has as many sentences.

    `language` is the target's, and chooses BLEU's tokeniser. Without it, the references' script does. The
    intervals resample documents, so one document alone has none. A user's metric gets a `Sample` for each
    document, whose prompt comes from `sources`. term-consistency needs them, sentence by sentence.
    The counts are `documents`, `segments`, `empty` and `empty_references`.
    """
    names = check_translation_metrics(metrics)
    companions = [table.definition_of(name).companion for name in names]
    names += [companion.name for companion in companions if companion]
    found = _measure(documents, references, sources, names, language)
    counts = {
        "documents": len(documents),
        "segments": sum(map(len, documents)),
        "empty": sum(not sentence.strip() for document in documents for sentence in document),
        "empty_references": sum(not each.strip() for own in references for each in chain(*own)),
    }
    scores = Scores({}, {}, counts)
    for name, own in found.items():
        scores.measure(name, own.rows, own.settings, interval=intervals)
    return scores


def compare_translations(
    documents: Sequence[Sentences],
    baseline: Sequence[Sentences],
    references: Sequence[Sequence[Sentences]],
    metrics: GivenMetrics,
    *,
    language: str = "",
    sources: Sequence[Sentences] | None = None,
) -> dict[str, Gap]:
    """Each metric's gap, `documents` minus `baseline`, by a paired bootstrap over documents.

    A metric has none unless it measures two documents or more of each system.
    """
    names = check_translation_metrics(metrics)
    ours = _measure(documents, references, sources, names, language)
    theirs = _measure(baseline, references, sources, names, language)
    if sum(map(bool, documents)) < 2:
        raise InputError("A paired test resamples documents, and there is only one. Give two or more.")
    gaps = {}
    for name, own in ours.items():
        metric = table.definition_of(name, f"{name}|{own.settings}")
        sides = own.rows, theirs[name].rows
        if min(map(metric.measured_texts, sides)) > 1:
            gaps[name] = paired_gap(metric, *sides)
    return gaps


def _measure(
    documents: Sequence[Sentences],
    references: Sequence[Sequence[Sentences]],
    sources: Sequence[Sentences] | None,
    names: Sequence[str],
    language: str,
) -> dict[str, MetricRows]:
    _check_shapes(documents, references)
    if sources is not None and len(sources) != len(documents):
        raise InputError(f"There are {len(documents)} documents but {len(sources)} sources. Give one each.")
    for name in names:
        if Needs.SOURCES in table.definition_of(name).needs:
            _check_sources(name, documents, sources)
    # A document without sentences has nothing to count, and would only thin out the resamples.
    kept = [index for index, document in enumerate(documents) if document]
    human = [sentence for index in kept for sentence in chain(*references[index])]
    # The signature follows the references alone, so that it is the same for every system.
    form = "|norm:nfc" if any(map(has_split_accents, human)) else ""
    if language:
        language = parse_language(language, "language")
    if language in ("", "und"):
        language = sacre.language_by_script(human)
    texts = Translations(
        [_joined(documents[index]) for index in kept],
        [list(map(_joined, references[index])) for index in kept],
        language,
        [_joined(sources[index]) for index in kept] if sources else (),
    )

    def sample(index: int) -> Sample:
        prompt = " ".join(sources[index]) if sources else ""
        own = [join_sentences(reference, language) for reference in references[index]]
        return Sample(prompt, join_sentences(documents[index], language), own)

    found = {}
    for name in names:
        metric = table.definition_of(name)
        if metric.measure:
            measured = metric.measure(texts, metric)
            found[name] = replace(measured, settings=measured.settings + form)
        else:
            found[metric_name(name)] = UserMetric(Plugin.of(name)).measure(list(map(sample, kept)))
    return found


def _joined(sentences: Sentences) -> list[str]:
    """An accent saved apart from its letter would match nothing. Other text stays as sacreBLEU reads it."""
    return [join_accents(sentence) if has_split_accents(sentence) else sentence for sentence in sentences]


def _check_sources(metric: str, documents: Sequence[Sentences], sources: Sequence[Sentences] | None) -> None:
    if sources is None:
        raise InputError(f"{metric} needs the sentences that were translated. Give them with --source FILE.")
    for number, (document, source) in enumerate(zip(documents, sources, strict=True), 1):
        if isinstance(source, str) or len(source) != len(document):
            raise InputError(
                f"For {metric}, the source of document {number} must be a list of {len(document)} sentences. "
                "Give one for each translated sentence."
            )


def _check_shapes(documents: Sequence[Sentences], references: Sequence[Sequence[Sentences]]) -> None:
    if len(documents) != len(references):
        raise InputError(
            f"There are {len(documents)} documents but references for {len(references)}. Give one entry each."
        )
    if not any(documents):
        raise InputError("There are no translations to score. Give at least one sentence.")
    for number, (document, own) in enumerate(zip(documents, references, strict=True), 1):
        # A bare string would pass for a list of one-letter sentences.
        if not own or any(isinstance(part, str) for part in (document, own, *own)):
            raise InputError(
                f"Document {number} must be a list of sentences, with a list of one or more references "
                "that are each a list of sentences."
            )
        others = [len(each) for each in own if len(each) != len(document)]
        if others:
            raise InputError(
                f"Document {number} has {len(document)} sentences, but a reference of it has {others[0]}. "
                "Give one translation for each sentence, even if it is empty."
            )
