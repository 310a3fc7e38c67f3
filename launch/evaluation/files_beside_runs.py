"""Files in one table with runs: matched to the runs' records, and scored with the runs' settings."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from longloom.data_shards.corpus import Record
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.in_memory import RecordsFile
from longloom.data_shards.sources.system_outputs.kind import OutputKind
from longloom.data_shards.sources.system_outputs.translations import (
    ScoredTranslations,
    SystemFile,
    holds_references,
    read_scored_translations,
)
from longloom.data_shards.teacher import default_teacher
from longloom.errors import InputError
from longloom.eval.compare.comparability import same_signature, same_teacher
from longloom.eval.compare.score_table import ComparedRun, System
from longloom.eval.compare.story_baseline import StoryScorer, scored_style, shared_style
from longloom.eval.compare.wording import listed
from longloom.eval.findings import Findings
from longloom.eval.metrics import table
from longloom.eval.metrics.definition import Needs, settings_of
from longloom.eval.metrics.judged import check_judges
from longloom.eval.metrics.names import is_among, metric_name
from longloom.eval.scoring import language_of, needs_references, needs_teacher
from longloom.eval.styles import common_style
from longloom.eval.translation_scoring import score_translations
from longloom.launch.compare.matching import Keys, Match, match_records
from longloom.launch.compare.reports import NamedRun
from longloom.launch.compare.run_settings import judge_at_hand, scoring_teacher, whole_split
from longloom.launch.compare.runs import NamedTexts
from longloom.launch.evaluation.compared_files import (
    GOLDEN,
    ScoredFiles,
    other_prompts_remark,
    system_files,
    translation_findings,
)
from longloom.launch.evaluation.score_options import OpenedTexts, ScoreOptions
from longloom.launch.evaluation.system_scores import judged_aspects, warn_of_distortions
from longloom.plugins import Plugin
from longloom.storage.identity import is_folder_identity
from longloom.trainer.recipe import ASPECTS, Judges

log = logging.getLogger(__name__)

_LANGUAGE_OF_TOKENISER = {"13a": "en", "zh": "zh", "ja": "ja", "ko": "ko"}
_OTHER_EVALUATION = "--split and --evaluation choose another of the runs' evaluations."


@dataclass(frozen=True)
class EvaluatedRuns:
    """Runs with evaluations of the same records."""

    sources: Sequence[NamedRun]
    entries: Sequence[ComparedRun]

    @cached_property
    def first(self) -> ComparedRun:
        """Of those that have stored their texts, and so their records."""
        for entry in self.entries:
            samples = entry.findings.samples
            if samples and ("translation" in samples[0] or {"text", "reference"} <= samples[0].keys()):
                return entry
        raise InputError(
            f"The evaluation {self.sources[0].evaluation} of '{self.sources[0].name}' holds no stories or "
            "translations, so no file can be matched to its records. Run `longloom evaluate` with a metric "
            f"of texts, such as d-4. {_OTHER_EVALUATION}"
        )

    @property
    def records(self) -> list[dict[str, Any]]:
        return self.first.findings.samples

    @property
    def kind(self) -> OutputKind:
        return OutputKind.TRANSLATIONS if "translation" in self.records[0] else OutputKind.STORIES

    @cached_property
    def signatures(self) -> dict[str, str]:
        """Of each metric that any of them has, the first."""
        found: dict[str, str] = {}
        for entry in self.entries:
            found = found | entry.findings.signatures | found
        return found

    def stored_name(self, metric: str) -> str:
        """As the runs spell it."""
        name = metric_name(metric)
        return next((own for own in self.signatures if own.casefold() == name.casefold()), name)

    @cached_property
    def split(self) -> list[Record]:
        """Empty if their corpus cannot be found."""
        return whole_split((source.run for source in self.sources), self.first.findings)

    def __str__(self) -> str:
        return f"the {self.first.findings.settings['split']} evaluation of '{self.first.name}'"


def score_beside_runs(
    sources: Sequence[NamedTexts],
    opened: OpenedTexts,
    options: ScoreOptions,
    metrics: Sequence[str],
    golden: bool,
    runs: EvaluatedRuns,
) -> ScoredFiles:
    """The runs' entries are changed, in memory alone, where their texts must be scored again."""
    if options.references is not None:
        log.info("The runs' own references are scored against. --ref only helps to find their records.")
    asked = list(metrics) or list(dict.fromkeys([*runs.signatures, *judged_aspects(options.judges)]))
    asked = [_with_model(name, runs) for name in asked]
    judges = _judges(asked, options.judges, runs)
    teacher = options.teacher or _teacher(runs)
    reasons = {name: _why_not_scored(name, runs, teacher, judges) for name in asked}
    known = table.STORY_METRICS if runs.kind is OutputKind.STORIES else table.TRANSLATION_METRICS
    names = [
        name for name in asked if not reasons[name] and (isinstance(name, Plugin) or is_among(name, known))
    ]

    first = runs.first.findings
    left_out = first.counts.get("left_out_as_trained_on")
    settings = {key: first.settings[key] for key in ("corpus", "split", "records")}
    scored = ScoredFiles(
        names, settings, first.test_set, signature_end=f"|left_out:{left_out}" if left_out else ""
    )
    if runs.kind is OutputKind.STORIES:
        check_judges(names, judges)
        _add_stories(scored, sources, opened, replace(options, teacher=teacher, judges=judges), golden, runs)
    else:
        _add_translations(scored, sources, opened, runs)
    for entry in scored.entries:
        entry.findings.missing |= {runs.stored_name(name): why for name, why in reasons.items() if why}
    return scored


def _with_model(metric: str, runs: EvaluatedRuns) -> str:
    """A score such as sr-1@MODEL is stored under a short name, and its signature has the model's own."""
    bare, model = table.split_model(metric)
    identity = _stored_model(metric, runs) if model and metric == metric_name(metric) else ""
    if not identity or is_folder_identity(identity):
        return metric
    return f"{bare}@{identity.partition('@')[0]}"


def _stored_model(metric: str, runs: EvaluatedRuns) -> str:
    settings = settings_of(runs.signatures.get(runs.stored_name(metric), ""))
    return settings.get("teacher") or settings.get("embedder", "")


def _judges(metrics: Sequence[str], given: Judges, runs: EvaluatedRuns) -> Judges:
    evaluations = [(s.run, e.findings) for s, e in zip(runs.sources, runs.entries, strict=True)]
    lacking = [aspect for aspect in ASPECTS if aspect in metrics and not getattr(given, aspect)]
    return replace(given, **{aspect: judge_at_hand(evaluations, aspect) for aspect in lacking})


def _teacher(runs: EvaluatedRuns) -> str:
    """A folder that is gone has only its identity. One of the hub that is not here is fetched."""
    at_hand = next((entry.teacher for entry in runs.entries if entry.teacher), "")
    identity = next(filter(None, (scoring_teacher(entry.findings) for entry in runs.entries)), "")
    return at_hand or (identity if is_folder_identity(identity) else identity.partition("@")[0])


def _why_not_scored(metric: str, runs: EvaluatedRuns, teacher: str, judges: Judges) -> str:
    """Nothing for a metric that a file can have."""
    if isinstance(metric, Plugin):
        return ""
    signature = runs.signatures.get(runs.stored_name(metric), "")
    if table.USER_SETTING in settings_of(signature):
        return "A run's own metric is never imported unasked. Name it in --metrics, as my.module:name."
    needs = table.definition_of(metric).needs
    if Needs.MODEL in needs or metric == "log2-length":
        return "It needs the model, and a file holds only texts."
    if Needs.JUDGE in needs and signature and not getattr(judges, metric):
        return f"The runs' judge was not found. Name it with --{metric} JUDGE."
    if Needs.TEACHER in needs and is_folder_identity(teacher):
        return f"The runs' teacher, {teacher}, was not found. Name its folder with --teacher."
    bare, model = table.split_model(metric)
    if model and metric == metric_name(metric) and is_folder_identity(_stored_model(metric, runs)):
        return f"Its model is a folder. Name that in --metrics, as {bare}@FOLDER."
    if Needs.DOCUMENTS in needs and all(len(record.get("target", ())) < 2 for record in runs.records):
        return "The records are single sentences, and no documents."
    return ""


def _add_stories(
    scored: ScoredFiles,
    sources: Sequence[NamedTexts],
    opened: OpenedTexts,
    options: ScoreOptions,
    golden: bool,
    runs: EvaluatedRuns,
) -> None:
    systems = [
        _matched_stories(scored, source.name, file, opened, options, runs)
        for source, file in zip(sources, opened.files, strict=True)
    ]
    prompts = [record["prompt"] for record in runs.records]
    references = [[record["reference"]] for record in runs.records]
    styles = list(filter(None, (scored_style(entry.findings.signatures.values()) for entry in runs.entries)))
    language = opened.language or (styles[0].language if styles else language_of(None, prompts, references))
    style = common_style([shared_style(systems, references, language), *styles])
    if any(map(needs_teacher, scored.metrics)):
        scored.teacher = options.teacher or default_teacher(language)
    scorer = StoryScorer(style, references, scored.teacher, options.judges)
    for source, texts in zip(sources, systems, strict=True):
        scored.add_stories(source, scorer, texts, prompts)
    _score_again(
        scored, runs, lambda samples: partial(scorer.findings, [s["text"] for s in samples], prompts)
    )
    if golden and not any(entry.name == GOLDEN or _is_human(entry) for entry in runs.entries):
        scored.add_golden(scorer, prompts)


def _is_human(entry: ComparedRun) -> bool:
    return System(entry.name, [entry]).is_reference


def _matched_stories(
    scored: ScoredFiles,
    name: str,
    file: File,
    opened: OpenedTexts,
    options: ScoreOptions,
    runs: EvaluatedRuns,
) -> list[str]:
    """The file's story for each of the runs' records."""
    output = opened.inputs.read_stories([file], options.allow_other_prompts)
    texts, size = list(output.texts), len(runs.records)
    what, keys = "prompt", output.prompts
    if not keys and output.references:
        what, keys = "reference", [own[0] if own else "" for own in output.references]
    if not keys:
        while len(texts) > size and not texts[-1] and len(texts) != len(runs.split):
            texts.pop()
        scored.remarks.append(_by_order_remark(name))
        if len(texts) == size:
            return texts
        if len(texts) != len(runs.split):
            odd = f"record {len(texts) + 1} has no story"
            if len(texts) > size:
                odd = f"{file.unit} {output.lines[size]} has no record"
            raise InputError(
                f"{file} has {len(texts)} stories, and {runs} has {size} records: {odd}. Give a story for "
                "each record in order, or give the file's prompts with --prompts or its references with "
                f"--ref, by which the records are found. {_OTHER_EVALUATION}"
            )
        keys = [record["prompt"] for record in runs.split]
    match = match_records(
        Keys([record[what] for record in runs.records], lambda index: f"Record {index + 1} of {runs}"),
        Keys(keys, lambda index: file.at(output.lines[index])),
        what,
        "Give a story for each record, or pass --allow-other-prompts if they are in order already. "
        + _OTHER_EVALUATION,
        options.allow_other_prompts,
    )
    _remark_on(scored, name, match, len(texts), what)
    return [texts[index] for index in match.indices]


def _by_order_remark(name: str) -> str:
    return f"The texts of {name} are matched to the records by their order alone."


def _remark_on(scored: ScoredFiles, name: str, match: Match, given: int, what: str) -> None:
    if given > len(match.indices):
        scored.remarks.append(
            f"Of the {given} texts of {name}, only the {len(match.indices)} of the runs' records are scored."
        )
    if match.differing:
        scored.remarks.append(other_prompts_remark(match.differing, f"for {name} and the runs", what))


def _add_translations(
    scored: ScoredFiles, sources: Sequence[NamedTexts], opened: OpenedTexts, runs: EvaluatedRuns
) -> None:
    records = [{"source": record["source"], "target": record["target"]} for record in runs.records]

    def findings_of(documents: list[list[str]], metrics: Sequence[str]) -> Findings:
        scores = score_translations(
            documents,
            [[record["target"], *record.get("references", ())] for record in runs.records],
            metrics,
            language=opened.language or _tokenised_language(runs),
            sources=[record["source"] for record in records],
        )
        return translation_findings(records, documents, scores)

    systems = [_matched_translations(scored, each, opened, runs) for each in system_files(sources, opened)]
    for source, documents in zip(sources, systems, strict=True):
        scored.add(source, partial(findings_of, documents))
    _score_again(scored, runs, lambda samples: partial(findings_of, [s["translation"] for s in samples]))


def _tokenised_language(runs: EvaluatedRuns) -> str:
    """An evaluation does not name its language, but BLEU's tokeniser tells those that differ from English."""
    tokenisers = (settings_of(signature).get("tok") for signature in runs.signatures.values())
    tokeniser = next(filter(None, tokenisers), "")
    return _LANGUAGE_OF_TOKENISER.get(tokeniser.partition("-")[0], "")


def _matched_translations(
    scored: ScoredFiles, system: SystemFile, opened: OpenedTexts, runs: EvaluatedRuns
) -> list[list[str]]:
    """The file's translation of each of the runs' documents."""
    name, references = str(system.system), opened.inputs.translation_references()
    if references or holds_references(system.file):
        read = read_scored_translations([system], references, opened.document_ids)
    else:
        read = _read_in_order(system, opened, runs)
        scored.remarks.append(_by_order_remark(name))
    warn_of_distortions([system], read)
    sentences = list(chain.from_iterable(read.systems[0]))
    targets = [record["target"] for record in runs.records]
    match = match_records(
        Keys(list(chain.from_iterable(targets)), lambda index: f"Segment {index + 1} of {runs}"),
        Keys(
            [sentence for own in read.references for sentence in own[0]],
            lambda index: f"segment {index + 1} of {system.file}",
        ),
        "reference",
        f"Give translations of the runs' test set, with its references. {_OTHER_EVALUATION}",
    )
    _remark_on(scored, name, match, len(sentences), "reference")
    matched = (sentences[index] for index in match.indices)
    return [list(islice(matched, len(target))) for target in targets]


def _read_in_order(system: SystemFile, opened: OpenedTexts, runs: EvaluatedRuns) -> ScoredTranslations:
    """Against the references of the runs' records or, failing that, of their whole split."""
    opener = opened.inputs.opener

    def read(records: Sequence[Any]) -> ScoredTranslations:
        targets = [record["target"] for record in records]
        are_sentences = all(len(target) == 1 for target in targets)
        rows = [{"text": target[0]} if are_sentences else {"sentences": target} for target in targets]
        file = RecordsFile(rows, "references", opener.scratch, opener.reading)
        file.name = str(runs)
        return read_scored_translations([system], [file], opened.document_ids)

    try:
        return read(runs.records)
    except InputError as error:
        if len(runs.split) > len(runs.records):
            with suppress(InputError):
                return read(runs.split)
        raise InputError(
            f"{error} If the file covers more than the runs' {len(runs.records)} records, give its "
            f"references with --ref, by which the records are found. {_OTHER_EVALUATION}"
        ) from None


def _score_again(
    scored: ScoredFiles,
    runs: EvaluatedRuns,
    scorer_of: Callable[[Sequence[dict[str, Any]]], Callable[[Sequence[str]], Findings]],
) -> None:
    """A run's stored texts, on the metrics that it lacks or has with other settings than the files."""
    wanted = scored.entries[0].findings.signatures
    again: dict[str, dict[str, None]] = {}
    for entry in runs.entries:
        stored = entry.findings
        stale = [
            metric
            for metric, name in zip(scored.metrics, map(metric_name, scored.metrics), strict=True)
            if not (name in stored.signatures and same_signature(stored.signatures[name], wanted[name]))
            and not (_is_human(entry) and needs_references(metric))
        ]
        if not stale or not stored.samples:
            continue
        fresh = scored.score(entry.name, scorer_of(stored.samples), stale)
        if scoring_teacher(fresh) and not same_teacher(scoring_teacher(fresh), scoring_teacher(stored)):
            stored.counts.pop("steered_by_teacher", None)
        for part in ("metrics", "signatures", "intervals", "statistics", "missing"):
            kept = {key: own for key, own in getattr(stored, part).items() if key not in fresh.metrics}
            setattr(stored, part, kept | getattr(fresh, part))
        stored.counts |= fresh.counts
        stored.samples = [old | new for old, new in zip(stored.samples, fresh.samples, strict=True)]
        entry.teacher = scored.teacher
        again.setdefault(listed(map(metric_name, stale)), {})[entry.name] = None
    for metrics, names in again.items():
        scored.remarks.append(
            f"The stored texts of {listed(names)} were scored again on {metrics}, with the same settings and "
            "style as the files. So those figures may differ from their evaluation's."
        )
