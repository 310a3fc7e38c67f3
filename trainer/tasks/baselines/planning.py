"""Writing with Plan&Write: the planner samples keywords, and the writer a story that follows them."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

from longloom.data_shards.corpus.order import Purpose, random_stream
from longloom.trainer.backbones.int8 import round_to_int8
from longloom.trainer.recipe import INT8, Sampling
from longloom.trainer.tasks.extra_weights import PLANNER
from longloom.trainer.tasks.hint.storyteller import Storyteller, Written


@dataclass(frozen=True, repr=False, kw_only=True)
class PlanningStoryteller(Storyteller):
    planner: Storyteller
    """Each of its sentences is a keyword."""

    def plan(self, prompts: Sequence[str], indices: Sequence[int], sampling: Sampling) -> list[Written]:
        # With the writer's random numbers, an unlikely keyword would bring an unlikely word with it.
        seed = int(random_stream(sampling.seed, Purpose.PART, *PLANNER.name.encode()).integers(2**63))
        return self.planner.sample(prompts, indices, replace(sampling, seed=seed))

    def sample(
        self,
        prompts: Sequence[str],
        indices: Sequence[int],
        sampling: Sampling,
        batch: int | None = None,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        """A story whose plan was stopped at the token limit counts as stopped too."""
        stories: list[Written] = []
        size = batch or max(1, len(prompts))
        for start in range(0, len(prompts), size):
            some, own = prompts[start : start + size], indices[start : start + size]
            plans = self.plan(some, own, sampling)
            read = [self.layout.source(p, plan.sentences) for p, plan in zip(some, plans, strict=True)]
            stories += [
                replace(story, finished=story.finished and plan.finished)
                for story, plan in zip(self._sample(read, own, sampling), plans, strict=True)
            ]
            report(len(stories))
        return stories


def with_planner(teller: Storyteller, folder: Path) -> Storyteller:
    """The writer that was loaded from `folder`, together with the planner beside it."""
    model = deepcopy(teller.model)
    PLANNER.load(folder, model.body)
    if teller.precision == INT8:
        round_to_int8(model.body)
    return PlanningStoryteller(**vars(teller), planner=replace(teller, model=model))
