"""The `score` command: metrics for any system's stories or translations."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.output_files import Layout, Source
from longloom.data_shards.readers.output_kind import Clue, Kind, kind_by_content, kind_by_format
from longloom.data_shards.readers.scored_translations import TranslationFile
from longloom.data_shards.readers.system_output import SEPARATOR, read_system_output
from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.eval.bootstrap import Gap
from longloom.eval.metrics.judged import check_judges
from longloom.eval.scoring import check_metrics, is_story_metric, metric_names
from longloom.eval.translation_scoring import (
    DECODER_METRICS,
    REFERENCE_REPEATS,
    TRANSLATION_METRICS,
    check_translation_metrics,
    nearest_translation_metric,
)
from longloom.launch.commands import options
from longloom.launch.commands.story_scores import judged_aspects, score_stories
from longloom.launch.commands.translation_scores import Reading, score_translation_files
from longloom.launch.output import JsonFlag, print_json, print_scores, print_table, results
from longloom.launch.spinner import waiting
from longloom.trainer.recipe import Judges

log = logging.getLogger(__name__)


class Format(StrEnum):
    AUTO = "auto"
    LINES = "lines"
    PROMPTED = "prompted"
    JSONL = "jsonl"
    SGML = "sgml"
    XML = "xml"
    TSV = "tsv"

    @property
    def named(self) -> str | None:
        return None if self is Format.AUTO else self.value


def score(
    file: Annotated[
        Path,
        typer.Argument(
            help="The output: a text a line, prompt|||story lines, JSON Lines, or WMT's SGML or XML."
        ),
    ],
    ref: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A reference for each text, in order. Repeat it for several."),
    ] = None,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The prompt of each text, for sr-N and the judges.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="For stories, any of b-N, lr-N, sr-N, d-N, relatedness and order; default: lr-2, lr-5, d-4, "
            "with references b-1 and b-2, and those of the judges given. "
            f"For translations, any of {', '.join(TRANSLATION_METRICS)}, or all.",
        ),
    ] = None,
    teacher: Annotated[
        str, typer.Option(metavar="NAME", help="The sentence-transformers model of sr-N.")
    ] = DEFAULT_TEACHER,
    layout: Annotated[Format, typer.Option("--format", help="The layout of FILE.")] = Format.AUTO,
    ref_format: Annotated[Format, typer.Option(help="The layout of the references.")] = Format.AUTO,
    prompts_format: Annotated[Layout, typer.Option(help="The layout of the prompts.")] = Layout.AUTO,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The files' encoding. Default: detected.")
    ] = None,
    allow_other_prompts: Annotated[
        bool,
        typer.Option("--allow-other-prompts", help="Pair entries by position however their prompts differ."),
    ] = False,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another system's output, for a paired test.")
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="NAME", help="The system to score, if FILE holds several.")
    ] = None,
    baseline_system: Annotated[
        str | None, typer.Option(metavar="NAME", help="The baseline's system, in --baseline or else in FILE.")
    ] = None,
    marks: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="What marks documents in plain text: auto, empty, d or none."),
    ] = None,
    document_ids: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The document id of each line of plain text.")
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="The translations' language, for BLEU. Default: the files' own."),
    ] = None,
    as_json: JsonFlag = False,
    relatedness: options.Relatedness = None,
    order: options.Order = None,
    kind: Annotated[
        Kind | None, typer.Option(help="What the files hold. Default: settled from the files.")
    ] = None,
    baseline_format: Annotated[Format, typer.Option(help="The layout of the baseline.")] = Format.AUTO,
) -> None:
    """Score any system's stories or translations."""
    names = metric_names(metrics or [])
    if metrics and not names:
        raise InputError("--metrics names no metric. Give some, such as b-1,d-4, or leave the option out.")
    for_stories = {
        "--kind stories": kind is Kind.STORIES,
        "--prompts": prompts,
        "--relatedness": relatedness,
        "--order": order,
        "--allow-other-prompts": allow_other_prompts,
        "the format 'prompted'": Format.PROMPTED in (layout, ref_format, baseline_format),
    }
    for_translations = {
        "--kind translations": kind is Kind.TRANSLATIONS,
        "--system": system,
        "--baseline-system": baseline_system,
        "--marks": marks,
        "--document-ids": document_ids,
        "--language": language,
        "the format 'tsv'": Format.TSV in (layout, ref_format, baseline_format),
    }
    systems = [TranslationFile(file, layout.named, system)]
    if baseline or baseline_system:
        other_layout = baseline_format if baseline else layout
        systems.append(
            TranslationFile(baseline or file, other_layout.named, baseline_system, "--baseline-system")
        )
    references = [TranslationFile(path, ref_format.named) for path in ref or []]
    asked = _asked_kind(names, for_stories, for_translations)
    settled = _settle_kind(asked, systems, references, encoding)

    details = {}
    if settled.kind is Kind.TRANSLATIONS:
        reading = Reading(marks or "auto", document_ids, encoding, language)
        scores, gaps, unit = score_translation_files(systems, references, names, reading)
        details["resampled"], test = unit, f"a paired bootstrap of {unit}"
    else:
        names, judges = check_metrics(names), Judges(relatedness, order)
        with waiting("Checking the judges"):
            check_judges(names or judged_aspects(judges), judges)
        output = read_system_output(
            Source(file, Layout(layout), "--format", encoding),
            [Source(path, Layout(ref_format), "--ref-format", encoding) for path in ref or []],
            Source(prompts, prompts_format, "--prompts-format", encoding) if prompts else None,
            baseline=Source(baseline, Layout(baseline_format), "--baseline-format", encoding)
            if baseline
            else None,
            allow_other_prompts=allow_other_prompts,
        )
        scores, gaps = score_stories(output, names, teacher, judges)
        test = "a paired test over the stories"
    if not asked:
        log.info(f"Scored as {settled.kind}, because {settled.reason}. If that is wrong, pass --kind.")

    compared = {name: gaps.get(name) for name in scores.metrics if name != REFERENCE_REPEATS}
    if as_json:
        result = {"kind": settled.kind.value, **asdict(scores), **details}
        if len(systems) > 1:
            result["gaps"] = {name: gap and asdict(gap) for name, gap in compared.items()}
        print_json(result)
        return
    print_scores(scores.metrics, scores.signatures, scores.counts, scores.intervals, scores.missing)
    if len(systems) > 1:
        results.print(f"\nGaps to {systems[1].system or systems[1].path}, by {test}:")
        _print_gaps(compared)


def _asked_kind(
    names: Sequence[str], for_stories: Mapping[str, object], for_translations: Mapping[str, object]
) -> Clue | None:
    """The kind that the metrics and options are for. A mix of the two is refused."""
    stories = [*filter(is_story_metric, names), *(name for name, given in for_stories.items() if given)]
    translations = [
        *(name for name in names if name in (*TRANSLATION_METRICS, *DECODER_METRICS)),
        *(name for name, given in for_translations.items() if given),
    ]
    if stories and translations:
        raise InputError(
            f"{stories[0]} is for stories and {translations[0]} for translations, whose files are read "
            "differently. Score each kind in a call of its own."
        )
    if stories:
        return Clue(Kind.STORIES, f"{stories[0]} is for stories")
    if translations:
        return Clue(Kind.TRANSLATIONS, f"{translations[0]} is for translations")
    # A misspelt name is corrected among its own kind, but bleu-2 is the stories' b-2.
    if any(nearest_translation_metric(name) and not name[-1].isdigit() for name in names):
        check_translation_metrics(names)
    check_metrics(names)
    return None


def _settle_kind(
    asked: Clue | None,
    systems: Sequence[TranslationFile],
    references: Sequence[TranslationFile],
    encoding: str | None,
) -> Clue:
    """What was asked, unless a file's format rules it out. Otherwise the formats decide, or else the text."""
    settled = asked
    layout_options = ["--format", "--baseline-format"][: len(systems)] + ["--ref-format"] * len(references)
    for file, option in zip([*systems, *references], layout_options, strict=True):
        kind = kind_by_format(file, encoding)
        if kind is None:
            continue
        held = "translations" if kind is Kind.TRANSLATIONS else f"prompt{SEPARATOR}story lines"
        found = Clue(kind, f"{file.path} holds {held}")
        settled = settled or found
        if settled.kind is not kind:
            raise InputError(
                f"{settled.reason}, and {found.reason}. Score files of one kind with its own metrics, or "
                f"pass `{option} lines` if each line of {file.path} is plain text."
            )
    return settled or kind_by_content(systems, references, encoding)


def _print_gaps(gaps: Mapping[str, Gap | None]) -> None:
    rows = [
        (name, gap.difference, gap.low, gap.high, gap.p) if gap else (name, None, None, None, None)
        for name, gap in gaps.items()
    ]
    print_table(("metric", "difference", "95% from", "to", "p"), rows)
    if None in gaps.values():
        results.print("A gap is n/a unless the metric measures two texts or more of each system.")
