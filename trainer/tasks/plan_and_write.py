"""Plan&Write (Yao et al., 2019): a planner and a writer, trained side by side."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.keywords import keywords, with_plan
from longloom.data_shards.stream import Draw
from longloom.trainer.models.baselines import PlanAndWriteBatch, PlanAndWriteModel
from longloom.trainer.models.extra_weights import PLANNER
from longloom.trainer.models.hint import HintBatch, HintModel
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.baseline import BaselineTask
from longloom.trainer.tasks.hint_examples import Example, collate
from longloom.trainer.tasks.task import in_micro_batches


class PlanAndWriteTask(BaselineTask):
    extra_weights = (PLANNER,)

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        super().__init__(recipe, corpus, checkpoint)
        self.terms |= {"loss_plan": 1.0}

    def examples(self, draw: Draw) -> list[Example]:
        """The writer's text, then the planner's: a story whose sentences are the keywords."""
        prompt, sentences = draw.entry.record["prompt"], draw.entry.record["sentences"]
        plan = keywords(sentences)[: len(self.layout.story(prompt, sentences).sen)]
        story = self.layout.story(with_plan(prompt, plan), sentences)
        return [Example(story, True), Example(self.layout.story(prompt, plan), True)]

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
