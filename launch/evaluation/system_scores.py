"""Scoring the stories or translations that `score` has read, and telling what may distort the scores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import CELLS, OBJECTS
from longloom.data_shards.sources.formats.documents import Role, TranslationSide
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.sides import read_sides
from longloom.data_shards.sources.parallel.tables import pair_format
from longloom.data_shards.sources.reading import CHECKS
from longloom.data_shards.sources.system_outputs.stories import SystemOutput
from longloom.data_shards.sources.system_outputs.translations import (
    ScoredTranslations,
    SystemFile,
    read_scored_translations,
)
from longloom.data_shards.text.accents import has_split_accents
from longloom.data_shards.text.languages import is_english, language_name
from longloom.errors import InputError
from longloom.eval.metrics.definition import Needs
from longloom.eval.metrics.names import metric_name
from longloom.eval.metrics.table import definition_of
from longloom.eval.scoring import (
    PAPER_METRICS,
    Scores,
    language_of,
    needs_references,
    needs_teacher,
    score_texts,
)
from longloom.eval.statistics.bootstrap import Gap
from longloom.eval.translation_scoring import (
    DEFAULT_METRICS,
    check_translation_metrics,
    compare_translations,
    score_translations,
)
from longloom.plugins import Plugin
from longloom.progress import waiting
from longloom.trainer.recipe import ASPECTS, Judges

log = logging.getLogger(__name__)

_ENOUGH_TO_RESAMPLE = 10


def judged_aspects(judges: Judges) -> list[str]:
    return [aspect for aspect in ASPECTS if getattr(judges, aspect)]


def story_settings(
    output: SystemOutput, metrics: Sequence[str], judges: Judges, language: str | None
) -> tuple[list[str], str]:
    """The metrics and the language, with the defaults filled in."""
    names = list(metrics) or [*_default_metrics(output), *judged_aspects(judges)]
    wanting = _needing(Needs.REFERENCES, names)
    if output.references is None and wanting:
        raise InputError(
            f"{wanting[0]} needs references, and {output.path} holds none. Give them with --ref FILE."
        )
    if output.prompts is None and _needing(Needs.PROMPTS, names):
        log.info("There are no prompts, so each text counts as a whole story. --prompts FILE gives some.")
    is_given = bool(language)
    language = language_of(language, output.texts, output.references)
    if not is_given and not is_english(language):
        log.info(f"The texts are in {language_name(language)}. --language names another.")
    return names, language


def score_stories(
    output: SystemOutput,
    metrics: Sequence[str],
    teacher: str | None,
    judges: Judges,
    language: str | None = None,
) -> tuple[Scores, dict[str, Gap | None]]:
    """The system's scores and, if there is a baseline, the gaps to it."""
    names, language = story_settings(output, metrics, judges, language)
    gaps: dict[str, Gap | None] = {}
    with waiting("Scoring"):
        if not output.rivals:
            scores = score_texts(
                output.texts,
                names,
                references=output.references,
                prompts=output.prompts,
                language=language,
                teacher=teacher,
                judges=judges,
            )
        else:
            from longloom.eval.compare.story_baseline import (  # SciPy is slow to import.
                StoryScorer,
                gaps_between,
                shared_style,
            )

            style = shared_style([each.texts for each in output.systems], output.references, language)
            scorer = StoryScorer(style, output.references, teacher, judges)
            (scores, ours), (_, theirs) = (scorer.score(s.texts, s.prompts, names) for s in output.systems)
            gaps = gaps_between(ours, theirs)
    if output.other_prompts:
        scores.counts["other_prompts"] = output.other_prompts
    return scores, {name: gaps.get(name) for name in scores.metrics}


def _needing(need: Needs, metrics: Sequence[str]) -> list[str]:
    return [name for name in metrics if need in definition_of(name).needs]


def read_sources(metrics: Sequence[str]) -> bool:
    """Whether any of these metrics may read what was translated."""
    return any(isinstance(name, Plugin) for name in metrics) or bool(_needing(Needs.SOURCES, metrics))


def _default_metrics(output: SystemOutput) -> list[str]:
    # SR-n would start a download that the user did not ask for.
    free = [name for name in PAPER_METRICS if not needs_teacher(name)]
    return [name for name in free if output.references is not None or not needs_references(name)]


@dataclass(frozen=True)
class TranslationFiles:
    """Systems' translations as they were read, with the metrics and the language that suit them."""

    systems: Sequence[SystemFile]
    scored: ScoredTranslations
    metrics: list[str]
    language: str
    sources: list[list[str]] | None

    @classmethod
    def read(
        cls,
        systems: Sequence[SystemFile],
        references: Sequence[File],
        source_file: File | None,
        metrics: Sequence[str],
        document_ids: File | None,
        language: str | None,
    ) -> "TranslationFiles":
        names = check_translation_metrics(metrics)
        scored = read_scored_translations(systems, references, document_ids)
        impossible = [] if scored.marked else _needing(Needs.DOCUMENTS, names or DEFAULT_METRICS)
        if names and impossible:
            raise InputError(
                f"{impossible[0]} needs documents, and neither {systems[0].file} nor its references mark "
                "any. Give --document-ids FILE, with the document's id for each line."
            )
        names = names or [name for name in DEFAULT_METRICS if name not in impossible]
        sources = None
        if source_file:
            sources = _given_sources(source_file, scored.systems[0])
        elif read_sources(names):
            sources = _own_sources(systems[0].file, scored.systems[0])
        return cls(systems, scored, names, scored.language if language is None else language, sources)

    @property
    def unit(self) -> str:
        """What the intervals resample."""
        return "documents" if self.scored.marked else "sentences"

    def score(self, documents: Sequence[Sequence[str]]) -> Scores:
        scores = score_translations(
            documents, self.scored.references, self.metrics, language=self.language, sources=self.sources
        )
        if not self.scored.marked:
            scores.counts["documents"] = 0
        return scores

    def warn(self, has_intervals: bool) -> None:
        warn_of_distortions(self.systems, self.scored)
        size = len(self.scored.references)
        if has_intervals and size < _ENOUGH_TO_RESAMPLE:
            log.warning(f"With only {size} {self.unit} to resample, the intervals are rough.")


def score_translation_files(
    systems: Sequence[SystemFile],
    references: Sequence[File],
    source_file: File | None,
    metrics: Sequence[str],
    document_ids: File | None,
    language: str | None,
) -> tuple[Scores, dict[str, Gap | None], str]:
    """The first system's scores, the gaps to a second if there is one, and the unit that was resampled."""
    files = TranslationFiles.read(systems, references, source_file, metrics, document_ids, language)
    documents, *baselines = files.scored.systems
    with waiting("Scoring"):
        scores = files.score(documents)
        gaps = {}
        if baselines:
            gaps = compare_translations(
                documents,
                baselines[0],
                files.scored.references,
                files.metrics,
                language=files.language,
                sources=files.sources,
            )
    files.warn(bool(scores.intervals))
    return scores, {name: gaps.get(name) for name in map(metric_name, files.metrics)}, files.unit


def _given_sources(file: File, documents: Sequence[Sequence[str]]) -> list[list[str]]:
    side = _sides(file, "source")[0]
    size = sum(map(len, documents))
    for sentences in (side.sentences, side.lines or []):  # Its empty lines may be segments, and no marks.
        if len(sentences) == size:
            return _cut_like(documents, sentences)
    raise InputError(
        f"{file} has {len(side.sentences)} sources for {size} translated sentences. Give one for each."
    )


def _own_sources(file: File, documents: Sequence[Sequence[str]]) -> list[list[str]] | None:
    """Those that stand beside the translations, if the file has any, and in the order that is scored."""
    if pair_format(file) not in ("xml", *OBJECTS, *CELLS):
        return None
    try:
        sources = _sides(file, "source")[0].sentences
    except InputError:
        return None
    translations = list(chain.from_iterable(documents))
    is_in_order = any(side.sentences == translations for side in _sides(file, "system"))
    # A file's only column of text is read in any role.
    if not is_in_order or sources == translations or len(sources) != len(translations):
        return None
    return _cut_like(documents, sources)


def _sides(file: File, role: Role) -> list[TranslationSide]:
    """Nothing is refused in a source, which is never compared with a reference."""
    return read_sides(file.read_as(allow=CHECKS), pair_format(file), role, Ledger())


def _cut_like(documents: Sequence[Sequence[str]], sentences: Sequence[str]) -> list[list[str]]:
    remaining = iter(sentences)
    return [list(islice(remaining, len(document))) for document in documents]


def warn_of_distortions(systems: Sequence[SystemFile], scored: ScoredTranslations) -> None:
    for system, documents in zip(systems, scored.systems, strict=True):
        sentences = list(chain.from_iterable(documents))
        empty = sentences.count("")
        if empty:
            first = sentences.index("") + 1
            log.warning(f"{system.file} has {empty} empty translation(s), first at segment {first}.")
        _warn_of_characters(str(system.file), sentences)
        if 2 * sum(sentence.endswith(" .") for sentence in sentences) > len(sentences):
            log.warning(f"{system.file} seems tokenised. Detokenise it to compare with published scores.")
    references = [sentence for own in scored.references for sentence in chain(*own)]
    _warn_of_characters("The references", references)
    empty = references.count("")
    if empty:
        log.warning(f"{empty} reference segment(s) are empty, and match nothing.")


def _warn_of_characters(where: str, sentences: Sequence[str]) -> None:
    count = sum(map(has_split_accents, sentences))
    if count:
        log.info(f"{where}: {count} segment(s) have accents apart from their letters, and are scored in NFC.")
    count = sum("\x1b" in each for each in sentences)
    if count:
        log.warning(f"{where}: {count} segment(s) hold a colour code, which counts as text. Remove it.")
