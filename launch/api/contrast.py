"""`longloom.contrast`."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.reading import Reading
from longloom.errors import InputError
from longloom.launch.api.result import Result
from longloom.launch.api.train import plugins_for
from longloom.launch.process_state import restoring_environment, restoring_torch
from longloom.plugins import Allowed
from longloom.progress import progress as progress_bar
from longloom.progress import showing, waiting
from longloom.storage.identity import shareable_name
from longloom.storage.locations import absolute, path_text
from longloom.storage.outputs import check_output

log = logging.getLogger(__name__)

PathName = str | os.PathLike[str]


@dataclass(repr=False)
class ContrastResult(Result):
    """A model's accuracy on a contrastive test. All but `contexts` is of the last context that was given.

    Attributes:
        step: The training step of the model, or 0 for a pretrained one.
        context: The sentences of context that the model was given.
        metrics: `accuracy` is the share of groups in which the right translation has the highest score.
        signatures: How it was made. `score:` says what a candidate's score is.
        intervals: Its 95% interval.
        counts: The `groups`, and how many of them were `ties`, came `with_less_context`, had their
            `context_cut` to fit the model's window, or were `too_long` for it.
        test_set: A digest of the groups' text.
        contexts: For each `context`, its `accuracy` with the interval (`low`, `high`), its `difference`
            from the first context, `p`, `p_holm` (corrected for the number of contexts) and more.
        margins: For each group, the right translation's score minus the best wrong one's, or None if it
            was too long. It is no part of the JSON.
    """

    step: int
    context: int
    metrics: dict[str, float]
    signatures: dict[str, str]
    intervals: dict[str, list[float]]
    counts: dict[str, int]
    test_set: str
    contexts: list[dict[str, Any]]
    margins: list[float | None]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "margins"}

    def table(self) -> list[Sequence[object]]:
        from longloom.eval.contrast.tables import context_table

        table = context_table(self.contexts)
        return [table.header, *table.rows]

    def remarks(self) -> list[str]:
        counts = ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in self.counts.items())
        return [*(own["signature"] for own in self.contexts), counts]


def contrast(
    model: PathName,
    source: PathName,
    target: PathName,
    *,
    groups: PathName,
    languages: str | None = None,
    context: int | Iterable[int] | None = None,
    limit: int | None = None,
    out: PathName | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
    device: str = "auto",
    precision: str = "fp32",
    plugins: Allowed = (),
    progress: bool = True,
) -> ContrastResult:
    """Test whether a translator prefers right translations to wrong ones, as `longloom contrast` does.

    If the model lies in a run folder, the result is added to that run and to MLflow.

    Args:
        model: A name on the hub, a `transformers` folder, a run folder, an exported model or a checkpoint.
        source: A file with a line for each candidate. `<SEP>` follows each sentence of context.
        target: The candidates, line for line, with their context. The first of each group is the right one.
        groups: A file with each group's first line, counted from 0, and then the number of lines.
        languages: Such as "en-de", for a pretrained model that translates several.
        context: The earlier sentences that the model reads, on both sides. Of several numbers, each is
            tested against the first. By default, as many as the model translates with.
        limit: Score only so many groups, spread evenly over the test.
        out: A file to save the result in, which `compare` takes in place of a run.
        overwrite: Replace `out` even if it is not an earlier output of `contrast`.
        encoding: Of the files that are not in Unicode. By default it is detected.
        device: "auto", "cpu" or "cuda".
        precision: "fp32", "bf16" or "auto". Rounding in bf16 can reverse a close decision.
        plugins: Your modules, or the classes themselves, that the model needs and may import.
        progress: Whether to show progress bars and print notices.

    Returns:
        The accuracy and its interval, for each context.

    Raises:
        InputError: The model, a file or an option is wrong. The message gives the remedy.
    """
    wanted = list(context) if isinstance(context, Iterable) else [] if context is None else [context]
    wanted = [_whole("context", value, least=0) for value in wanted]
    limit = None if limit is None else _whole("limit", limit, least=1)
    plugins, name = plugins_for(model, plugins), path_text(model, "model")
    reading = Reading(encoding=encoding)
    files = [
        File(path_text(path, option), reading)
        for option, path in (("source", source), ("target", target), ("groups", groups))
    ]
    inputs = [name, *(file.place for file in files)]
    output = (
        None if out is None else check_output(os.fspath(out), "contrast", inputs=inputs, overwrite=overwrite)
    )

    with showing(progress), restoring_environment():
        with waiting("Reading the test"):
            from longloom.eval.contrast.accuracy import check_contexts, score_test, usable_contexts
            from longloom.eval.contrast.groups import read_test
            from longloom.eval.contrast.result_file import write_results
            from longloom.eval.contrast.tables import figures_by_context

            test = read_test(files[0], files[1], files[2], limit)
            check_contexts(wanted, test)
        with restoring_torch():
            with waiting("Loading the model"):
                from longloom.launch.evaluation.contrast_model import scorer_of
                from longloom.launch.tracking.run_record import RunRecord
                from longloom.trainer.record.card import Card, locate_model
                from longloom.trainer.tasks.pretrained_translation.opening import (
                    is_pretrained,
                    open_translator,
                )

                folder = None if is_pretrained(name) else absolute(locate_model(name))
                record = RunRecord.of_model(folder) if folder else None
                step = Card.read(folder).step if folder else 0
                translator = open_translator(
                    name, languages=languages, device=device, precision=precision, plugins=plugins
                )
                if folder and Card.read(folder).step != step:
                    raise InputError(f"{name} is still training. Name a checkpoint, or wait for it to end.")
            scorer, results = scorer_of(translator), []
            for sentences in usable_contexts(wanted, test, scorer):
                with progress_bar(f"Scoring with context {sentences}", len(test.groups)) as update:
                    results.append(score_test(scorer, test, sentences, step, update))
        if output:
            write_results(output.path, shareable_name(name), results)
            output.record()
        if record:
            for result in results:
                result.store(record.run)
            record.send()
        elif not output:
            log.info("The model has no run folder to keep this in. --out FILE saves it for `compare`.")

    figures = figures_by_context({result.content["context"]: [result] for result in results})
    last = figures[-1]
    return ContrastResult(
        step=step,
        context=last["context"],
        metrics={"accuracy": last["accuracy"]},
        signatures={"accuracy": last["signature"]},
        intervals={} if last["low"] is None else {"accuracy": [last["low"], last["high"]]},
        counts=last["counts"],
        test_set=test.digest,
        contexts=figures,
        margins=results[-1].content["margins"],
    )


def _whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise InputError(f"{name} is {value!r}, and must be a whole number of at least {least}.")
    return int(value)
