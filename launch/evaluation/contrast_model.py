"""Any translator, as the scorer of a contrastive test."""

from collections.abc import Sequence
from dataclasses import dataclass

from longloom.eval.contrast.accuracy import Scorer
from longloom.trainer.tasks.pretrained_translation.translator import PretrainedTranslator
from longloom.trainer.tasks.translation.scoring import CandidateScorer
from longloom.trainer.tasks.translation.translator import Translator


@dataclass(frozen=True)
class _PretrainedScorer:
    translator: PretrainedTranslator

    most_context = None

    @property
    def settings(self) -> str:
        languages = "-".join(self.translator.languages)
        return f"score:log-probability|languages:{languages}|precision:{self.translator.precision}"

    @property
    def own_context(self) -> int:
        return self.translator.decoding.context or 0

    def fits(self, source: Sequence[str], target: Sequence[str]) -> bool:
        return self.translator.fits(source, target)

    def scores(self, sources: Sequence[Sequence[str]], targets: Sequence[Sequence[str]]) -> list[float]:
        return self.translator.log_probabilities(sources, targets)


def scorer_of(translator: Translator | PretrainedTranslator) -> Scorer:
    return (
        CandidateScorer(translator) if isinstance(translator, Translator) else _PretrainedScorer(translator)
    )
