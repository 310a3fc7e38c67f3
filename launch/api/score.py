"""`longloom.score`."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from longloom.data_shards.sources.system_outputs.kind import OutputKind
from longloom.data_shards.sources.system_outputs.translations import SystemFile
from longloom.eval.metrics.judged import check_judges
from longloom.eval.metrics.names import GivenMetrics
from longloom.eval.scoring import check_metrics
from longloom.launch.api.result import Result
from longloom.launch.evaluation.score_options import (
    GivenTexts,
    PathName,
    ScoreOptions,
    Texts,
    asked_metrics,
    either_references,
    optional_path,
)
from longloom.launch.evaluation.system_scores import judged_aspects, score_stories, score_translation_files
from longloom.progress import showing, waiting
from longloom.trainer.recipe import Judges

NO_GAP = "A gap is n/a unless the metric measures two texts or more of each system."


@dataclass(repr=False)
class ScoreResult(Result):
    """What `score` found. Each dict is keyed by the metrics' names, apart from `counts`.

    Attributes:
        kind: "stories" or "translations".
        metrics: The scores. One that had nothing to measure is None.
        signatures: How each was computed. Scores compare only if their signatures are the same.
        counts: The numbers of texts, of empty ones, and the like.
        intervals: The two ends of each 95% interval.
        missing: Why a score is None.
        resampled: For translations, the unit of the intervals: "documents" or "sentences".
        gaps: With a baseline, each score's `difference` from it, with `low`, `high` and `p`.
        baseline: The baseline's name.
    """

    kind: str
    metrics: dict[str, float | None]
    signatures: dict[str, str]
    counts: dict[str, int]
    intervals: dict[str, list[float]]
    missing: dict[str, str]
    resampled: str | None = None
    gaps: dict[str, dict[str, float] | None] | None = None
    baseline: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None and key != "baseline"}

    def table(self) -> list[Sequence[object]]:
        header = ["metric", "value", "95% from", "to"]
        if self.gaps is not None:
            header += ["difference", "p"]
        rows: list[Sequence[object]] = [header]
        for name, value in self.metrics.items():
            row = [name, value, *self.intervals.get(name, (None, None))]
            if self.gaps is not None:
                gap = self.gaps.get(name) or {}
                row += [gap.get("difference"), gap.get("p")]
            rows.append(row)
        return rows

    def remarks(self) -> list[str]:
        remarks = [f"{name} is n/a. {reason}" for name, reason in self.missing.items()]
        if self.gaps is not None:
            remarks.append(f"The differences are from {self.baseline}, by {self.paired_test}.")
            if None in self.gaps.values():
                remarks.append(NO_GAP)
        counts = [f"{name.replace('_', ' ')}: {count}" for name, count in self.counts.items()]
        return [*remarks, ", ".join(counts)]

    @property
    def paired_test(self) -> str:
        """The test behind `gaps`, in words."""
        return (
            f"a paired bootstrap of {self.resampled}" if self.resampled else "a paired test over the stories"
        )


def score(
    texts: Texts,
    references: Texts | None = None,
    *,
    prompts: Texts | None = None,
    metrics: GivenMetrics | None = None,
    baseline: Texts | None = None,
    kind: Literal["stories", "translations"] | None = None,
    language: str | None = None,
    teacher: PathName | None = None,
    relatedness: PathName | None = None,
    order: PathName | None = None,
    coherence: PathName | None = None,
    ref: Texts | None = None,
    source: Texts | None = None,
    format: str = "auto",
    ref_format: str = "auto",
    prompts_format: str = "auto",
    baseline_format: str = "auto",
    columns: str | Mapping[str, str | int] | None = None,
    encoding: str | None = None,
    undo: bool = False,
    allow: str | Iterable[str] | None = None,
    allow_other_prompts: bool = False,
    system: str | None = None,
    baseline_system: str | None = None,
    marks: str | None = None,
    document_ids: PathName | None = None,
    progress: bool = True,
) -> ScoreResult:
    """Score any system's stories or translations, as `longloom score` does.

    Values meet the same checks as files. Messages write an option as the command does: `--allow pieces` is
    `allow="pieces"` here.

    Args:
        texts: What the system wrote, without the prompts. A list of strings; a list of documents, each a list
            of sentences; records, such as dicts with the keys `text`, `prompt` and `reference`, a
            `datasets.Dataset` or a DataFrame; or the path of any file that `prepare` reads. A string by
            itself is always a path.
        references: The human texts, in the same order and in any of those forms. For several references of
            each text, give a list for each text, or a list of files.
        prompts: The prompt of each story, for sr-N, the judges and your own metrics. For translations, the
            sources, for term-consistency and your own metrics.
        metrics: A list of names such as "lr-2", import paths such as "my.module:name", functions of a
            `Sample`, and `Metric` classes or objects. For stories the default is lr-2, lr-5, d-4, with
            references b-1 and b-2, and those of the judges given. For translations it is bleu, doc-bleu,
            chrf, length-ratio and repeated-ngrams.
        baseline: Another system's texts, for a paired test of each metric.
        kind: What the texts are. By default the metrics and the files tell. Failing that, strings are
            stories, and documents are translations.
        language: The texts' language, such as "de", which chooses their tokens. By default it is detected.
        teacher: The sentence-transformers model of sr-N. The default suits the language.
        relatedness: The trained judge of the metric relatedness: its run folder or model folder.
        order: The trained judge of the metric order.
        coherence: The trained judge of the metric coherence.
        ref: The command's name for `references`.
        source: The sentences that were translated: another name for `prompts`.
        format: The layout of the file of `texts`, such as "lines" or "jsonl". By default it is detected.
        ref_format: The layout of the files of references.
        prompts_format: The layout of the file of prompts.
        baseline_format: The layout of the baseline's file.
        columns: The column or key of each part, by name or by number from 1, such as
            `{"text": "output", "reference": "gold"}`. The other parts are prompt and document.
        encoding: The encoding of the files that are not in Unicode. By default it is detected.
        undo: Join subword pieces, and decode escapes such as `&apos;`.
        allow: The checks that do not stop the work, such as "pieces", "mojibake" or "misalignment".
        allow_other_prompts: Pair stories by position, however much the prompts in their files differ.
        system: The system to score, if the file of translations holds several.
        baseline_system: The baseline's system, in `baseline` or else in the file of `texts`.
        marks: What marks documents in plain text: "auto", "empty", "d" or "none".
        document_ids: A file with the document id of each line of plain text.
        progress: Whether to show progress and notices.

    Returns:
        The scores, with their intervals and signatures.

    Raises:
        InputError: The texts, an option or a metric of yours is at fault.
    """
    judges = Judges(*map(optional_path, (relatedness, order, coherence)))
    options = ScoreOptions(
        references=either_references(references, ref),
        prompts=prompts,
        source=source,
        kind=kind,
        language=language,
        teacher=optional_path(teacher),
        judges=judges,
        ref_format=ref_format,
        prompts_format=prompts_format,
        columns=columns,
        encoding=encoding,
        undo=undo,
        allow=allow,
        allow_other_prompts=allow_other_prompts,
        marks=marks,
        document_ids=document_ids,
    )
    names = asked_metrics(metrics)
    given = [GivenTexts(texts, "texts", format)]
    if baseline is not None:
        given.append(GivenTexts(baseline, "baseline", baseline_format, "--baseline-format"))
    picked = {"--system": system, "--baseline-system": baseline_system}
    known = {option: OutputKind.TRANSLATIONS for option, name in picked.items() if name}

    with showing(progress), tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        opened = options.open(given, names, Path(scratch), known)
        files, inputs = opened.files, opened.inputs
        resampled = None
        if opened.kind is OutputKind.TRANSLATIONS:
            systems = [SystemFile(files[0], system)]
            if baseline is not None or baseline_system:
                systems.append(SystemFile(files[-1], baseline_system, "--baseline-system"))
            scores, gaps, resampled = score_translation_files(
                systems,
                inputs.translation_references(),
                inputs.prompt_file(),
                names,
                opened.document_ids,
                opened.language,
            )
        else:
            with waiting("Checking the judges"):
                check_judges(check_metrics(names) or judged_aspects(judges), judges)
            output = inputs.read_stories(files, allow_other_prompts)
            scores, gaps = score_stories(output, names, options.teacher, judges, opened.language)
        opened.tell_guess()

    result = ScoreResult(opened.kind.value, **asdict(scores), resampled=resampled)
    if baseline is not None or baseline_system:
        result.gaps = {name: asdict(gap) if gap else None for name, gap in gaps.items()}
        result.baseline = baseline_system or str(files[-1])
    return result
