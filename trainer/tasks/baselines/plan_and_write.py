"""Plan&Write (Yao et al., 2019): a planner and a writer, trained side by side."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from longloom.data_shards.corpus import Corpus, Record
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.text.keywords import keywords
from longloom.data_shards.text.languages import is_english, language_name
from longloom.errors import InputError
from longloom.trainer.backbones.truncation import leading_sentences
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.baselines.models import PlanAndWriteBatch, PlanAndWriteModel
from longloom.trainer.tasks.baselines.task import BaselineTask
from longloom.trainer.tasks.coverage import Coverage
from longloom.trainer.tasks.extra_weights import PLANNER
from longloom.trainer.tasks.hint.examples import Example, collate
from longloom.trainer.tasks.hint.model import HintBatch, HintModel
from longloom.trainer.tasks.task import in_micro_batches


class PlanAndWriteTask(BaselineTask):
    extra_weights = (PLANNER,)

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        if not is_english(corpus.conventions.language):
            raise InputError(
                f"The task {recipe.task} finds its keywords by English stop words, and {corpus.path} is in "
                f"{language_name(corpus.conventions.language)}. Choose another baseline."
            )
        super().__init__(recipe, corpus, checkpoint)
        self.terms |= {"loss_plan": 1.0}

    def examples(self, draw: Draw) -> list[Example]:
        """The writer's text, then the planner's: a story whose sentences are the keywords."""
        record = draw.entry.record
        plan = self._plan(record)
        story = self.layout.story(record["prompt"], record["sentences"], plan)
        return [Example(story, True), Example(self.layout.story(record["prompt"], plan), True)]

    def coverage(self, draw: Draw) -> Coverage:
        record = draw.entry.record
        return self.layout.coverage(record["prompt"], record["sentences"], self._plan(record))

    def _plan(self, record: Record) -> list[str]:
        """A keyword for each sentence that fits the window."""
        layout = self.layout
        sentences = leading_sentences(record["sentences"], layout.max_tokens, layout.vocabulary.encode)
        return keywords(sentences)[: len(layout.story(record["prompt"], sentences).sen)]

    def micro_batches(self, draws: Sequence[Draw]) -> list[HintBatch]:
        groups = in_micro_batches(draws, self._recipe)
        sides = (zip(*map(self.examples, group), strict=True) for group in groups)
        return [_side_by_side(collate(stories), collate(plans)) for stories, plans in sides]

    def empty_batch(self) -> HintBatch:
        return _side_by_side(super().empty_batch(), super().empty_batch())

    def build_model(self) -> HintModel:
        return self._restored(PlanAndWriteModel(super().build_model(), super().build_model()))


def _side_by_side(story: HintBatch, plan: HintBatch) -> PlanAndWriteBatch:
    tokens = story.counts["tokens"] + plan.counts["tokens"]
    counts = story.counts | {"loss_plan": plan.counts["loss_lm"], "tokens": tokens}
    return PlanAndWriteBatch(**vars(replace(story, counts=counts)), plan=plan)
