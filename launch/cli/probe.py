"""The `probe` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.progress import notices, waiting


def probe(
    model: options.Model,
    corpus: Annotated[str, typer.Argument(help="A corpus of stories, made by `longloom prepare`.")],
    split: Annotated[str | None, typer.Option(help="train, val or test. Default: test.")] = None,
    limit: options.Limit = None,
    aspects: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Of repetition, relatedness, negation, cause and time. Default: all."
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Another model, for paired tests.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option("--set", metavar="FILE", help="A saved set, or where to save one. Default: in CORPUS."),
    ] = None,
    grammar: Annotated[
        str | None,
        typer.Option(
            "--filter",
            metavar="MODEL",
            help="A CoLA classifier, or a run of judge/grammar. Default: google-t5/t5-base.",
        ),
    ] = None,
    no_filter: Annotated[bool, typer.Option("--no-filter", help="Keep ungrammatical examples too.")] = False,
    paraphraser: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODEL[::PREFIX]",
            help="Give it twice for translation there and back. Default: google/flan-t5-base::Paraphrase:",
        ),
    ] = None,
    words: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Your own word lists.")] = None,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of word mover's similarity. Default: the corpus's teacher."),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Chooses the edits. Default: 0.")] = None,
    batch: options.Batch = 32,
    device: options.Device = "auto",
    precision: options.StoryPrecision = "auto",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Build the set anew, in the place of the file of --set.")
    ] = False,
    plugins: options.Plugins = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure a story model's perplexity on coherent and perturbed stories."""
    if grammar and no_filter:
        raise InputError("--filter and --no-filter contradict each other. Give one.")
    with waiting("Loading the libraries"):
        from longloom.eval.probes.tables import summary_section
        from longloom.launch.cli.tables import print_section
        from longloom.launch.evaluation.probe_model import probe_model

    chosen: dict[str, Any] = {
        "split": split,
        "limit": limit,
        "aspects": None if aspects is None else [name.strip().lower() for name in aspects.split(",")],
        "filter": grammar,
        "paraphraser": paraphraser,
        "words": words,
        "encoder": encoder,
        "seed": seed,
    }
    chosen = {key: value for key, value in chosen.items() if value is not None}
    if no_filter:
        chosen["filter"] = None
    found = probe_model(
        model,
        corpus,
        chosen,
        baseline=baseline,
        set_file=file,
        overwrite=overwrite,
        batch=batch,
        device=device,
        precision=precision,
        plugins=plugins or (),
    )
    if as_json:
        print_json(found.to_json())
        return
    print_section(summary_section(found.analysis))
    if found.contrast:
        print_section(found.contrast)
    notices.print(f"The examples are in {found.set_file}.")
