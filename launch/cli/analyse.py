"""The `analyse` command."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.progress import notices, progress, waiting
from longloom.storage.formats import is_stream, replacing
from longloom.storage.outputs import check_output

_PICTURES = (".png", ".svg", ".pdf")


def analyse(
    model: options.Model,
    corpus: Annotated[
        str | None, typer.Argument(help="A corpus of stories, whose split is analysed.")
    ] = None,
    text: Annotated[
        str | None,
        typer.Option(help="One story, in ordinary prose. With CORPUS, its z-scores are against that."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--input", metavar="FILE", help="The same, from a file.")
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(help="The story's prompt. Default: its first sentence.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save the heat maps as PNG, SVG or PDF.")
    ] = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    limit: options.Limit = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of --input. Default: detected.")
    ] = None,
    device: options.Device = "auto",
    precision: options.StoryPrecision = "auto",
    overwrite: options.Overwrite = False,
    as_json: JsonFlag = False,
    teacher: Annotated[
        str | None, typer.Option(metavar="NAME", help="A sentence-transformers model. Default: the corpus's.")
    ] = None,
) -> None:
    """Show how alike a model finds sentences, and whether its states know their order."""
    given = _given_story(text, file, prompt, encoding)
    if given is None and (not corpus or out or prompt is not None):
        raise InputError("Give a CORPUS, or one story by --text or --input. --out and --prompt need a story.")
    inputs = [model, corpus, file]
    output = None if out is None else check_output(out, "analyse", inputs=inputs, overwrite=overwrite)
    suffix = Path(out or "").suffix.lower()
    if output and suffix not in _PICTURES:
        if not is_stream(output.path):
            raise InputError(f"--out {out} is no picture's name. End it in {', '.join(_PICTURES)}.")
        suffix = ".svg"
    with waiting("Loading the libraries"):
        from longloom.data_shards.corpus.in_use import reading
        from longloom.eval.representations import analysing, heat_maps, tables
        from longloom.launch.compare.reports import print_section
        from longloom.launch.evaluation.analysed import count_trained_on, open_corpus, open_model
        from longloom.launch.tracking.run_record import keep
        from longloom.storage.locations import absolute

    teller, record = open_model(model, device, precision)
    story = None if given is None else _parts(given, prompt, teller.layout.language)
    figures, sections, population = dict[str, object](), [], None
    if corpus:
        with reading(absolute(corpus)):
            opened = open_corpus(corpus, split, teller)
            figures |= count_trained_on(model, opened, split, limit)
            with progress("Analysing", min(opened.splits[split], limit or opened.splits[split])) as update:
                population = analysing.analyse_split(
                    teller, opened, split, limit, teacher or opened.teacher, update
                )
        keep(whole := population[0], record, model)
        figures |= whole.content
        sections.append(tables.split_section(model, whole))
    if story:
        with waiting("Drawing the heat maps"):
            one = analysing.analyse_text(teller, *story, population)
            with replacing(output.path) if output else nullcontext() as scratch:
                picture = heat_maps.draw(one.content, scratch, suffix[1:])
            if output:
                output.record()
            keep(replace(one, picture=picture), record, model)
        figures["text"] = one.content
        sections.append(tables.text_section(one.content))
    if as_json:
        print_json(figures)
        return
    for section in sections:
        print_section(section)
    if story:
        notices.print(f"The heat maps are in {out}." if out else "--out FILE.png draws the heat maps.")
        if record:
            notices.print(f"They are kept with the text in {record.run.analyses}, for MLflow and `compare`.")


def _given_story(text: str | None, file: Path | None, prompt: str | None, encoding: str | None) -> str | None:
    from longloom.data_shards.sources.files import File
    from longloom.data_shards.sources.reading import Reading

    if text is not None and file:
        raise InputError("--text and --input both give the story. Drop one.")
    if (given := File(file, Reading(encoding=encoding)).whole() if file else text) is None:
        return None
    try:
        f"{given}{prompt}".encode()
    except UnicodeEncodeError:
        raise InputError("The story is not valid text. Give it in UTF-8.") from None
    return given


def _parts(story: str, prompt: str | None, language: str) -> tuple[str, list[str]]:
    from longloom.data_shards.text.sentences import split_sentences

    sentences = split_sentences(story, language)
    if prompt is None and sentences:
        prompt = sentences.pop(0)
    if len(sentences) < 2:
        raise InputError(f"The story has {len(sentences)} sentence(s) after its prompt. Give two or more.")
    return " ".join((prompt or "").split()), sentences
