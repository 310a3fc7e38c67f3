"""The `analyse` command."""

from pathlib import Path
from typing import Annotated

import typer

from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.progress import notices, waiting
from longloom.storage.outputs import check_output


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
    plugins: options.Plugins = None,
    as_json: JsonFlag = False,
    teacher: Annotated[
        str | None, typer.Option(metavar="NAME", help="A sentence-transformers model. Default: the corpus's.")
    ] = None,
) -> None:
    """Show how alike a model finds sentences, and whether its states know their order."""
    with waiting("Loading the libraries"):
        from longloom.launch.cli.tables import print_section
        from longloom.launch.evaluation.sentence_states import analyse_model, format_of_picture, read_story

    story = read_story(text, file, prompt, encoding)
    if story is None and (not corpus or out or prompt is not None):
        raise InputError("Give a CORPUS, or one story by --text or --input. --out and --prompt need a story.")
    picture = (
        None
        if out is None
        else check_output(out, "analyse", inputs=[model, corpus, file], overwrite=overwrite)
    )
    report = analyse_model(
        model,
        corpus,
        story,
        prompt=prompt,
        picture=picture,
        picture_format=format_of_picture(out, picture) if out and picture else "svg",
        split=split,
        limit=limit,
        teacher=teacher,
        device=device,
        precision=precision,
        plugins=plugins or (),
    )
    if as_json:
        print_json(report.figures)
        return
    for section in report.sections:
        print_section(section)
    if story is not None:
        notices.print(f"The heat maps are in {out}." if out else "--out FILE.png draws the heat maps.")
        if report.kept_in:
            notices.print(f"They are kept with the text in {report.kept_in}, for MLflow and `compare`.")
