"""The `evaluate` command."""

from typing import Annotated

import typer

from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, print_scores
from longloom.progress import waiting
from longloom.trainer.allocator import keep_freed_memory

_DEFAULTS = "test", 32, "auto", "auto"  # Of --split, --batch, --device and --precision.


def evaluate(
    model: Annotated[str | None, typer.Argument(help=options.MODEL_HELP)] = None,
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
    leave_out_trained: Annotated[
        bool,
        typer.Option("--leave-out-trained", help="Score only the records that the model was not trained on."),
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Let a model write or translate a corpus's records, and score it."""
    judges = {"relatedness": relatedness, "order": order}
    given = {
        **judges,
        "teacher": teacher,
        "seed": seed,
        "top_p": top_p,
        "temperature": temperature,
        "max_tokens": max_tokens,
        "end_penalty": end_penalty,
        "max_iterations": max_iterations,
    }
    if follow:
        others = (model, corpus, limit, metrics, out, *given.values())
        is_changed = (split, batch, device, precision) != _DEFAULTS or leave_out_trained or overwrite
        if is_changed or any(other is not None for other in others):
            raise InputError(
                "--follow takes its settings from the run's recipe. Give only --actors, --gpus and --cluster."
            )
        _follow(follow, actors, gpus, cluster, as_json)
        return
    if not model or not corpus:
        raise InputError("Give a MODEL and a CORPUS, or --follow RUN.")

    with waiting("Opening the model"):
        from longloom.data_shards.corpus import Corpus
        from longloom.eval.evaluators.kinds import make_request
        from longloom.launch.evaluation import stored_model
        from longloom.storage.locations import absolute
        from longloom.storage.outputs import check_output
        from longloom.trainer.record.card import Card, locate_model

        folder = absolute(locate_model(model))
        card = Card.read(folder)
        request = make_request(
            card,
            model=folder,
            step=card.step,
            corpus=Corpus(absolute(corpus)),
            split=split,
            limit=limit,
            metrics=metrics or [*card.metrics, *(aspect for aspect, judge in judges.items() if judge)],
            batch=batch,
            device=device,
            precision=precision,
            leave_out="always" if leave_out_trained else "never",
        ).changed(given)
    inputs = [model, corpus, teacher, *judges.values()]
    output = None if out is None else check_output(out, "evaluate", inputs=inputs, overwrite=overwrite)
    if out and not request.writes:
        raise InputError(f"--out {out} would stay empty. Add a metric that samples, such as d-4.")
    keep_freed_memory()
    findings = stored_model.evaluate(request, 1 if actors is None else actors, cluster, gpus or 0)
    if output:
        findings.write_samples(output.path)
        output.record()
    if as_json:
        print_json(findings.figures())
    else:
        print_scores(
            findings.metrics, findings.signatures, findings.counts, findings.intervals, findings.missing
        )


def _follow(run: str, actors: int | None, gpus: float | None, cluster: str | None, as_json: bool) -> None:
    from longloom.launch.evaluation import sidecar

    best = sidecar.follow(run, actors, gpus, cluster)
    if as_json:
        print_json({key: value for key, value in best.items() if key != "statistics"})
    else:
        print_scores(
            best["metrics"], best["signatures"], best["counts"], best["intervals"], best.get("missing")
        )
