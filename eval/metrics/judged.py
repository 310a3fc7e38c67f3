"""Relatedness and Order: the mean probability that a trained judge gives to a text being human."""

from collections.abc import Sequence
from typing import NamedTuple

from longloom.data_shards.errors import InputError, RunError
from longloom.eval.metrics.families import Rows
from longloom.trainer.recipe import ASPECTS, Judges


class Verdict(NamedTuple):
    probability: float
    truncated: bool
    signature: str


def check_judges(metrics: Sequence[str], judges: Judges | None) -> dict[str, str]:
    """The path of the judge of each metric that needs one. No weights are read."""
    paths = {name: getattr(judges or Judges(), name) for name in metrics if name in ASPECTS}
    for name, path in paths.items():
        if not path:
            raise InputError(
                f"The metric '{name}' needs a trained judge. Name one with --{name} JUDGE, or with "
                f"judges.{name} in a recipe, or drop the metric."
            )
        from longloom.eval.judges import check_judge  # It imports torch, which the other metrics do without.

        check_judge(path, name)
    return paths


def judge_signatures(metrics: Sequence[str], judges: Judges | None) -> dict[str, str]:
    if not (paths := check_judges(metrics, judges)):
        return {}
    from longloom.eval.judges import judge_signature

    return {name: judge_signature(path, name) for name, path in paths.items()}


def judge_texts(
    metrics: Sequence[str],
    judges: Judges | None,
    prompts: Sequence[str],
    texts: Sequence[str],
    device: str | None,
) -> dict[str, list[Verdict]]:
    if not (paths := check_judges(metrics, judges)):
        return {}
    from longloom.eval.judges import load_judge

    return {name: load_judge(path, name, device).verdicts(prompts, texts) for name, path in paths.items()}


def rows_of(name: str, texts: Sequence[str], verdicts: Sequence[Verdict], signature: str) -> Rows:
    """An empty text is left out, since the verdict would be on its prompt, which a human did write."""
    if any(verdict.signature != signature for verdict in verdicts):
        raise RunError(
            f"The {name} judge changed during the evaluation: its run is still training. "
            "Name a copy of its model, or wait for the run to end."
        )
    pairs = zip(texts, verdicts, strict=True)
    return [[verdict.probability, 1] if text.strip() else [0.0, 0] for text, verdict in pairs]
