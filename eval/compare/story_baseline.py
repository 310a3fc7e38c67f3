"""One system's stories beside another's, for the same prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

from longloom.eval.findings import Findings
from longloom.eval.scoring import Scores, score_texts
from longloom.eval.significance import paired_test
from longloom.eval.statistics.bootstrap import Gap
from longloom.eval.styles import common_style, restyled, style_of
from longloom.trainer.recipe import Judges


@dataclass(frozen=True)
class SystemStories:
    texts: Sequence[str]
    prompts: Sequence[str] | None


def compare_stories(
    system: SystemStories,
    baseline: SystemStories,
    metrics: Sequence[str],
    *,
    references: Sequence[Sequence[str]] | None,
    language: str,
    teacher: str | None,
    judges: Judges,
) -> tuple[Scores, dict[str, Gap]]:
    """The system's scores, and its gap to the baseline on each metric that can be tested, in one style."""
    pooled = [reference for own in references or () for reference in own]
    style = common_style(style_of(texts, language) for texts in (system.texts, baseline.texts, pooled))

    def score(stories: SystemStories) -> tuple[Scores, Findings]:
        texts = restyled(stories.texts, style_of(stories.texts, language), style)
        scores = score_texts(
            texts,
            metrics,
            references=references,
            prompts=stories.prompts,
            language=language,
            teacher=teacher,
            judges=judges,
            written_in=style,
            as_written=stories.texts,
        )
        findings = Findings(0, {}, samples=[{"text": text} for text in texts])
        findings.add(scores)
        return scores, findings

    scores, ours = score(system)
    _, theirs = score(baseline)
    theirs.signatures = ours.signatures  # A user's metric is the same, even if its attributes have changed.
    gaps = {name: paired_test(name, [ours], [theirs]) for name in scores.metrics}
    return scores, {name: gap for name, gap in gaps.items() if gap}
