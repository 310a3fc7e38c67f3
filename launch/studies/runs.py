"""The stages that train a model and that score one."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.eval.evaluators.kinds import make_request, request_for_model
from longloom.eval.evaluators.request import Request, evaluate_here
from longloom.eval.findings import Findings
from longloom.eval.stories import score_references
from longloom.launch import job
from longloom.launch.distributed import in_process
from longloom.launch.preemption import stopped_at
from longloom.launch.ray import training
from longloom.launch.ray.actors import Actors
from longloom.launch.studies.estimates import Cost, Machine, Sizes
from longloom.launch.studies.fingerprints import tuning_mark
from longloom.launch.studies.stage import Resources, Stage
from longloom.launch.worker import set_allocator
from longloom.storage.locations import Location
from longloom.trainer.deepspeed_settings import read_settings
from longloom.trainer.plan import Run, resolved
from longloom.trainer.recipe import Judges, Recipe
from longloom.trainer.recipe_files import stored_recipe
from longloom.trainer.record.card import CARD, Card
from longloom.trainer.registry import FINE_TUNE
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.pretrained_translation.keys import FineTuneKeys
from longloom.trainer.tasks.task import make_task


@dataclass(kw_only=True, eq=False)
class Train(Stage):
    recipe: Recipe
    phase: str
    sizes: Sizes
    systems: list[str] = field(default_factory=list)

    kind = "train"

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.recipe.out)

    @property
    def output(self) -> Location:
        return self.run.path

    @property
    def tuning(self) -> str:
        """When only this changes, the finished run is tuned again."""
        return tuning_mark(self.recipe)

    @property
    def processes(self) -> int:
        evaluation = self.recipe.evaluation
        if self.recipe.workers == 1 and not evaluation.actors:
            return 0
        return self.recipe.workers + math.ceil(evaluation.actors * evaluation.gpus)

    def has_output(self) -> bool:
        return (self.run.model / CARD).exists() and self.result() == self.tuning

    def check(self) -> None:
        corpus = Corpus(self.recipe.data)
        recipe = resolved(replace(self.recipe, init=None), corpus)
        read_settings(recipe)
        make_task(recipe, corpus)
        job.check_evaluation(Run(recipe, corpus, self.run))

    def perform(self, resources: Resources) -> str:
        recipe = replace(
            self.recipe, threads=resources.threads, device=resources.device, cluster=resources.cluster
        )
        if self.processes:
            training.train(recipe, mirrored=False)
        else:
            set_allocator(recipe)
            in_process.train(recipe, mirrored=False)
        if not self.run.has_ended(stored_recipe(self.run)):
            raise stopped_at(self.run.checkpoints.latest().step)
        return self.tuning

    def cost(self, machine: Machine) -> Cost:
        return machine.training(self.recipe, self.sizes)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"kind": self.phase, "systems": self.systems, "seed": self.recipe.seed}


@dataclass(kw_only=True, eq=False)
class Evaluate(Stage):
    """Of a trained model or, with none, of the references."""

    model: Train | None
    recipe: Recipe
    """Says how to sample and to score."""
    model_mark: str
    """A fingerprint of the model and its decoding, whatever it is scored on."""
    system: str
    split: str
    limit: int | None
    metrics: list[str]
    judges: Judges
    label: str
    sizes: Sizes

    kind = "evaluate"

    @property
    def is_of_references(self) -> bool:
        return self.model is None

    @property
    def run(self) -> RunFolder:
        return (
            self.model.run if self.model else RunFolder(self.out / "runs" / f"references-{self.fingerprint}")
        )

    @property
    def output(self) -> Location:
        return self.run.evaluations

    @property
    def processes(self) -> int:
        actors = self.recipe.evaluation.actors
        return actors if actors > 1 and not self.is_of_references else 0

    def has_output(self) -> bool:
        return (self.output / f"{self.result()}.json").exists()

    def check(self) -> None:
        corpus = Corpus(self.recipe.data)
        if not corpus.splits[self.split]:
            raise InputError(f"The {self.split} split of {corpus.path} is empty. Choose another split.")
        known = [name for name in self.metrics if name not in vars(self.judges)]  # Judges come later.
        if self.model and known:
            self._request(resolved(self.recipe, corpus), 0, "cpu", known).changed({})

    def perform(self, resources: Resources) -> str:
        findings = self._of_references(resources) if self.is_of_references else self._of_model(resources)
        self.run.path.mkdir(parents=True, exist_ok=True)
        return findings.store(self.run, self.label)

    def cost(self, machine: Machine) -> Cost:
        judges = sum(map(bool, vars(self.judges).values()))
        return machine.evaluation(
            None if self.is_of_references else self.recipe, self.sizes, self.limit, judges
        )

    def request(self, device: str) -> Request:
        card = Card.read(self.run.model).with_plugins(self.recipe.plugins, self.run.model)
        if isinstance(card, StoryCard):
            card = replace(card, judges=self.judges, sampling=self.recipe.sampling, teacher=self._teacher)
        return self._request(card, card.step, device, self.metrics).changed({})

    def _of_model(self, resources: Resources) -> Findings:
        request = self.request(resources.device)
        request.check()
        if not self.processes:
            return evaluate_here(request)
        with Actors(self.processes, resources.threads, int(resources.device == "cuda")) as actors:
            return actors.evaluate(request, lambda done: None)

    def _of_references(self, resources: Resources) -> Findings:
        corpus, asked = Corpus(self.recipe.data), (self.split, self.limit, self.metrics)
        return score_references(
            corpus, *asked, teacher=self._teacher, judges=self.judges, device=resources.device
        )

    def _request(self, origin: Recipe | Card, step: int, device: str, metrics: list[str]) -> Request:
        return make_request(
            origin,
            model=self.run.model,
            step=step,
            corpus=Corpus(self.recipe.data),
            split=self.split,
            limit=self.limit,
            metrics=metrics,
            batch=self.recipe.evaluation.batch,
            device=device,
            precision=self.recipe.precision,
        )

    @property
    def _teacher(self) -> str:
        return self.recipe.teacher or Corpus(self.recipe.data).teacher


def translation_options(recipe: Recipe) -> dict[str, Any]:
    """How a recipe would have its backbone translate."""
    if recipe.task != FINE_TUNE:
        raise InputError(
            f"Only a pretrained translator can be scored untrained, and the task is {recipe.task}. Give that "
            "phase the recipe translate/fine-tune."
        )
    keys = recipe.keys(FineTuneKeys)
    return keys.settled_decoding().settings() | {"languages": keys.languages}


@dataclass(kw_only=True, eq=False)
class EvaluateUntrained(Evaluate):
    """Of a recipe's backbone, as it is."""

    @property
    def is_of_references(self) -> bool:
        return False

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.out / "runs" / f"untrained-{self.model_mark}")

    def check(self) -> None:
        super().check()
        self.request("cpu").check()

    def request(self, device: str) -> Request:
        return request_for_model(
            self.recipe.backbone,
            Corpus(self.recipe.data),
            metrics=self.metrics,
            options=translation_options(self.recipe),
            split=self.split,
            limit=self.limit,
            batch=self.recipe.evaluation.batch,
            device=device,
            precision=self.recipe.precision,
        )
