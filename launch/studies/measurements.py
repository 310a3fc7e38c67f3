"""Stages that add to an evaluation: a system's speed, and a translator's accuracy on a contrastive test."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch

from longloom.data_shards.sources.files import File
from longloom.errors import InputError
from longloom.eval.analyses import Analysis
from longloom.eval.contrast.accuracy import score_test, usable_contexts
from longloom.eval.contrast.groups import ContrastiveTest, read_test
from longloom.eval.evaluators.stories import StoryRequest
from longloom.eval.evaluators.translations import TranslationRequest
from longloom.eval.speed import (
    LEAST_DOCUMENTS,
    STORIES_IN_A_BATCH,
    STORY_BATCHES,
    time_sampling,
    time_translation,
)
from longloom.launch.evaluation.contrast_model import scorer_of
from longloom.launch.studies.config import StudyConfig
from longloom.launch.studies.data_stages import files_of
from longloom.launch.studies.estimates import Cost, Machine
from longloom.launch.studies.runs import Evaluate
from longloom.launch.studies.stage import Resources, Stage
from longloom.storage.locations import Location
from longloom.trainer.run_folder import ANALYSIS_FORMAT, RunFolder
from longloom.trainer.tasks.hint.text_task import TextTask
from longloom.trainer.tasks.task import task_class

_FILES = "contrast=SOURCE,TARGET,GROUPS"
_USUAL_CANDIDATES, _TOKENS_OF_A_CANDIDATE = 36_000, 60  # ContraPro's, for an estimate without the files.


def contrastive_test(config: StudyConfig) -> ContrastiveTest | None:
    """It is read here, and travels with its stages, so no node needs the files."""
    if config.contrast is None:
        return None
    files = files_of(config.contrast)
    if len(files) != 3:
        raise InputError(f"contrast names {len(files)} file(s). Give {_FILES}, as for `longloom contrast`.")
    source, target, groups = map(File, files)
    return read_test(source, target, groups, config.contrast_limit)


@dataclass(kw_only=True, eq=False)
class Measurement(Stage):
    """Stores an analysis in the run of a system's evaluation. Its result is that analysis's label."""

    evaluation: Evaluate

    @abstractmethod
    def measure(self, resources: Resources) -> Analysis: ...

    @property
    def run(self) -> RunFolder:
        return self.evaluation.run

    @property
    def output(self) -> Location:
        return self.run.analyses

    def has_output(self) -> bool:
        return bool(self._stored())

    def perform(self, resources: Resources) -> str:
        analysis = self.measure(resources)
        analysis.store(self.run)
        return analysis.label

    def _stored(self) -> list[dict[str, Any]]:
        return [ANALYSIS_FORMAT.read(file) for file in self.output.glob(f"step-*-{self.result()}.json")]


@dataclass(kw_only=True, eq=False)
class Contrast(Measurement):
    """With the context that the system's translations have."""

    test: ContrastiveTest | None

    kind = "contrast"

    def check(self) -> None:
        if self.test is None:
            raise InputError(f"The study needs {_FILES}: a contrastive test. Or drop contrast from metrics.")

    def measure(self, resources: Resources) -> Analysis:
        assert self.test is not None
        request = self.evaluation.request(resources.device)
        assert isinstance(request, TranslationRequest)
        scorer, translated_with = scorer_of(request.translator()), request.decoding.context
        [context] = usable_contexts([] if translated_with is None else [translated_with], self.test, scorer)
        return score_test(scorer, self.test, context, request.step)

    def cost(self, machine: Machine) -> Cost:
        candidates = sum(len(g.candidates) for g in self.test.groups) if self.test else _USUAL_CANDIDATES
        return machine.scoring(self.evaluation.recipe, candidates * _TOKENS_OF_A_CANDIDATE)


@dataclass(kw_only=True, eq=False)
class Time(Measurement):
    threads: int
    """Not the scheduler's share, which depends on how many stages are left."""

    kind = "speed"
    runs_alone = True

    def has_output(self) -> bool:
        """A timing that other work disturbed has no metric, and is taken again."""
        return any(stored["metrics"] for stored in self._stored())

    def measure(self, resources: Resources) -> Analysis:
        torch.set_num_threads(self.threads)
        request, evaluation = self.evaluation.request(resources.device), self.evaluation.result()
        if isinstance(request, StoryRequest):
            return time_sampling(request, evaluation)
        return time_translation(request, evaluation)

    def cost(self, machine: Machine) -> Cost:
        evaluation = self.evaluation
        writes_stories = issubclass(task_class(evaluation.recipe.task), TextTask)
        timed = STORY_BATCHES * STORIES_IN_A_BATCH if writes_stories else LEAST_DOCUMENTS
        limit = min(evaluation.limit or timed, timed)
        return machine.evaluation(evaluation.recipe, evaluation.sizes, limit, judges=0)
