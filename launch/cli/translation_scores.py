"""The half of the `score` command that scores translations."""

import logging
from collections.abc import Sequence
from itertools import chain

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.system_outputs.translations import (
    ScoredTranslations,
    SystemFile,
    read_scored_translations,
)
from longloom.data_shards.text.accents import has_split_accents
from longloom.errors import InputError
from longloom.eval.scoring import Scores
from longloom.eval.statistics.bootstrap import Gap
from longloom.eval.translation_scoring import (
    TRANSLATION_METRICS,
    check_translation_metrics,
    compare_translations,
    score_translations,
)
from longloom.progress import waiting

log = logging.getLogger(__name__)

_ENOUGH_TO_RESAMPLE = 10


def score_translation_files(
    systems: Sequence[SystemFile],
    references: Sequence[File],
    metrics: Sequence[str],
    document_ids: File | None,
    language: str | None,
) -> tuple[Scores, dict[str, Gap], str]:
    """The first system's scores, the gaps to a second if there is one, and the unit that was resampled."""
    names = check_translation_metrics(metrics)
    scored = read_scored_translations(systems, references, document_ids)
    if not scored.marked and "doc-bleu" in names:
        raise InputError(
            f"doc-bleu needs documents, and neither {systems[0].file} nor its references mark any. Give "
            "--document-ids FILE, with the document's id for each line."
        )
    names = names or [name for name in TRANSLATION_METRICS if scored.marked or name != "doc-bleu"]
    language = scored.language if language is None else language
    documents, *baselines = scored.systems
    with waiting("Scoring"):
        scores = score_translations(documents, scored.references, names, language=language)
        gaps = {}
        if baselines:
            gaps = compare_translations(documents, baselines[0], scored.references, names, language=language)
    _warn_of_distortions(systems, scored)
    unit = "documents" if scored.marked else "sentences"
    if scores.intervals and len(documents) < _ENOUGH_TO_RESAMPLE:
        log.warning(f"With only {len(documents)} {unit} to resample, the intervals are rough.")
    if not scored.marked:
        scores.counts["documents"] = 0
    return scores, gaps, unit


def _warn_of_distortions(systems: Sequence[SystemFile], scored: ScoredTranslations) -> None:
    for system, documents in zip(systems, scored.systems, strict=True):
        sentences = list(chain.from_iterable(documents))
        if empty := sentences.count(""):
            first = sentences.index("") + 1
            log.warning(f"{system.file} has {empty} empty translation(s), first at segment {first}.")
        _warn_of_characters(str(system.file), sentences)
        if 2 * sum(sentence.endswith(" .") for sentence in sentences) > len(sentences):
            log.warning(f"{system.file} seems tokenised. Detokenise it to compare with published scores.")
    references = [sentence for own in scored.references for sentence in chain(*own)]
    _warn_of_characters("The references", references)
    if empty := references.count(""):
        log.warning(f"{empty} reference segment(s) are empty, and match nothing.")


def _warn_of_characters(where: str, sentences: Sequence[str]) -> None:
    if count := sum(map(has_split_accents, sentences)):
        log.info(f"{where}: {count} segment(s) have accents apart from their letters, and are scored in NFC.")
    if count := sum("\x1b" in each for each in sentences):
        log.warning(f"{where}: {count} segment(s) hold a colour code, which counts as text. Remove it.")
