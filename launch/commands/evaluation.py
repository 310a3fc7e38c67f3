"""The `evaluate` command."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from longloom.data_shards.errors import InputError
from longloom.launch.commands import options
from longloom.launch.output import JsonFlag, print_json, print_scores

log = logging.getLogger(__name__)


def evaluate(
    model: options.Model,
    corpus: Annotated[Path, typer.Argument(help="A corpus made by `longloom prepare`.")],
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N records.")] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="ppl, similarity-r, order-auc or any of score's. Default: the recipe's."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the stories as JSON Lines.")] = None,
    teacher: Annotated[
        str | None, typer.Option(help="Default: the one that the model was trained with.")
    ] = None,
    actors: Annotated[int, typer.Option(min=0, help="Ray actors. 0 works in this process.")] = 1,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster to join.")] = None,
    seed: options.Seed = None,
    top_p: options.TopP = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    batch: options.Batch = 32,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Generate from a corpus's prompts, and score the model and its stories."""
    from longloom.data_shards.corpus import Corpus
    from longloom.eval.request import Request, checked_metrics
    from longloom.launch import evaluating
    from longloom.trainer.models.card import Card, find_model

    folder, records = find_model(model).resolve(), Corpus(corpus.resolve())
    card = Card.read(folder)
    teacher = teacher or card.teacher
    request = Request(
        model=folder,
        step=card.step,
        corpus=records,
        split=split,
        limit=limit,
        metrics=checked_metrics(metrics or card.metrics, teacher),
        sampling=card.sampling.changed(
            seed=seed, top_p=top_p, temperature=temperature, max_tokens=max_tokens
        ),
        teacher=teacher,
        batch=batch,
        device=device,
        precision=precision,
    )
    if out and (out.is_dir() or not out.parent.is_dir() or not request.text_metrics):
        raise InputError(
            f"--out {out} needs a file name in a folder that exists, and a metric that samples, as d-4."
        )
    if records.conventions != card.conventions:
        log.warning("%s is not in the style of the model's own corpus (case, spacing or names).", corpus)
    findings = evaluating.evaluate(request, actors, cluster)
    if out:
        findings.write_stories(out)
    if as_json:
        print_json(findings.figures())
    else:
        print_scores(findings.metrics, findings.signatures, findings.counts, findings.intervals)
