"""Several systems' stories for the same prompts, scored alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import ENGLISH
from longloom.eval.findings import Findings
from longloom.eval.metrics.definition import settings_of
from longloom.eval.scoring import Scores, score_texts
from longloom.eval.significance import paired_test
from longloom.eval.statistics.bootstrap import Gap
from longloom.eval.styles import common_style, restyled, style_name, style_of
from longloom.trainer.recipe import Judges

References = Sequence[Sequence[str]] | None


def shared_style(systems: Iterable[Sequence[str]], references: References, language: str) -> Conventions:
    pooled = [reference for own in references or () for reference in own]
    return common_style(style_of(texts, language) for texts in (*systems, pooled))


def scored_style(signatures: Iterable[str]) -> Conventions | None:
    """The style and the language in which stories were scored, if any of their signatures says."""
    for settings in map(settings_of, signatures):
        for traits in product((False, True), repeat=3):
            style = Conventions(traits[0], traits[1], traits[2], language=settings.get("language", ENGLISH))
            if style_name(style) == settings.get("style"):
                return style
    return None


@dataclass(frozen=True)
class StoryScorer:
    style: Conventions
    references: References
    teacher: str | None
    judges: Judges

    def score(
        self, texts: Sequence[str], prompts: Sequence[str] | None, metrics: Sequence[str]
    ) -> tuple[Scores, Findings]:
        """The scores by themselves, and together with the texts as they were scored."""
        language = self.style.language
        styled = restyled(texts, style_of(texts, language), self.style)
        scores = score_texts(
            styled,
            metrics,
            references=self.references,
            prompts=prompts,
            language=language,
            teacher=self.teacher,
            judges=self.judges,
            written_in=self.style,
            as_written=texts,
        )
        findings = Findings(0, {})
        for index, text in enumerate(styled):
            sample = {"prompt": prompts[index] if prompts else "", "text": text}
            if self.references and self.references[index]:
                sample["reference"] = self.references[index][0]
            findings.samples.append(sample)
        findings.add(scores)
        return scores, findings

    def findings(
        self, texts: Sequence[str], prompts: Sequence[str] | None, metrics: Sequence[str]
    ) -> Findings:
        return self.score(texts, prompts, metrics)[1]


def gaps_between(ours: Findings, baseline: Findings) -> dict[str, Gap | None]:
    baseline.signatures = ours.signatures  # A user's metric is the same, even if its attributes have changed.
    return {name: paired_test(name, [ours], [baseline]) for name in ours.metrics}
