"""Relatedness and Order: the mean probability that a trained judge gives to a text being human."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from longloom.data_shards.text.sentences import join_sentences, split_sentences
from longloom.errors import InputError, RunError
from longloom.eval.metrics.families import Rows
from longloom.trainer.recipe import ASPECTS, Judges

if TYPE_CHECKING:
    from longloom.eval.judges import Judge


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


def check_judge_language(metrics: Sequence[str], judges: Judges | None, language: str) -> None:
    for name, path in check_judges(metrics, judges).items():
        from longloom.eval.judges import check_judge

        check_judge(path, name, language)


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

    return {name: read_whole(load_judge(path, name, device), prompts, texts) for name, path in paths.items()}


def known_texts(
    metrics: Sequence[str], judges: Judges | None, prompts: Sequence[str], texts: Sequence[str]
) -> dict[str, list[int]]:
    """For each judge, the indices of the texts that it was trained on, and so has learnt to call human."""
    paths = check_judges(metrics, judges)
    if not paths:
        return {}
    from longloom.trainer.record.card import locate_model
    from longloom.trainer.record.trained_on import TrainedOn

    records = [{"prompt": prompt, "sentences": [text]} for prompt, text in zip(prompts, texts, strict=True)]
    return {name: TrainedOn.read(locate_model(path)).find(records) for name, path in paths.items()}


def read_whole(judge: "Judge", prompts: Sequence[str], texts: Sequence[str]) -> list[Verdict]:
    """A text that overflows the judge's window gets the mean of its two halves, weighted by their lengths.

    Its start alone would flatter a system that goes astray later. Only a single sentence is ever cut.
    """
    verdicts, language = judge.verdicts(prompts, texts), judge.card.conventions.language
    for index, verdict in enumerate(verdicts):
        sentences = split_sentences(texts[index], language) if verdict.truncated else []
        if len(sentences) < 2:
            continue
        middle = len(sentences) // 2
        halves = [join_sentences(half, language) for half in (sentences[:middle], sentences[middle:])]
        # Straight after the prompt, the second half would itself be out of order.
        lead_in = sentences[middle - 1] if judge.card.aspect == "order" else prompts[index]
        parts = read_whole(judge, [prompts[index], lead_in], halves)
        probability = fmean([part.probability for part in parts], [len(half) for half in halves])
        verdicts[index] = Verdict(probability, any(part.truncated for part in parts), verdict.signature)
    return verdicts


def rows_of(name: str, texts: Sequence[str], verdicts: Sequence[Verdict], signature: str) -> Rows:
    """An empty text is left out, since the verdict would be on its prompt, which a human did write."""
    if any(verdict.signature != signature for verdict in verdicts):
        raise RunError(
            f"The {name} judge changed during the evaluation: its run is still training. "
            "Name a copy of its model, or wait for the run to end."
        )
    pairs = zip(texts, verdicts, strict=True)
    return [[verdict.probability, 1] if text.strip() else [0.0, 0] for text, verdict in pairs]
