"""The half of the `score` command that scores stories."""

import logging
from collections.abc import Sequence

from longloom.data_shards.sources.system_outputs.stories import SystemOutput
from longloom.data_shards.text.languages import is_english, language_name
from longloom.errors import InputError
from longloom.eval.scoring import (
    PAPER_METRICS,
    Scores,
    language_of,
    needs_references,
    needs_teacher,
    score_texts,
)
from longloom.eval.statistics.bootstrap import Gap
from longloom.progress import waiting
from longloom.trainer.recipe import ASPECTS, Judges

log = logging.getLogger(__name__)


def judged_aspects(judges: Judges) -> list[str]:
    return [aspect for aspect in ASPECTS if getattr(judges, aspect)]


def score_stories(
    output: SystemOutput,
    metrics: Sequence[str],
    teacher: str | None,
    judges: Judges,
    language: str | None = None,
) -> tuple[Scores, dict[str, Gap]]:
    """The system's scores and, if there is a baseline, the gaps to it."""
    names = list(metrics) or [*_default_metrics(output), *judged_aspects(judges)]
    wanting = list(filter(needs_references, names))
    if output.references is None and wanting:
        raise InputError(
            f"{wanting[0]} needs references, and {output.path} holds none. Give them with --ref FILE."
        )
    if output.prompts is None and any(needs_teacher(name) or name in ASPECTS for name in names):
        log.info("There are no prompts, so each text counts as a whole story. --prompts FILE gives some.")
    is_given, language = bool(language), language_of(language, output.texts, output.references)
    if not is_given and not is_english(language):
        log.info(f"The texts are in {language_name(language)}. --language names another.")

    gaps: dict[str, Gap] = {}
    with waiting("Scoring"):
        if output.baseline is None:
            scores = score_texts(
                output.texts,
                names,
                references=output.references,
                prompts=output.prompts,
                language=language,
                teacher=teacher,
                judges=judges,
            )
        else:
            from longloom.eval.compare.story_baseline import (  # SciPy is slow to import.
                Written,
                compare_stories,
            )

            scores, gaps = compare_stories(
                Written(output.texts, output.prompts),
                Written(output.baseline, output.baseline_prompts),
                names,
                references=output.references,
                language=language,
                teacher=teacher,
                judges=judges,
            )
    if output.other_prompts:
        scores.counts["other_prompts"] = output.other_prompts
    return scores, gaps


def _default_metrics(output: SystemOutput) -> list[str]:
    # SR-n would start a download that the user did not ask for.
    free = [name for name in PAPER_METRICS if not needs_teacher(name)]
    return [name for name in free if output.references is not None or not needs_references(name)]
