"""Relatedness, Order and Coherence: the mean probability that a trained judge gives to a text being human."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from longloom.errors import InputError, RunError
from longloom.eval.metrics.definition import Definition, MetricRows, Needs, Scale
from longloom.eval.metrics.texts import Stories
from longloom.eval.styles import language_setting
from longloom.trainer.recipe import ASPECTS, Judges

if TYPE_CHECKING:
    from longloom.eval.judges import Verdict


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
    paths = check_judges(metrics, judges)
    if not paths:
        return {}
    from longloom.eval.judges import judge_signature

    return {name: judge_signature(path, name) for name, path in paths.items()}


def judge_texts(
    metrics: Sequence[str],
    judges: Judges | None,
    prompts: Sequence[str],
    texts: Sequence[str],
    device: str | None,
) -> dict[str, list["Verdict"]]:
    paths = check_judges(metrics, judges)
    if not paths:
        return {}
    from longloom.eval.judges import load_judge

    return {name: load_judge(path, name, device).read_whole(prompts, texts) for name, path in paths.items()}


def _trained_on(path: str, stories: Stories) -> list[int]:
    """The indices of the texts that a judge was trained on, and so has learnt to call human."""
    from longloom.trainer.record.card import locate_model
    from longloom.trainer.record.trained_on import TrainedOn

    pairs = zip(stories.prompts, stories.texts, strict=True)
    records = [{"prompt": prompt, "sentences": [text]} for prompt, text in pairs]
    return TrainedOn.read(locate_model(path)).find(records)


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    name, judges = metric.name, stories.judges
    signature = judge_signatures([name], judges)[name]
    known = []
    if stories.judged is None:
        verdicts = judge_texts([name], judges, stories.prompts, stories.texts, stories.device)[name]
        known = _trained_on(getattr(judges, name), stories)
    else:
        verdicts = list(stories.judged[name])
    if any(verdict.signature != signature for verdict in verdicts):
        raise RunError(
            f"The {name} judge changed during the evaluation: its run is still training. "
            "Name a copy of its model, or wait for the run to end."
        )
    # An empty text is left out, since the verdict would be on its prompt, which a human did write.
    pairs = zip(stories.texts, verdicts, strict=True)
    rows = [[verdict.probability, 1] if text.strip() else [0.0, 0] for text, verdict in pairs]
    for index in known:
        rows[index] = [0.0, 0]
    counts = {
        f"cut_for_{name}": sum(verdict.truncated for verdict in verdicts),
        f"trained_on_by_{name}": len(known),
    }
    return MetricRows(
        rows,
        f"{signature}{language_setting(stories.language)}|{stories.prompt_settings}",
        {key: count for key, count in counts.items() if count},
        "The judge was trained on these texts, or on near-copies of them." if known else "",
    )


RELATEDNESS = Definition(
    "relatedness",
    "How human the texts look, from 0 to 1, to a classifier that detects unrelated content",
    lower_is_better=False,
    scale=Scale.SHARE,
    measure=_measure,
    needs=Needs.JUDGE | Needs.PROMPTS,
    why_missing="Every text is empty.",
    unlike_paper=lambda settings, records: "the paper's judge is another classifier than ours",
)
ORDER = replace(
    RELATEDNESS,
    name="order",
    meaning="How human the texts look, from 0 to 1, to a classifier that detects shuffled sentences",
)
COHERENCE = replace(
    RELATEDNESS,
    name="coherence",
    meaning="How human the texts look, from 0 to 1, to a classifier that detects repetition, unrelated "
    "content, shuffled sentences and negation",
)
