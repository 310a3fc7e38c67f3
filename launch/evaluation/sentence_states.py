"""The work of `analyse`: a model's sentence states on a split, on one story, or on both."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus.in_use import reading
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.text.sentences import split_sentences
from longloom.errors import InputError
from longloom.eval.representations import heat_maps, tables
from longloom.eval.representations.split_and_text import analyse_split, analyse_text
from longloom.eval.sections import Section
from longloom.launch.evaluation.opening import count_trained_on, open_corpus, open_model
from longloom.launch.tracking.run_record import keep
from longloom.plugins import Allowed
from longloom.progress import progress, waiting
from longloom.storage.formats import is_stream, replacing
from longloom.storage.locations import Location, absolute
from longloom.storage.outputs import Output

_PICTURES = (".png", ".svg", ".pdf")


@dataclass
class StateReport:
    figures: dict[str, Any] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    kept_in: Location | None = None
    """The folder in the model's run that holds the analyses, if it has a run."""


def analyse_model(
    model: str,
    corpus: str | None,
    story: str | None,
    *,
    prompt: str | None,
    picture: Output | None,
    picture_format: str,
    split: str,
    limit: int | None,
    teacher: str | None,
    device: str,
    precision: str,
    plugins: Allowed = (),
) -> StateReport:
    """With a corpus, the story's z-scores are against its split. `picture` gets the story's heat maps."""
    teller, record = open_model(model, device, precision, plugins)
    parts = None if story is None else _parts(story, prompt, teller.layout.language)
    report = StateReport(kept_in=record.run.analyses if record else None)
    population = None
    if corpus:
        with reading(absolute(corpus)):
            opened = open_corpus(corpus, split, teller)
            report.figures |= count_trained_on(model, opened, split, limit)
            size = opened.splits[split]
            with progress("Analysing", min(size, limit or size)) as update:
                population = analyse_split(teller, opened, split, limit, teacher or opened.teacher, update)
        of_split = population[0]
        keep(of_split, record, model)
        report.figures |= of_split.content
        report.sections.append(tables.split_section(model, of_split))
    if parts:
        with waiting("Drawing the heat maps"):
            of_text = analyse_text(teller, *parts, population)
            with replacing(picture.path) if picture else nullcontext() as scratch:
                svg = heat_maps.draw(of_text.content, scratch, picture_format)
            if picture:
                picture.record()
            keep(replace(of_text, picture=svg), record, model)
        report.figures["text"] = of_text.content
        report.sections.append(tables.text_section(of_text.content))
    return report


def format_of_picture(name: str, output: Output) -> str:
    """By the name that the user gave. A pipe takes SVG."""
    suffix = Path(name).suffix.lower()
    if suffix in _PICTURES:
        return suffix[1:]
    if not is_stream(output.path):
        raise InputError(f"--out {name} is no picture's name. End it in {', '.join(_PICTURES)}.")
    return "svg"


def read_story(text: str | None, file: Path | None, prompt: str | None, encoding: str | None) -> str | None:
    if text is not None and file:
        raise InputError("--text and --input both give the story. Drop one.")
    given = File(file, Reading(encoding=encoding)).whole() if file else text
    if given is None:
        return None
    try:
        f"{given}{prompt}".encode()
    except UnicodeEncodeError:
        raise InputError("The story is not valid text. Give it in UTF-8.") from None
    return given


def _parts(story: str, prompt: str | None, language: str) -> tuple[str, list[str]]:
    sentences = split_sentences(story, language)
    if prompt is None and sentences:
        prompt = sentences.pop(0)
    if len(sentences) < 2:
        raise InputError(f"The story has {len(sentences)} sentence(s) after its prompt. Give two or more.")
    return " ".join((prompt or "").split()), sentences
