"""The metrics of translations, by name, with signatures, intervals and the gaps between two systems."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from itertools import chain

from longloom.data_shards.text.accents import has_split_accents, join_accents
from longloom.data_shards.text.languages import parse_language
from longloom.errors import InputError
from longloom.eval.metrics import sacre
from longloom.eval.metrics.families import measured_texts
from longloom.eval.metrics.repeated_ngrams import repeated_ngrams
from longloom.eval.metrics.tally import Sentences, Tally
from longloom.eval.scoring import Scores, is_story_metric, metric_names
from longloom.eval.statistics.bootstrap import Gap, paired_gap

TRANSLATION_METRICS = ("bleu", "doc-bleu", "chrf", "length-ratio", "repeated-ngrams")
DECODER_METRICS = ("iterations",)
REFERENCE_REPEATS = "repeated-ngrams-reference"

_OTHER_NAMES = {"sacrebleu": "bleu", "d-bleu": "doc-bleu", "ratio": "length-ratio"}


def check_translation_metrics(names: Sequence[str], also: Collection[str] = ()) -> list[str]:
    """The names in lower case, without blanks or duplicates. `also` holds the caller's own metrics."""
    checked, known = metric_names(names), [*TRANSLATION_METRICS, *sorted(also)]
    for name in checked:
        if name in known:
            continue
        if name in DECODER_METRICS:
            raise InputError(
                f"The metric '{name}' needs a model, not only its translations. "
                f"Use `longloom evaluate MODEL CORPUS --metrics {name}`."
            )
        listing = f"The metrics of translations are {', '.join(known)}."
        if is_story_metric(name):
            raise InputError(f"'{name}' is a metric of stories, and these are translations. {listing}")
        nearest = nearest_translation_metric(name, also)
        offer = f" Did you mean '{nearest}'?" if nearest else ""
        raise InputError(f"Unknown metric '{name}'.{offer} {listing}")
    return checked


def nearest_translation_metric(name: str, also: Collection[str] = ()) -> str | None:
    close = get_close_matches(name, [*TRANSLATION_METRICS, *also], n=1)
    return _OTHER_NAMES.get(name) or next(iter(close), None)


def score_translations(
    documents: Sequence[Sequence[str]],
    references: Sequence[Sequence[Sequence[str]]],
    metrics: Sequence[str],
    *,
    language: str = "",
    intervals: bool = True,
) -> Scores:
    """Score documents. `references[d][r]` is reference r of document d, and has as many sentences.

    `language` is the target's, and chooses BLEU's tokeniser. Without it, the references' script does. The
    intervals resample documents, so one document alone has none.
    The counts are `documents`, `segments`, `empty` and `empty_references`.
    """
    names = check_translation_metrics(metrics)
    measured = [*names, REFERENCE_REPEATS] if "repeated-ngrams" in names else names
    tallies = _tallies(documents, references, measured, language)
    counts = {
        "documents": len(documents),
        "segments": sum(map(len, documents)),
        "empty": sum(not sentence.strip() for document in documents for sentence in document),
        "empty_references": sum(not each.strip() for own in references for each in chain(*own)),
    }
    scores = Scores({}, {}, counts)
    for name, tally in tallies.items():
        scores.measure(name, [list(row) for row in tally.rows], tally.settings, interval=intervals)
    return scores


def compare_translations(
    documents: Sequence[Sequence[str]],
    baseline: Sequence[Sequence[str]],
    references: Sequence[Sequence[Sequence[str]]],
    metrics: Sequence[str],
    *,
    language: str = "",
) -> dict[str, Gap]:
    """Each metric's gap, `documents` minus `baseline`, by a paired bootstrap over documents.

    A metric has none unless it measures two documents or more of each system.
    """
    names = check_translation_metrics(metrics)
    ours, theirs = (_tallies(system, references, names, language) for system in (documents, baseline))
    if sum(map(bool, documents)) < 2:
        raise InputError("A paired test resamples documents, and there is only one. Give two or more.")
    return {
        name: paired_gap(ours[name], theirs[name])
        for name in names
        if min(measured_texts(name, side[name].rows) for side in (ours, theirs)) > 1
    }


def _tallies(
    documents: Sequence[Sentences],
    references: Sequence[Sequence[Sentences]],
    names: Sequence[str],
    language: str,
) -> dict[str, Tally]:
    _check_shapes(documents, references)
    # A document without sentences has nothing to count, and would only thin out the resamples.
    references = [own for document, own in zip(documents, references, strict=True) if document]
    pooled = [list(chain.from_iterable(own)) for own in references]
    # The signature follows the references alone, so that it is the same for every system.
    form = "|norm:nfc" if any(map(has_split_accents, chain.from_iterable(pooled))) else ""
    documents = [_joined(document) for document in documents if document]
    references = [[_joined(reference) for reference in own] for own in references]
    if language:
        language = parse_language(language, "language")
    if language in ("", "und"):
        language = sacre.language_by_script(list(chain.from_iterable(pooled)))
    bleu = cache(lambda: sacre.bleu(documents, references, language))
    families: dict[str, Callable[[], Tally]] = {
        "bleu": bleu,
        "doc-bleu": lambda: sacre.document_bleu(documents, references, language),
        "chrf": lambda: sacre.chrf(documents, references),
        "length-ratio": lambda: sacre.length_ratio(bleu()),
        "repeated-ngrams": lambda: repeated_ngrams(documents, *sacre.tokenizer(language)),
        REFERENCE_REPEATS: lambda: repeated_ngrams(map(_joined, pooled), *sacre.tokenizer(language)),
    }
    tallies = {name: families[name]() for name in names}
    return {name: replace(tally, settings=tally.settings + form) for name, tally in tallies.items()}


def _joined(sentences: Sentences) -> list[str]:
    """An accent saved apart from its letter would match nothing. Other text stays as sacreBLEU reads it."""
    return [join_accents(sentence) if has_split_accents(sentence) else sentence for sentence in sentences]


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
        if others := [len(each) for each in own if len(each) != len(document)]:
            raise InputError(
                f"Document {number} has {len(document)} sentences, but a reference of it has {others[0]}. "
                "Give one translation for each sentence, even if it is empty."
            )
