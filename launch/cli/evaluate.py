"""The `evaluate` command."""

from typing import Annotated

import typer

from longloom.launch.api import evaluate as api
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, print_scores, reserving_stdout
from longloom.trainer.allocator import keep_freed_memory


def evaluate(
    model: Annotated[str | None, typer.Argument(help=options.TRANSLATOR_HELP)] = None,
    corpus: Annotated[str | None, typer.Argument(help="A corpus made by `longloom prepare`.")] = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    limit: options.Limit = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="Any of score's; ppl, bpb, similarity-r, order-auc (stories); iterations (translations). "
            "Default: the recipe's, and those of the judges given.",
        ),
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Save the texts as JSON Lines.")] = None,
    teacher: Annotated[
        str | None, typer.Option(help="Default: the one that the model was trained with.")
    ] = None,
    actors: Annotated[
        int | None, typer.Option(min=0, help="Ray actors. 0 works in this process. Default: 1.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster to join, or none for this process.")
    ] = None,
    seed: options.Seed = None,
    top_p: options.TopP = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    end_penalty: options.EndPenalty = None,
    max_iterations: options.MaxIterations = None,
    languages: options.Languages = None,
    beam: options.Beam = None,
    length_penalty: options.LengthPenalty = None,
    context: options.Context = None,
    batch: options.Batch = 32,
    device: options.Device = "auto",
    precision: options.StoryPrecision = "auto",
    as_json: JsonFlag = False,
    gpus: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="Each actor's share of a GPU. Default: a GPU each, or equal shares if there are fewer.",
        ),
    ] = None,
    follow: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Evaluate a run's checkpoints as they come, as its recipe says."),
    ] = None,
    relatedness: options.Relatedness = None,
    order: options.Order = None,
    coherence: options.Coherence = None,
    leave_out_trained: Annotated[
        bool,
        typer.Option("--leave-out-trained", help="Score only the records that the model was not trained on."),
    ] = False,
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
    rules: options.Rules = None,
) -> None:
    """Let a model write or translate a corpus's records, and score it."""
    keep_freed_memory()
    with reserving_stdout(as_json):
        result = api.evaluate(
            model,
            corpus,
            split=split,
            limit=limit,
            metrics=metrics,
            out=out,
            overwrite=overwrite,
            leave_out_trained=leave_out_trained,
            teacher=teacher,
            relatedness=relatedness,
            order=order,
            coherence=coherence,
            seed=seed,
            top_p=top_p,
            temperature=temperature,
            max_tokens=max_tokens,
            rules=rules,
            end_penalty=end_penalty,
            max_iterations=max_iterations,
            languages=languages,
            beam=beam,
            length_penalty=length_penalty,
            context=context,
            batch=batch,
            device=device,
            precision=precision,
            cluster=cluster,
            actors=actors,
            gpus=gpus,
            follow=follow,
            plugins=plugins or (),
        )
    if as_json:
        print_json(result.to_json())
    else:
        print_scores(result.metrics, result.signatures, result.counts, result.intervals, result.missing)
