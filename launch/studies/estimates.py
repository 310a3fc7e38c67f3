"""Rough time and disk for a stage, from its arithmetic and this machine's speed at multiplying matrices."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import torch

from longloom.data_shards.corpus import Corpus
from longloom.launch.studies.study_file import CorpusSpec
from longloom.storage.hub import cached_folder
from longloom.trainer.hardware import choose_device, choose_precision, matmul_rate
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.task import task_class

_SECONDS_TO_START = 15
_BYTES_IN_A_TOKEN = 4.3
_BASE_PARAMETERS = 140e6  # For a backbone that is not on this machine yet.
_TEACHER_PARAMETERS, _TEACHER_BYTES_A_TOKEN = 11e6, 50
_PARAPHRASER_PARAMETERS = 250e6
_ACTIVE = 0.7  # The share of the weights that a token meets: one side's layers, and no embedding.
_TRAINING_YIELD = {"cpu": 0.75, "cuda": 0.15}  # Of the speed at large matrices.
_DECODING_YIELD = {"cpu": 0.2, "cuda": 0.003}


@dataclass(frozen=True)
class Cost:
    seconds: float
    disk: float
    """In bytes, as is the memory."""
    memory: float = 1.5e9


@dataclass(frozen=True)
class Sizes:
    records: int
    held_out: int
    tokens: float
    """In a record."""

    @classmethod
    def of(cls, corpus: Corpus | None, source: CorpusSpec, split: str) -> "Sizes":
        if corpus is None:
            return cls(source.records, source.held_out, source.tokens)
        sides = ("source", "target", "sentences")
        texts = (
            " ".join([record.get("prompt", ""), *(text for side in sides for text in record.get(side, ()))])
            for record in corpus.records(split, 50)
        )
        tokens = fmean([len(text.encode()) for text in texts] or [0]) / _BYTES_IN_A_TOKEN
        return cls(corpus.splits["train"], corpus.splits[split], tokens)


class Machine:
    """One worker's share of this machine."""

    def __init__(self, device: str, precision: str, threads: int) -> None:
        has_none = device == "cuda" and not torch.cuda.is_available()  # They are on the cluster.
        self.device, self._threads = choose_device("cpu" if has_none else device), threads
        self._precision = choose_precision(precision, self.device)

    @classmethod
    def of(cls, recipe: Recipe) -> "Machine":
        return cls(recipe.device, recipe.precision, recipe.threads or 1)

    @cached_property
    def flops(self) -> float:
        return matmul_rate(self.device, self._precision, self._threads)

    def training(self, recipe: Recipe, sizes: Sizes) -> Cost:
        weights, steps = _parameters(recipe), steps_of(recipe, sizes)
        checkpoints = math.ceil(steps / recipe.checkpoint_every)
        validated = checkpoints * min(sizes.held_out, recipe.validation_limit or sizes.held_out)
        tokens = (3 * steps * recipe.batch + validated) * _example_tokens(recipe, sizes) / recipe.workers
        seconds = self._seconds(weights, tokens, _TRAINING_YIELD) + checkpoints * weights / 2e7
        kept = min(checkpoints, recipe.keep_checkpoints + 1)
        return Cost(_SECONDS_TO_START + seconds, weights * (4 + 12 * kept), 1.5e9 + 30 * weights)

    def evaluation(self, recipe: Recipe | None, sizes: Sizes, limit: int | None, judges: int) -> Cost:
        """Without a recipe, of the references."""
        tokens = min(sizes.held_out, limit or sizes.held_out) * sizes.tokens
        weights = _parameters(recipe) if recipe else 0
        seconds = self._seconds(weights, tokens, _DECODING_YIELD)
        seconds += self._seconds(_TEACHER_PARAMETERS + judges * _BASE_PARAMETERS, tokens, _TRAINING_YIELD)
        return Cost(_SECONDS_TO_START + seconds, 20 * tokens, 2.5e9 + 8 * weights)

    def scoring(self, recipe: Recipe, tokens: float) -> Cost:
        """Of given texts, in one pass."""
        weights = _parameters(recipe)
        return Cost(
            _SECONDS_TO_START + self._seconds(weights, tokens, _TRAINING_YIELD), 0, 2.5e9 + 8 * weights
        )

    def paraphrasing(self, tokens: float) -> Cost:
        """Of a sentence or two of each story, which the filter then reads."""
        seconds = self._seconds(_PARAPHRASER_PARAMETERS, tokens / 2, _DECODING_YIELD)
        return Cost(_SECONDS_TO_START + seconds, 10 * tokens, 2.5e9 + 8 * _PARAPHRASER_PARAMETERS)

    def teaching(self, tokens: float) -> Cost:
        seconds = self._seconds(3 * _TEACHER_PARAMETERS, tokens, _TRAINING_YIELD)  # It runs in fp32.
        return Cost(_SECONDS_TO_START + seconds, _TEACHER_BYTES_A_TOKEN * tokens)

    def _seconds(self, weights: float, tokens: float, yields: dict[str, float]) -> float:
        return 2 * _ACTIVE * weights * tokens / (self.flops * yields[self.device.type])


def preparation(file_bytes: float | None, source: CorpusSpec) -> Cost:
    size = source.records * source.tokens * _BYTES_IN_A_TOKEN if file_bytes is None else file_bytes
    return Cost(_SECONDS_TO_START + size / 2e6, 1.5 * size)


def steps_of(recipe: Recipe, sizes: Sizes) -> int:
    return recipe.steps or math.ceil(recipe.epochs * sizes.records / recipe.batch)


def _example_tokens(recipe: Recipe, sizes: Sizes) -> float:
    return task_class(recipe.task).workload(recipe, sizes.tokens).tokens


def _parameters(recipe: Recipe) -> float:
    _, bodies, vocabulary = task_class(recipe.task).workload(recipe, 0)
    if recipe.backbone == "random":
        shape = recipe.random_model
        return bodies * shape.width * (28 * shape.layers * shape.width + vocabulary)
    folder = Path(recipe.backbone)
    if not folder.is_dir():
        try:
            folder = cached_folder(recipe.backbone, ["config.json"]) or folder
        except ValueError:  # No name that the hub could have, which the stage's check reports.
            return _BASE_PARAMETERS
    return bodies * (
        sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 4 or _BASE_PARAMETERS
    )
