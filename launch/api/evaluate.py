"""`longloom.evaluate`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from longloom.errors import InputError
from longloom.launch.api.result import Result, format_cell
from longloom.launch.api.train import plugins_for
from longloom.launch.process_state import restoring_environment, restoring_torch
from longloom.plugins import Allowed
from longloom.progress import showing, waiting
from longloom.storage.locations import absolute, path_text
from longloom.storage.outputs import check_output

if TYPE_CHECKING:
    from longloom.data_shards.corpus import Corpus
    from longloom.eval.findings import Findings
    from longloom.eval.metrics.names import GivenMetrics


@dataclass(repr=False)
class EvaluateResult(Result):
    """A model's scores on a corpus.

    Attributes:
        step: The training step of the model.
        settings: All that the scores depend on, apart from the model.
        metrics: Each metric's score, or None where it could not be measured.
        signatures: How each score was made. Scores can be compared only if these agree.
        intervals: The 95% interval of each score that has one.
        counts: How many records were scored, and how many of them were special, such as empty or cut.
        test_set: A digest of the evaluated records' text.
        missing: For each metric that is None, why it could not be measured.
        samples: What the model wrote, as one dict for each record. Empty if no metric needs texts.
    """

    step: int
    settings: dict[str, Any]
    metrics: dict[str, float | None]
    signatures: dict[str, str]
    intervals: dict[str, list[float]]
    counts: dict[str, int]
    test_set: str
    missing: dict[str, str]
    samples: list[dict[str, Any]]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "samples"}

    def table(self) -> list[Sequence[object]]:
        rows: list[Sequence[object]] = [("metric", "value", "95% interval")]
        for name, value in self.metrics.items():
            rows.append((name, value, " to ".join(map(format_cell, self.intervals.get(name, ())))))
        return rows

    def remarks(self) -> list[str]:
        missing = [f"{name} is n/a. {reason}" for name, reason in self.missing.items()]
        counts = ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in self.counts.items())
        return [*missing, counts]


def evaluate(
    model: str | os.PathLike[str] | None = None,
    corpus: "str | os.PathLike[str] | Corpus | None" = None,
    *,
    split: str = "test",
    limit: int | None = None,
    metrics: "GivenMetrics | None" = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    leave_out_trained: bool = False,
    teacher: str | os.PathLike[str] | None = None,
    relatedness: str | os.PathLike[str] | None = None,
    order: str | os.PathLike[str] | None = None,
    coherence: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    top_p: float | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    rules: Sequence[str | Callable[..., Any]] | None = None,
    end_penalty: float | None = None,
    max_iterations: int | None = None,
    languages: str | None = None,
    beam: int | None = None,
    length_penalty: float | None = None,
    context: int | None = None,
    batch: int = 32,
    device: str = "auto",
    precision: str = "auto",
    cluster: str | None = None,
    actors: int | None = None,
    gpus: float | None = None,
    follow: str | os.PathLike[str] | None = None,
    plugins: Allowed = (),
    progress: bool = True,
) -> EvaluateResult:
    """Let a model write or translate a corpus's records, and score it, as `longloom evaluate` does.

    If the model lies in a run folder, the evaluation is added to that run and to MLflow.

    Args:
        model: A result of `train`, a run folder, an exported model or a checkpoint, at a path or in s3://.
            Or a pretrained translator: its name on the hub, or a folder that `transformers` saved.
        corpus: A corpus made by `prepare`, or its folder.
        split: "train", "val" or "test".
        limit: Evaluate only so many of the first records.
        metrics: Names such as "ppl", and your own metrics as functions, objects or import paths. By default,
            the recipe's and those of the judges given.
        out: A file to save the texts in, as JSON Lines.
        overwrite: Replace `out` even if it is not an earlier output of `evaluate`.
        leave_out_trained: Score only the records that the model was not trained on.
        teacher: The model that embeds sentences. By default, the one that the model was trained with.
        relatedness: The trained judge of the metric relatedness.
        order: The trained judge of the metric order.
        coherence: The trained judge of the metric coherence.
        seed: For sampling stories. By default the recipe's, as are the next three.
        top_p: The probability mass of the nucleus that tokens are sampled from.
        temperature: Of sampling. 0 is greedy.
        max_tokens: The length of the longest story.
        rules: Your own decoding rules, as functions or import paths. They replace the model's, so an
            empty list turns those off.
        end_penalty: Higher gives longer translations. By default the model's tuned value, or 0 with
            another `beam`.
        max_iterations: The most rounds of insertion in a translation. By default, the recipe's.
        languages: For a pretrained translator, its own codes, where the corpus's languages leave a choice.
        beam: The beam size of a left-to-right translator. By default the model's, as are the next two.
        length_penalty: A beam's log-probability is divided by its length to this power.
        context: How many sentences before it each sentence is translated with.
        batch: How many texts are worked on together.
        device: "auto", "cpu" or "cuda".
        precision: "auto", "fp32", "bf16", or on a CPU, for stories and pretrained translators, "int8".
        cluster: The address of a Ray cluster to join, or "none" to work in this process, without Ray.
            By default, Ray is started on this machine.
        actors: How many Ray actors share the records. The default is 1, and 0 works in this process.
        gpus: Each actor's share of a GPU. By default a GPU each, or equal shares if there are fewer.
        follow: In place of `model` and `corpus`, a run whose checkpoints are evaluated as they come, as its
            recipe says. The call returns when the run has ended, with the scores of its best checkpoint.
        plugins: Your modules, or the classes themselves, that the model needs and may import. A result of
            `train` brings those of its recipe.
        progress: Whether to show progress bars and print notices.

    Returns:
        The scores, their intervals, and the texts that the model wrote.

    Raises:
        InputError: The model, the corpus or an option is wrong. The message gives the remedy.
        RunError: The evaluation could not be finished.
    """
    _check_numbers(limit=limit, batch=batch, actors=actors, gpus=gpus)
    given = {"relatedness": relatedness, "order": order, "coherence": coherence, "teacher": teacher}
    places = {name: None if place is None else os.fspath(place) for name, place in given.items()}
    options = {
        **places,
        "seed": seed,
        "top_p": top_p,
        "temperature": temperature,
        "max_tokens": max_tokens,
        "rules": rules,
        "end_penalty": end_penalty,
        "max_iterations": max_iterations,
        "languages": languages,
        "beam": beam,
        "length_penalty": length_penalty,
        "context": context,
    }
    plugins = plugins_for(follow or model, plugins)
    if follow:
        is_given = any(value is not None for value in (model, corpus, limit, metrics, out, *options.values()))
        is_changed = (split, batch, device, precision) != ("test", 32, "auto", "auto")
        if is_given or is_changed or leave_out_trained or overwrite:
            raise InputError(
                "--follow takes its settings from the run's recipe. Give only --actors, --gpus, --cluster "
                "and --plugin."
            )
        with showing(progress), restoring_environment(), restoring_torch():
            from longloom.launch.evaluation import sidecar

            return _result(sidecar.follow(os.fspath(follow), actors, gpus, cluster, plugins))
    if not model or not corpus:
        raise InputError("Give a MODEL and a CORPUS, or --follow RUN.")

    with showing(progress), restoring_environment():
        with waiting("Opening the model"):
            from longloom.data_shards.corpus import Corpus
            from longloom.eval.evaluators.kinds import request_for_model
            from longloom.eval.metrics.names import metric_names
            from longloom.launch.evaluation import stored_model

            request = request_for_model(
                path_text(model, "model"),
                Corpus(absolute(corpus.path if isinstance(corpus, Corpus) else os.fspath(corpus))),
                metrics=metric_names(metrics or []),
                plugins=plugins,
                options=options,
                split=split,
                limit=limit,
                batch=batch,
                device=device,
                precision=precision,
                leave_out="always" if leave_out_trained else "never",
            )
        output = None
        if out is not None:
            inputs = [path_text(model, "model"), request.corpus.path, *places.values()]
            output = check_output(os.fspath(out), "evaluate", inputs=inputs, overwrite=overwrite)
            if not request.writes:
                raise InputError(f"--out {out} would stay empty. Add a metric that samples, such as d-4.")
        with restoring_torch():
            findings = stored_model.evaluate(request, 1 if actors is None else actors, cluster, gpus or 0)
        if output:
            findings.write_samples(output.path)
            output.record()
        return _result(findings)


def _check_numbers(limit: int | None, batch: int, actors: int | None, gpus: float | None) -> None:
    for name, value, least in (("limit", limit, 1), ("batch", batch, 1), ("actors", actors, 0)):
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise InputError(f"{name} is {value!r}, and must be a whole number of at least {least}.")
    if gpus is not None and (not isinstance(gpus, Real) or not 0 <= float(gpus) <= 1):
        raise InputError(f"gpus is {gpus!r}, and must be a share between 0 and 1.")


def _result(findings: "Findings") -> EvaluateResult:
    return EvaluateResult(**{field.name: getattr(findings, field.name) for field in fields(EvaluateResult)})
