"""The half of the `score` command that reports on translations."""

import logging
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

from longloom.data_shards.accents import has_split_accents, warn_of_split_accents
from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.scored_translations import (
    ScoredTranslations,
    TranslationFile,
    read_scored_translations,
)
from longloom.eval.translation_scoring import (
    TRANSLATION_METRICS,
    check_translation_metrics,
    compare_translations,
    score_translations,
)
from longloom.launch.output import print_json, print_scores, print_table, results
from longloom.launch.spinner import waiting

log = logging.getLogger(__name__)

_ENOUGH_TO_RESAMPLE = 10
_UNSPACED_SCRIPT = re.compile("[\u3040-\u30ff\u4e00-\u9fff]")


@dataclass(frozen=True)
class Reading:
    marks: str
    document_ids: Path | None
    encoding: str | None
    language: str | None


def report_translations(
    systems: Sequence[TranslationFile],
    references: Sequence[TranslationFile],
    metrics: Sequence[str],
    reading: Reading,
    *,
    as_json: bool,
) -> None:
    """Print the first system's scores and, if there is a second, the gaps to it."""
    names = check_translation_metrics(metrics)
    scored = read_scored_translations(
        systems, references, marks=reading.marks, document_ids=reading.document_ids, encoding=reading.encoding
    )
    if not scored.marked and "doc-bleu" in names:
        raise InputError(
            f"doc-bleu needs documents, and neither {systems[0].path} nor its references mark any. Give "
            "--document-ids FILE, with the document's id for each line."
        )
    names = names or [name for name in TRANSLATION_METRICS if scored.marked or name != "doc-bleu"]
    language = scored.language if reading.language is None else reading.language
    documents, *baselines = scored.systems
    with waiting("Scoring"):
        scores = score_translations(documents, scored.references, names, language=language)
        gaps = {}
        if baselines:
            gaps = compare_translations(documents, baselines[0], scored.references, names, language=language)
    _warn_of_distortions(systems, scored, language)
    unit = "documents" if scored.marked else "sentences"
    if scores.intervals and len(documents) < _ENOUGH_TO_RESAMPLE:
        log.warning(f"With only {len(documents)} {unit} to resample, do not rely on the intervals or on p.")
    if not scored.marked:
        scores.counts["documents"] = 0

    if as_json:
        compared = {"gaps": {name: asdict(gap) for name, gap in gaps.items()}} if gaps else {}
        print_json({**asdict(scores), "resampled": unit, **compared})
        return
    print_scores(scores.metrics, scores.signatures, scores.counts, scores.intervals, scores.missing)
    if gaps:
        results.print(f"\nGaps to {systems[1].system or systems[1].path}, by a paired bootstrap of {unit}:")
        rows = [(name, gap.difference, gap.low, gap.high, gap.p) for name, gap in gaps.items()]
        print_table(("metric", "difference", "95% from", "to", "p"), rows)


def _warn_of_distortions(files: Sequence[TranslationFile], scored: ScoredTranslations, language: str) -> None:
    for file, documents in zip(files, scored.systems, strict=True):
        sentences = list(chain.from_iterable(documents))
        if empty := sentences.count(""):
            first = sentences.index("") + 1
            log.warning(f"{file.path} has {empty} empty translation(s), first at segment {first}.")
        _warn_of_characters(str(file.path), sentences)
        if 2 * sum(sentence.endswith(" .") for sentence in sentences) > len(sentences):
            log.warning(f"{file.path} seems tokenised. Detokenise it to compare with published scores.")
    references = [sentence for own in scored.references for sentence in chain(*own)]
    _warn_of_characters("The references", references)
    if empty := references.count(""):
        log.warning(f"{empty} reference segment(s) are empty, and match nothing.")
    if not language and 2 * sum(bool(_UNSPACED_SCRIPT.search(each)) for each in references) > len(references):
        log.warning("The references seem to be Chinese or Japanese. Give BLEU `--language zh` or `ja`.")


def _warn_of_characters(where: str, sentences: Sequence[str]) -> None:
    # Nothing is mended, because the score must stay the one that sacreBLEU gives for the same text.
    warn_of_split_accents(where, sum(map(has_split_accents, sentences)))
    if count := sum("\x1b" in each for each in sentences):
        log.warning(f"{where}: {count} segment(s) hold a colour code, which counts as text. Remove it.")
