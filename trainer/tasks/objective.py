"""Objectives: further losses that a recipe adds to any task."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.errors import InputError
from longloom.keys import Key, declared_keys, key, keys_of
from longloom.plugins import describe_failure, required_plugin
from longloom.trainer.backbones.output_layer import OutputLayer
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.weights_file import WeightsFile
from longloom.trainer.registry import OBJECTIVES
from longloom.trainer.tasks.task import Task
from longloom.trainer.tensor_file import TensorFile


@dataclass
class Predictions:
    """What a model predicts in one micro-batch: the next tokens, the tokens to insert, or texts' classes."""

    states: Tensor
    """[predictions, width]: the last hidden state behind each."""
    labels: Tensor
    """[predictions]: the right answer. For an insertion slot, the token that is taught most."""
    texts: Tensor
    """[predictions]: the number of the text that each belongs to. A text's predictions are in its order."""
    head: Callable[[Tensor], Tensor]
    """Turns the states into logits."""
    batch: Any = None
    """The task's own batch."""
    negatives: "Predictions | None" = None
    """For an objective with a `negative`: those of each negative's last sentence. Their `texts` are the
    numbers of the human texts that they were made from."""

    @cached_property
    def logits(self) -> Tensor:
        """[predictions, vocabulary or classes], in fp32. They take memory, so they are made only if read."""
        return self.head(self.states).float()

    def losses(self) -> Tensor:
        """[predictions]: each label's negative log-probability. Without gradients it takes little memory."""
        if isinstance(self.head, OutputLayer):
            return self.head(self.states, self.labels, each=True)
        return F.cross_entropy(self.logits, self.labels, reduction="none")


@dataclass(frozen=True)
class Source:
    """The human story from which an objective makes a negative."""

    prompt: str
    sentences: Sequence[str]
    """Those that fit the window, in the corpus's style."""
    language: str
    random: np.random.Generator
    """Take all chance from this, and the run resumes exactly on any number of workers."""


NegativeMaker = Callable[[Source], Sequence[str] | None]


class Objective(nn.Module):
    """A further loss for any task. Write `forward`, and name the class under the recipe's `objectives`.

    Its name is the class's in snake case, such as `my_loss` for `MyLoss`. It is logged as `loss_my_loss`,
    and its keys are `my_loss.weight` and so on. Its parameters are trained, sharded and saved with the model.
    A plain function of the predictions is an objective too.
    """

    @dataclass
    class Keys:
        """Derive from this to add keys. Their values are `self.keys`."""

        weight: float = key(1.0, "The objective's weight in the loss. At 0 it is only logged.", ge=0)

    def __init__(self, keys: Any, width: int) -> None:
        """`width` is that of the model's states. Make any layers here."""
        super().__init__()
        self.keys = keys

    def forward(self, predictions: Predictions) -> Tensor:
        """The loss of each prediction, [predictions]. The loop sums them, and divides by `count`.

        There may be no predictions. For ZeRO, call the same layers and read `logits` either always or never.
        """
        raise InputError(f"{type(self).__name__} needs the method `forward(self, predictions)`.")

    @staticmethod
    def negative(story: Source, keys: Any) -> Sequence[str] | None:
        """Optional, for story models: the sentences of a text that ends in one which should not be written.

        `forward` then gets `predictions.negatives`. What the text shares with the start of the story is
        computed once. With None, this story has no negative.
        """
        return None

    def count(self, batch: Any) -> int:
        """What a micro-batch adds to the number that the sum is divided by. By default, its predictions.

        With a count of your own, `forward` may return losses of any shape, which are summed.
        """
        if "predictions" not in batch.counts:
            raise InputError("For an objective, the task's batches need the count `predictions`.")
        return batch.counts["predictions"]


class _FunctionObjective(Objective):
    function: Callable[[Predictions], Tensor]

    def forward(self, predictions: Predictions) -> Tensor:
        return self.function(predictions)


class TaskModel(nn.Module):
    """A model that takes objectives. Its `forward` returns `sums | self.objective_sums(predictions)`."""

    def __init__(self, width: int) -> None:
        """`width` is that of the states in its `Predictions`."""
        super().__init__()
        self.width = width
        self.objectives = nn.ModuleDict()

    def objective_sums(
        self, predictions: Predictions, negatives: Sequence[Predictions] = ()
    ) -> dict[str, Tensor]:
        sums, unread = {}, iter(negatives)
        objective: Any
        for name, objective in self.objectives.items():
            has_negatives = _makes_negatives(type(objective))
            losses = objective(replace(predictions, negatives=next(unread)) if has_negatives else predictions)
            is_per_prediction = isinstance(losses, Tensor) and losses.shape == predictions.labels.shape
            has_own_count = isinstance(losses, Tensor) and type(objective).count is not Objective.count
            if not is_per_prediction and not has_own_count:  # A mean would be divided twice, and unnoticed.
                raise InputError(
                    f"The objective {name} must return a tensor with one loss for each prediction. "
                    'Leave out the mean or the sum, as with reduction="none".'
                )
            sums[_term(name)] = losses.float().sum()
        return sums


def objective_keys(path: str) -> Mapping[str, Key]:
    name, _, keys = _declared(path)
    return keys_of(keys, f"{name}.")


def negative_makers(recipe: Recipe) -> list[NegativeMaker]:
    """Of those of the recipe's objectives that have one, in their order."""
    return [
        partial(code.negative, keys=recipe.keys(keys, f"{name}."))
        for name, code, keys in map(_declared, recipe.objectives)
        if _makes_negatives(code)
    ]


def _makes_negatives(code: Any) -> bool:
    return getattr(code, "negative", Objective.negative) is not Objective.negative


class RecipeObjectives:
    """The objectives that a recipe adds to its task, as the loop needs them."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._declared: dict[str, tuple[Any, Any]] = {}
        self._modules = nn.ModuleDict()
        for path in task.recipe.objectives:
            name, code, keys = _declared(path)
            if name in self._declared or _term(name) in task.terms or hasattr(self._modules, name):
                raise InputError(f"The name of the objective {path}, {name}, is taken. Rename it.")
            if _makes_negatives(code) and not task.takes_negatives:
                raise InputError(
                    f"The objective {path} makes negatives of stories, which the task {task.recipe.task} "
                    "does not read. Drop it from objectives."
                )
            self._declared[name] = code, task.recipe.keys(keys, f"{name}.")

    @property
    def terms(self) -> dict[str, float]:
        """The task's and the objectives', each with its weight."""
        return {
            **self._task.terms,
            **{_term(name): keys.weight for name, (_, keys) in self._declared.items()},
        }

    def add_to(self, model: nn.Module) -> None:
        if not self._declared:
            return
        task = self._task
        if not isinstance(model, TaskModel):
            raise InputError(
                f"The model of {task.recipe.task} takes no objectives. Derive it from longloom.TaskModel."
            )
        torch.manual_seed(task.recipe.seed)  # Every rank must make the same layers.
        for name, (code, keys) in self._declared.items():
            if isinstance(code, type):
                objective = _made(code, keys, model.width)
            else:
                objective = _FunctionObjective(keys, model.width)
                objective.function = code
            # ZeRO waits for a gradient of every parameter that is trained.
            model.objectives[name] = objective if keys.weight else objective.requires_grad_(False)
            file = _weights_file(name)
            is_stored = task.checkpoint or (task.origin and file.path(task.origin).exists())
            if task.origin and is_stored and objective.state_dict():
                file.load(task.origin, objective)
        self._modules = model.objectives

    def count(self, batch: Any) -> None:
        """Add each objective's count to the batch's."""
        for name, objective in self._modules.items():
            batch.counts[_term(name)] = objective.count(batch)  # type: ignore[operator]

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        """The task's, and one for each objective that has weights. So the model opens without their code."""
        own = [_weights_file(name).of(state) for name in self._modules]
        rest = {name: tensor for name, tensor in state.items() if not name.startswith("objectives.")}
        return [*self._task.weight_files(rest), *(file for file in own if file.tensors)]


def _declared(path: str) -> tuple[str, Any, type]:
    """An objective's name, its class or function, and the class of its keys."""
    is_ours = path in OBJECTIVES
    code = resolve_name(OBJECTIVES[path]) if is_ours else required_plugin(path, (), "This run").load()
    is_class = isinstance(code, type) and issubclass(code, Objective)
    if not is_class and (isinstance(code, type | nn.Module) or not callable(code)):
        raise InputError(
            f"{path} is no objective. Name a class derived from longloom.Objective, or a function."
        )
    keys = declared_keys(code if is_class else Objective)
    if "weight" not in keys_of(keys):
        raise InputError(f"The keys of {path} lack `weight`. Write `class Keys(longloom.Objective.Keys):`.")
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", re.split("[:.]", path)[-1]).lower()
    return name, code, keys


def _made(kind: type[Objective], keys: Any, width: int) -> Objective:
    try:
        return kind(keys, width)
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"{kind.__name__} cannot be made. {describe_failure(error)}. Its `__init__(self, keys, width)` "
            "must begin with `super().__init__(keys, width)`."
        ) from error


def _term(name: str) -> str:
    return f"loss_{name}"


def _weights_file(name: str) -> WeightsFile:
    return WeightsFile(f"objective-{name}", prefix=f"objectives.{name}.")
