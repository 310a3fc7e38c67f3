"""The `score` command: metrics for any system's stories or translations."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Annotated

import typer

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.folders import one_file
from longloom.data_shards.sources.parallel.tables import FORMATS as PARALLEL_FORMATS
from longloom.data_shards.sources.reading import Chosen, Reading, check_choice, parse_columns
from longloom.data_shards.sources.stories.plain_text import SEPARATOR
from longloom.data_shards.sources.stories.reader import FORMATS as STORY_FORMATS
from longloom.data_shards.sources.system_outputs.kind import Clue, OutputKind, kind_by_content, kind_by_format
from longloom.data_shards.sources.system_outputs.stories import read_system_output
from longloom.data_shards.sources.system_outputs.translations import SystemFile
from longloom.data_shards.text.languages import parse_language
from longloom.errors import InputError
from longloom.eval.metrics import table
from longloom.eval.metrics.judged import check_judges
from longloom.eval.metrics.names import is_among, metric_names, nearest_name
from longloom.eval.metrics.repeated_ngrams import OF_REFERENCES
from longloom.eval.scoring import check_metrics
from longloom.eval.statistics.bootstrap import Gap
from longloom.eval.translation_scoring import (
    DECODER_METRICS,
    TRANSLATION_METRICS,
    check_translation_metrics,
)
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, print_scores, print_table, results
from longloom.launch.cli.story_scores import judged_aspects, score_stories
from longloom.launch.cli.translation_scores import score_translation_files
from longloom.progress import waiting
from longloom.trainer.recipe import Judges

log = logging.getLogger(__name__)


_FORMATS = tuple(dict.fromkeys(("auto", *PARALLEL_FORMATS, *STORY_FORMATS)))
# What --columns may name. The first three all stand for the text that is scored.
_PARTS = ("text", "story", "translation", "reference", "target", "prompt", "document")


def score(
    file: Annotated[
        str,
        typer.Argument(
            help="The output: a text a line, or any file that prepare reads; - is standard input."
        ),
    ],
    ref: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A reference for each text, in order. Repeat it for several."),
    ] = None,
    prompts: Annotated[
        str | None, typer.Option(metavar="FILE", help="The prompt of each text, for sr-N and the judges.")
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
        str | None, typer.Option(metavar="NAME", help="The model of sr-N. Default: one for the language.")
    ] = None,
    layout: Annotated[
        str, typer.Option("--format", help=f"The layout of FILE: {', '.join(_FORMATS)}.")
    ] = "auto",
    ref_format: Annotated[str, typer.Option(help="The layout of the references.")] = "auto",
    prompts_format: Annotated[str, typer.Option(help="The layout of the prompts.")] = "auto",
    columns: Annotated[
        str | None,
        typer.Option(metavar="text=NAME,reference=NAME", help="By name or number; also prompt and document."),
    ] = None,
    encoding: options.Encoding = None,
    undo: options.Undo = False,
    allow: options.Allow = None,
    allow_other_prompts: Annotated[
        bool,
        typer.Option("--allow-other-prompts", help="Pair entries by position however their prompts differ."),
    ] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Another system's output, for a paired test.")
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
        str | None, typer.Option(metavar="FILE", help="The document id of each line of plain text.")
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="The texts' language, for their tokens. Default: detected."),
    ] = None,
    as_json: JsonFlag = False,
    relatedness: options.Relatedness = None,
    order: options.Order = None,
    kind: Annotated[
        OutputKind | None, typer.Option(help="What the files hold. Default: settled from the files.")
    ] = None,
    baseline_format: Annotated[str, typer.Option(help="The layout of the baseline.")] = "auto",
) -> None:
    """Score any system's stories or translations."""
    names = metric_names(metrics or [])
    if metrics and not names:
        raise InputError("--metrics names no metric. Give some, such as b-1,d-4, or leave the option out.")
    for_stories = {
        "--kind stories": kind is OutputKind.STORIES,
        "--prompts": prompts,
        "--relatedness": relatedness,
        "--order": order,
        "--allow-other-prompts": allow_other_prompts,
        **{
            f"the format '{name}'": name in (layout, ref_format, baseline_format)
            for name in _FORMATS
            if name not in ("auto", *PARALLEL_FORMATS)
        },
    }
    for_translations = {
        "--kind translations": kind is OutputKind.TRANSLATIONS,
        "--system": system,
        "--baseline-system": baseline_system,
        "--marks": marks,
        "--document-ids": document_ids,
        "the format 'tsv'": "tsv" in (layout, ref_format, baseline_format),
    }
    asked = _asked_kind(names, for_stories, for_translations)
    language = None if language is None else parse_language(language)
    reading = Reading(
        None, encoding, marks=marks or "auto", languages=("", language or ""), undo=undo, allow=allow or ()
    )
    chosen = parse_columns(columns, _PARTS, in_order=("text", "reference"))
    text = chosen.get("text") or chosen.get("story") or chosen.get("translation", ())
    reference = chosen.get("reference") or chosen.get("target", ())
    # A part that has a file of its own is looked for there.
    own = {"story": text, "translation": text, "document": chosen.get("document", ())}
    own |= {} if ref else {"reference": reference, "target": reference}
    own |= {} if prompts else {"prompt": chosen.get("prompt", ())}
    systems = [SystemFile(_file(file, reading, layout, "--format", own), system)]
    if baseline or baseline_system:
        other = (
            _file(baseline, reading, baseline_format, "--baseline-format", own)
            if baseline
            else systems[0].file
        )
        systems.append(SystemFile(other, baseline_system, "--baseline-system"))
    references = [
        _file(name, reading, ref_format, "--ref-format", {"story": reference, "target": reference})
        for name in ref or []
    ]
    outputs = [each.file for each in systems]
    settled = _settle_kind(asked, outputs, references)

    details = {}
    if settled.kind is OutputKind.TRANSLATIONS:
        ids = File(document_ids, reading) if document_ids else None
        scores, gaps, unit = score_translation_files(systems, references, names, ids, language)
        details["resampled"], test = unit, f"a paired bootstrap of {unit}"
    else:
        names, judges = check_metrics(names), Judges(relatedness, order)
        with waiting("Checking the judges"):
            check_judges(names or judged_aspects(judges), judges)
        of_prompts = {"prompt": chosen.get("prompt", ())}
        output = read_system_output(
            outputs[0],
            references,
            _file(prompts, reading, prompts_format, "--prompts-format", of_prompts) if prompts else None,
            baseline=outputs[1] if baseline else None,
            allow_other_prompts=allow_other_prompts,
        )
        scores, gaps = score_stories(output, names, teacher, judges, language)
        test = "a paired test over the stories"
    if not asked:
        log.info(f"Scored as {settled.kind}, because {settled.reason}. If that is wrong, pass --kind.")

    compared = {name: gaps.get(name) for name in scores.metrics if name != OF_REFERENCES.name}
    if as_json:
        result = {"kind": settled.kind.value, **asdict(scores), **details}
        if len(systems) > 1:
            result["gaps"] = {name: gap and asdict(gap) for name, gap in compared.items()}
        print_json(result)
        return
    print_scores(scores.metrics, scores.signatures, scores.counts, scores.intervals, scores.missing)
    if len(systems) > 1:
        results.print(f"\nGaps to {systems[1].system or systems[1].file}, by {test}:")
        _print_gaps(compared)


def _file(name: str, reading: Reading, layout: str, option: str, columns: Chosen) -> File:
    check_choice(option, layout, _FORMATS)
    format, named = None if layout == "auto" else layout, {part: own for part, own in columns.items() if own}
    return one_file(name, replace(reading, format=format, format_option=option, columns=named))


def _asked_kind(
    names: Sequence[str], for_stories: Mapping[str, object], for_translations: Mapping[str, object]
) -> Clue | None:
    """The kind that the metrics and options are for. A mix of the two is refused."""
    stories = [
        *(name for name in names if is_among(name, table.STORY_METRICS)),
        *(name for name, given in for_stories.items() if given),
    ]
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
        return Clue(OutputKind.STORIES, f"{stories[0]} is for stories")
    if translations:
        return Clue(OutputKind.TRANSLATIONS, f"{translations[0]} is for translations")
    # A misspelt name is corrected among its own kind, but bleu-2 is the stories' b-2.
    if any(
        nearest_name(name, table.TRANSLATION_METRICS, TRANSLATION_METRICS) and not name[-1].isdigit()
        for name in names
    ):
        check_translation_metrics(names)
    check_metrics(names)
    return None


def _settle_kind(asked: Clue | None, systems: Sequence[File], references: Sequence[File]) -> Clue:
    """What was asked, unless a file's format rules it out. Otherwise the formats decide, or else the text."""
    settled = asked
    for file in (*systems, *references):
        kind = kind_by_format(file)
        if kind is None:
            continue
        held = "translations" if kind is OutputKind.TRANSLATIONS else f"prompt{SEPARATOR}story lines"
        found = Clue(kind, f"{file} holds {held}")
        settled = settled or found
        if settled.kind is not kind:
            raise InputError(
                f"{settled.reason}, and {found.reason}. Score files of one kind with its own metrics, or "
                f"pass `{file.reading.format_option} lines` if each line of {file} is plain text."
            )
    return settled or kind_by_content(systems, references)


def _print_gaps(gaps: Mapping[str, Gap | None]) -> None:
    rows = [
        (name, gap.difference, gap.low, gap.high, gap.p) if gap else (name, None, None, None, None)
        for name, gap in gaps.items()
    ]
    print_table(("metric", "difference", "95% from", "to", "p"), rows)
    if None in gaps.values():
        results.print("A gap is n/a unless the metric measures two texts or more of each system.")
