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
from longloom.data_shards.readers.scored_translations import TranslationFile, is_translation_file
from longloom.data_shards.readers.system_output import read_system_output
from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.eval.metrics.judged import check_judges
from longloom.eval.scoring import (
    PAPER_METRICS,
    check_metrics,
    is_story_metric,
    metric_names,
    needs_references,
    needs_teacher,
    score_texts,
)
from longloom.eval.translation_scoring import DECODER_METRICS, TRANSLATION_METRICS, nearest_translation_metric
from longloom.launch.commands import options
from longloom.launch.commands.translation_scores import Reading, report_translations
from longloom.launch.output import JsonFlag, print_json, print_scores
from longloom.launch.spinner import waiting
from longloom.trainer.recipe import ASPECTS, Judges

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
        Path | None, typer.Option(metavar="FILE", help="Another system's translations, for a paired test.")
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
) -> None:
    """Score any system's stories or translations."""
    names = metric_names(metrics or [])
    if metrics and not names:
        raise InputError("--metrics names no metric. Give some, such as b-1,d-4, or leave the option out.")
    for_stories = {
        "--prompts": prompts,
        "--relatedness": relatedness,
        "--order": order,
        "--allow-other-prompts": allow_other_prompts,
        "the format 'prompted'": Format.PROMPTED in (layout, ref_format),
    }
    for_translations = {
        "--baseline": baseline,
        "--system": system,
        "--baseline-system": baseline_system,
        "--marks": marks,
        "--document-ids": document_ids,
        "--language": language,
        "the format 'tsv'": Format.TSV in (layout, ref_format),
    }
    scored = TranslationFile(file, layout.named, system)
    references = [TranslationFile(path, ref_format.named) for path in ref or []]
    if _are_translations(names, [scored, *references], for_stories, for_translations, encoding):
        other = TranslationFile(
            baseline or file, None if baseline else layout.named, baseline_system, "--baseline-system"
        )
        systems = [scored, other] if baseline or baseline_system else [scored]
        reading = Reading(marks or "auto", document_ids, encoding, language)
        report_translations(systems, references, names, reading, as_json=as_json)
        return

    names, judges = check_metrics(names), Judges(relatedness, order)
    judged = [aspect for aspect in ASPECTS if getattr(judges, aspect)]
    with waiting("Checking the judges"):
        check_judges(names or judged, judges)
    output = read_system_output(
        Source(file, Layout(layout), "--format", encoding),
        [Source(path, Layout(ref_format), "--ref-format", encoding) for path in ref or []],
        Source(prompts, prompts_format, "--prompts-format", encoding) if prompts else None,
        allow_other_prompts=allow_other_prompts,
    )
    names = names or [*_default_metrics(with_references=output.references is not None), *judged]
    if output.references is None and (wanting := list(filter(needs_references, names))):
        raise InputError(f"{wanting[0]} needs references, and {file} holds none. Give them with --ref FILE.")
    if output.prompts is None and any(map(needs_teacher, names)):
        log.warning("SR-n is defined with the prompt included, and there are none. Give --prompts FILE.")
    if output.prompts is None and set(names) & set(ASPECTS):
        log.warning("A judge reads the prompt too, and there are none. Give --prompts FILE.")

    with waiting("Scoring"):
        scores = score_texts(
            output.texts,
            names,
            references=output.references,
            prompts=output.prompts,
            teacher=teacher,
            judges=judges,
        )
    if output.other_prompts:
        scores.counts["other_prompts"] = output.other_prompts
    if as_json:
        print_json(asdict(scores))
        return
    print_scores(scores.metrics, scores.signatures, scores.counts, scores.intervals, scores.missing)


def _are_translations(
    names: Sequence[str],
    files: Sequence[TranslationFile],
    for_stories: Mapping[str, object],
    for_translations: Mapping[str, object],
    encoding: str | None,
) -> bool:
    """Whether any metric, option or file is for translations. A mix of the two kinds is refused."""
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
    if translations:
        return True
    found = next((each for each in files if is_translation_file(each.path, each.format, encoding)), None)
    if stories and found:
        option = "--format" if found is files[0] else "--ref-format"
        raise InputError(
            f"{stories[0]} is for stories, and {found.path} holds translations. Choose from "
            f"{', '.join(TRANSLATION_METRICS)}, or pass `{option} lines` if each line is a story."
        )
    # A misspelt name is corrected among its own kind, but bleu-2 is the stories' b-2.
    misspelt = any(nearest_translation_metric(name) and not name[-1].isdigit() for name in names)
    return found is not None or (misspelt and not stories)


def _default_metrics(*, with_references: bool) -> list[str]:
    # SR-n would start a download that the user did not ask for.
    free = [name for name in PAPER_METRICS if not needs_teacher(name)]
    return [name for name in free if with_references or not needs_references(name)]
