"""Relatedness and Order: the mean probability that a trained judge gives to a text being human."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from longloom.data_shards.errors import InputError
from longloom.trainer.recipe import ASPECTS, Judges

if TYPE_CHECKING:
    from longloom.eval.judges import Judge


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


def judge_signatures(metrics: Sequence[str], judges: Judges | None, device: str | None) -> dict[str, str]:
    return {name: judge.signature for name, judge in _loaded(metrics, judges, device).items()}


def judge_texts(
    metrics: Sequence[str],
    judges: Judges | None,
    prompts: Sequence[str],
    texts: Sequence[str],
    device: str | None,
) -> dict[str, list[float]]:
    """Each text's probability of being human, by metric."""
    return {name: judge.scores(prompts, texts) for name, judge in _loaded(metrics, judges, device).items()}


def _loaded(metrics: Sequence[str], judges: Judges | None, device: str | None) -> dict[str, "Judge"]:
    if not (paths := check_judges(metrics, judges)):
        return {}
    from longloom.eval.judges import load_judge

    return {name: load_judge(path, name, device) for name, path in paths.items()}
