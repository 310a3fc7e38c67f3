"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer

from longloom.data_shards.errors import InputError
from longloom.launch.commands import options
from longloom.launch.output import JsonFlag, print_json, print_scores


def evaluate(
    model: options.Model,
    corpus: Annotated[Path, typer.Argument(help="A corpus made by `longloom prepare`.")],
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N records.")] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="Any of score's; ppl, similarity-r, order-auc (stories); iterations (translations). "
            "Default: the recipe's.",
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the texts as JSON Lines.")] = None,
    teacher: Annotated[
        str | None, typer.Option(help="Default: the one that the model was trained with.")
    ] = None,
    actors: Annotated[int, typer.Option(min=0, help="Ray actors. 0 works in this process.")] = 1,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster to join.")] = None,
    seed: options.Seed = None,
    top_p: options.TopP = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    end_penalty: options.EndPenalty = None,
    max_iterations: options.MaxIterations = None,
    batch: options.Batch = 32,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Let a model write or translate a corpus's records, and score it."""
    from longloom.data_shards.corpus import Corpus
    from longloom.eval.kinds import make_request
    from longloom.launch import evaluating
    from longloom.trainer.models.card import Card, find_model

    folder = find_model(model).resolve()
    card = Card.read(folder)
    given = {
        "teacher": teacher,
        "seed": seed,
        "top_p": top_p,
        "temperature": temperature,
        "max_tokens": max_tokens,
        "end_penalty": end_penalty,
        "max_iterations": max_iterations,
    }
    request = make_request(
        card,
        model=folder,
        step=card.step,
        corpus=Corpus(corpus.resolve()),
        split=split,
        limit=limit,
        metrics=metrics or card.metrics,
        batch=batch,
        device=device,
        precision=precision,
    ).changed(given)
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"--out {out} cannot be written. Give a file name in a folder that exists.")
    if out and not request.writes:
        raise InputError(f"--out {out} would stay empty. Add a metric that samples, such as d-4.")
    findings = evaluating.evaluate(request, actors, cluster)
    if out:
        findings.write_samples(out)
    if as_json:
        print_json(findings.figures())
    else:
        print_scores(findings.metrics, findings.signatures, findings.counts, findings.intervals)
