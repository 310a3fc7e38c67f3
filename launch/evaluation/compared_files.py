"""Files of stories or translations as the systems of a comparison, read and scored as `score` does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from longloom.data_shards.sources.system_outputs.kind import OutputKind
from longloom.data_shards.sources.system_outputs.stories import wording
from longloom.data_shards.sources.system_outputs.translations import SystemFile
from longloom.data_shards.teacher import default_teacher
from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.compare.story_baseline import StoryScorer, shared_style
from longloom.eval.compare.wording import listed
from longloom.eval.findings import Findings, digest_of_texts
from longloom.eval.metrics.judged import check_judges
from longloom.eval.metrics.names import metric_name
from longloom.eval.scoring import Scores, check_metrics, needs_references, needs_teacher
from longloom.eval.styles import style_name, style_of
from longloom.launch.compare.runs import NamedTexts
from longloom.launch.evaluation.score_options import OpenedTexts, ScoreOptions
from longloom.launch.evaluation.system_scores import TranslationFiles, judged_aspects, story_settings
from longloom.plugins import Plugin
from longloom.progress import waiting

GOLDEN = "Golden"
"""The row of the references, as the paper's tables call it."""


@dataclass
class ScoredFiles:
    """The files' rows of one table, which share their records and their metrics."""

    metrics: Sequence[str]
    settings: dict[str, Any]
    test_set: str
    teacher: str = ""
    signature_end: str = ""
    entries: list[ComparedRun] = field(default_factory=list)
    """One for each file."""
    golden: ComparedRun | None = None
    remarks: list[str] = field(default_factory=list)
    _of_users: dict[str, str] = field(default_factory=dict)

    def score(
        self, name: str, scorer: Callable[[Sequence[str]], Findings], metrics: Sequence[str]
    ) -> Findings:
        with waiting(f"Scoring {name}"):
            findings = scorer(metrics)
        findings.settings, findings.test_set = dict(self.settings), self.test_set
        findings.signatures = {key: own + self.signature_end for key, own in findings.signatures.items()}
        # A user's metric is the same for every system, even if its attributes change as it works.
        for key in (metric_name(metric) for metric in metrics if isinstance(metric, Plugin)):
            findings.signatures[key] = self._of_users.setdefault(key, findings.signatures[key])
        return findings

    def add(self, source: NamedTexts, scorer: Callable[[Sequence[str]], Findings]) -> ComparedRun:
        findings = self.score(source.name, scorer, self.metrics)
        self.entries.append(ComparedRun(source.name, findings, file=source.label, teacher=self.teacher))
        return self.entries[-1]

    def add_stories(
        self, source: NamedTexts, scorer: StoryScorer, texts: Sequence[str], prompts: Sequence[str] | None
    ) -> ComparedRun:
        entry = self.add(source, partial(scorer.findings, texts, prompts))
        if style_name(style_of(texts, scorer.style.language)) != style_name(scorer.style):
            self.remarks.append(
                f"The texts of {source.name} were put into the style that all are scored in: "
                f"{scorer.style.describe()}."
            )
        references = scorer.references or ()
        pairs = zip(texts, references, strict=False)
        if references and all(wording(text) in map(wording, own) for text, own in pairs):
            entry.file = ""  # So it is the row of the human texts.
            if any(map(needs_references, self.metrics)):
                self.remarks.append(
                    f"The texts of {source.name} are the references, so ignore its "
                    f"{listed(map(metric_name, filter(needs_references, self.metrics)))}."
                )
        return entry

    def add_golden(self, scorer: StoryScorer, prompts: Sequence[str] | None) -> None:
        """Each story's first reference, on the metrics that do not compare it with itself."""
        metrics = [name for name in self.metrics if not needs_references(name)]
        is_there = any(entry.name == GOLDEN or not entry.file for entry in self.entries)
        if scorer.references and metrics and not is_there:
            texts = [own[0] if own else "" for own in scorer.references]
            findings = self.score(GOLDEN, partial(scorer.findings, texts, prompts), metrics)
            self.golden = ComparedRun(GOLDEN, findings, teacher=self.teacher)


def score_files(
    sources: Sequence[NamedTexts],
    opened: OpenedTexts,
    options: ScoreOptions,
    metrics: Sequence[str],
    golden: bool,
) -> ScoredFiles:
    """Where there are no runs, the files are lined up with each other and with their references."""
    opened.tell_guess()
    if opened.kind is OutputKind.TRANSLATIONS:
        return _of_translations(sources, opened, metrics)
    with waiting("Checking the judges"):
        check_judges(check_metrics(metrics) or judged_aspects(options.judges), options.judges)
    output = opened.inputs.read_stories(opened.files, options.allow_other_prompts)
    names, language = story_settings(output, metrics, options.judges, opened.language)
    style = shared_style([system.texts for system in output.systems], output.references, language)
    teacher = (options.teacher or default_teacher(language)) if any(map(needs_teacher, names)) else ""
    scorer = StoryScorer(style, output.references, teacher, options.judges)
    test_set = digest_of_texts(output.references or output.prompts or [len(output.texts)])
    scored = ScoredFiles(names, _settings(len(output.texts)), test_set, teacher)
    for source, system in zip(sources, output.systems, strict=True):
        scored.add_stories(source, scorer, system.texts, system.prompts)
    if golden:
        scored.add_golden(scorer, output.reference_prompts)
    if output.other_prompts:
        scored.remarks.append(other_prompts_remark(output.other_prompts, "in every file"))
    return scored


def other_prompts_remark(count: int, where: str, what: str = "prompt") -> str:
    return f"{count} {what}(s) are not worded alike {where}. Their texts are paired by position."


def _settings(records: int) -> dict[str, Any]:
    return {"corpus": "", "split": "", "records": records}


def system_files(sources: Sequence[NamedTexts], opened: OpenedTexts) -> list[SystemFile]:
    """Of a file with several systems' translations, each is picked by its own name."""
    pairs = zip(sources, opened.files, strict=True)
    return [SystemFile(file, source.name, may_be_alone=True) for source, file in pairs]


def _of_translations(
    sources: Sequence[NamedTexts], opened: OpenedTexts, metrics: Sequence[str]
) -> ScoredFiles:
    inputs = opened.inputs
    files = TranslationFiles.read(
        system_files(sources, opened),
        inputs.translation_references(),
        inputs.prompt_file(),
        metrics,
        opened.document_ids,
        opened.language,
    )
    records = [{"target": own[0]} for own in files.scored.references]
    for record, source_sentences in zip(records, files.sources or (), strict=False):
        record["source"] = source_sentences

    def findings_of(documents: list[list[str]], _: Sequence[str]) -> Findings:
        return translation_findings(records, documents, files.score(documents))

    scored = ScoredFiles(files.metrics, _settings(len(records)), digest_of_texts(files.scored.references))
    for source, documents in zip(sources, files.scored.systems, strict=True):
        scored.add(source, partial(findings_of, documents))
    files.warn(has_intervals=len(records) > 1)
    scored.remarks.append(f"The records are {files.unit}.")
    return scored


def translation_findings(
    records: Sequence[dict[str, Any]], documents: Sequence[Sequence[str]], scores: Scores
) -> Findings:
    samples = [record | {"translation": own} for record, own in zip(records, documents, strict=True)]
    findings = Findings(0, {}, samples=samples)
    findings.add(scores)
    return findings
