"""Plan&Write (Yao et al., 2019): a planner samples keywords, and a writer a story that follows them."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from torch import Tensor

from longloom.data_shards.corpus import Corpus, Record
from longloom.data_shards.corpus.order import Purpose, random_stream
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.text.keywords import keywords
from longloom.data_shards.text.languages import is_english, language_name
from longloom.errors import InputError
from longloom.trainer.backbones.filling import Sizes
from longloom.trainer.backbones.int8 import round_to_int8
from longloom.trainer.backbones.truncation import leading_sentences
from longloom.trainer.recipe import INT8, Recipe, Sampling
from longloom.trainer.record.weights_file import WeightsFile
from longloom.trainer.tasks.baselines.task import BaselineTask
from longloom.trainer.tasks.hint.examples import StoryExample, collate
from longloom.trainer.tasks.hint.growing_story import Brief
from longloom.trainer.tasks.hint.model import HintBatch, HintModel
from longloom.trainer.tasks.hint.storyteller import Place, Storyteller, Written
from longloom.trainer.tasks.task import Coverage, Workload

PLANNER = WeightsFile("planner", prefix="planner.")


@dataclass(frozen=True)
class PlanAndWriteBatch(HintBatch):
    plan: HintBatch
    """The planner's texts. The other fields are the writer's."""

    def sizes(self) -> dict[str, int]:
        return super().sizes() | {f"plan {name}": size for name, size in self.plan.sizes().items()}

    def filled(self, room: Sizes, longest: int) -> Self:
        plan = self.plan.filled({name: room[f"plan {name}"] for name in self.plan.sizes()}, longest)
        return replace(super().filled(room, longest), plan=plan)


class PlanAndWriteModel(HintModel):
    """`body` is the writer. The two bodies share no weight."""

    def __init__(self, writer: HintModel, planner: HintModel) -> None:
        super().__init__(writer.body, writer.margin)
        self.heads, self.planner = writer.heads, planner.body

    def forward(self, batch: PlanAndWriteBatch) -> dict[str, Tensor]:  # type: ignore[override]
        sums, plan = super().forward(batch), batch.plan
        states = self.planner(plan.source, plan.target)
        return sums | {"loss_plan": self.planner.output(states[plan.label_rows], plan.labels)}


@dataclass(frozen=True, repr=False, kw_only=True)
class PlanningStoryteller(Storyteller):
    planner: Storyteller
    """Each of its sentences is a keyword."""

    def compiled(self) -> Self:
        return replace(super().compiled(), planner=self.planner.compiled())

    def plan(self, prompts: Sequence[str], places: Sequence[Place], sampling: Sampling) -> list[Written]:
        # With the writer's random numbers, an unlikely keyword would bring an unlikely word with it.
        seed = int(random_stream(sampling.seed, Purpose.PART, *PLANNER.name.encode()).integers(2**63))
        return self.planner.sample_briefs(
            list(map(Brief, prompts)), places, replace(sampling, seed=seed, rules=[])
        )

    def sample_briefs(
        self,
        briefs: Sequence[Brief],
        places: Sequence[Place],
        sampling: Sampling,
        batch: int | None = None,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        """A story whose plan was stopped at the token limit counts as stopped too."""
        stories: list[Written] = []
        size = batch or max(1, len(briefs))
        for start in range(0, len(briefs), size):
            some, own = briefs[start : start + size], places[start : start + size]
            prompts = [brief.prompt for brief in some]
            plans = self.plan(prompts, own, sampling)
            read = [self.layout.source(p, plan.sentences) for p, plan in zip(prompts, plans, strict=True)]
            stories += [
                replace(story, finished=story.finished and plan.finished)
                for story, plan in zip(self._sample(read, some, own, sampling), plans, strict=True)
            ]
            report(len(stories))
        return stories


class PlanAndWriteTask(BaselineTask):
    terms: Mapping[str, float] = {"loss_lm": 1.0, "loss_plan": 1.0}
    default_metrics = ("b-1", "b-2", "lr-2", "sr-1", "d-4")
    why_no_likelihood = "it reads a story only together with that story's own keywords"
    extra_weights = (PLANNER,)

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        if not is_english(corpus.conventions.language):
            raise InputError(
                f"The task {recipe.task} finds its keywords by English stop words, and {corpus.path} is in "
                f"{language_name(corpus.conventions.language)}. Choose another baseline."
            )
        super().__init__(recipe, corpus, checkpoint)

    @classmethod
    def workload(cls, recipe: Recipe, record_tokens: float) -> Workload:
        return Workload(min(record_tokens, recipe.max_tokens), networks=2)

    def examples(self, draw: Draw) -> list[StoryExample]:
        """The writer's text, then the planner's: a story whose sentences are the keywords."""
        record = draw.record
        plan = self._plan(record)
        story = self.layout.story(record["prompt"], record["sentences"], plan)
        return [StoryExample(story, True), StoryExample(self.layout.story(record["prompt"], plan), True)]

    def coverage(self, draw: Draw) -> Coverage:
        record = draw.record
        return self.layout.coverage(record["prompt"], record["sentences"], self._plan(record))

    def _plan(self, record: Record) -> list[str]:
        """A keyword for each sentence that fits the window."""
        layout = self.layout
        sentences = leading_sentences(record["sentences"], layout.max_tokens, layout.vocabulary.encode)
        return keywords(sentences)[: len(layout.story(record["prompt"], sentences).sen)]

    def batch(self, draws: Sequence[Draw]) -> HintBatch:
        stories, plans = zip(*map(self.examples, draws), strict=True)
        return _side_by_side(collate(stories), collate(plans))

    def empty_batch(self) -> HintBatch:
        return _side_by_side(super().empty_batch(), super().empty_batch())

    def build_model(self) -> HintModel:
        return self._restored(PlanAndWriteModel(super().build_model(), super().build_model()))

    @classmethod
    def storyteller(cls, writer: Storyteller, folder: Path) -> Storyteller:
        model = deepcopy(writer.model)
        PLANNER.load(folder, model.body)
        if writer.precision == INT8:
            round_to_int8(model.body)
        return PlanningStoryteller(**vars(writer), planner=replace(writer, model=model))


def _side_by_side(story: HintBatch, plan: HintBatch) -> PlanAndWriteBatch:
    tokens = story.counts["tokens"] + plan.counts["tokens"]
    counts = story.counts | {"loss_plan": plan.counts["loss_lm"], "tokens": tokens}
    return PlanAndWriteBatch(**vars(replace(story, counts=counts)), plan=plan)
