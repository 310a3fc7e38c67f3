"""The `probe` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.progress import notices, progress, waiting
from longloom.storage.locations import absolute
from longloom.storage.outputs import check_output

if TYPE_CHECKING:
    from longloom.eval.analyses import Analysis
    from longloom.eval.probes.probe_set import ProbeSet
    from longloom.launch.tracking.run_record import RunRecord
    from longloom.trainer.tasks.hint.storyteller import Storyteller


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
    as_json: JsonFlag = False,
) -> None:
    """Measure a story model's perplexity on coherent and perturbed stories."""
    if grammar and no_filter:
        raise InputError("--filter and --no-filter contradict each other. Give one.")
    output = None
    if file is not None and (overwrite or not absolute(file).is_file()):  # Else it is a set to read.
        inputs = [model, corpus, baseline, grammar, words, encoder]
        inputs += [name.partition("::")[0] for name in paraphraser or []]
        output = check_output(
            file, "probe", inputs=inputs, overwrite=overwrite, option="--set", makes_parents=True
        )
    with waiting("Loading the libraries"):
        from longloom.data_shards.corpus.in_use import reading
        from longloom.eval.probes.building import Design
        from longloom.eval.probes.tables import probes_section, summary_section
        from longloom.launch.compare.reports import print_section
        from longloom.launch.evaluation.analysed import count_trained_on, open_corpus, open_model
        from longloom.launch.evaluation.probe_sets import default_place, read_set, save_new_set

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
    models = {name: open_model(name, device, precision) for name in (model, baseline) if name}
    tellers = [teller for teller, _ in models.values()]
    with reading(absolute(corpus)):
        design = Design(open_corpus(corpus, split or "test", *tellers), **chosen)
        path = output.path if output else absolute(file) if file else default_place(design)
        saved = None
        if not output and path.exists():
            saved = read_set(design, path, [key.replace("limit", "records") for key in chosen])
        scope = saved.settings if saved else design.settings()
        seen = {
            name: count_trained_on(name, design.corpus, scope["split"], scope["records"]) for name in models
        }
        probes = saved or save_new_set(design, path, tellers[0].device)
    found = {name: _scored(name, teller, record, probes, batch) for name, (teller, record) in models.items()}
    contrast = probes_section({name: [own] for name, own in found.items()}, baseline) if baseline else None
    if as_json:
        figures = {key: value for key, value in found[model].content.items() if key != "rows"}
        print_json(
            figures
            | seen[model]
            | {"set": found[model].subject, "file": str(path), "baseline": contrast and contrast.figures}
        )
        return
    print_section(summary_section(found[model]))
    if contrast:
        print_section(contrast)
    notices.print(f"The examples are in {path}.")


def _scored(
    name: str, teller: "Storyteller", record: "RunRecord | None", probes: "ProbeSet", batch: int
) -> "Analysis":
    """A run that has met the set is not scored again."""
    from longloom.eval.analyses import read_analyses
    from longloom.eval.probes.scoring import label_of, score_set
    from longloom.launch.tracking.run_record import keep

    stored = read_analyses(record.run, teller.card.step) if record else []
    analysis = next((own for own in stored if own.label == label_of(teller, probes)), None)
    # Without reasons, it is from Longloom 0.1.0, which took an edit that was cut off for a tie.
    if not analysis or any("missing" not in own for own in analysis.content["aspects"].values()):
        with progress(f"Scoring {name}") as update:
            analysis = score_set(teller, probes, batch, update)
    keep(analysis, record, name)
    return analysis
