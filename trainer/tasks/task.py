"""What the loop needs from a task. A task knows nothing of Ray, DeepSpeed or MLflow."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.stream import Draw, HeldOut, Rows, TrainingStream
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError
from longloom.keys import declared_keys, keys_of
from longloom.plugins import Allowed, is_import_path, required_plugin
from longloom.storage.identity import shareable_name
from longloom.trainer.adapters import add_adapters
from longloom.trainer.backbones.half_weights import hold_frozen_in_bf16
from longloom.trainer.hardware import choose_device
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import Card, find_model, shareable_metrics
from longloom.trainer.record.weights_file import WeightsFile
from longloom.trainer.registry import base_of, built_in_task
from longloom.trainer.tensor_file import TensorFile

Item = TypeVar("Item")
Report = Callable[[float, float], None]
"""Is told how much is done, and of how much."""

_WEIGHTS = WeightsFile("model", prefix="")


class Batch(Protocol):
    """A dataclass of tensors that the task's model takes."""

    @property
    def counts(self) -> dict[str, int]:
        """For each term, what its sum is divided by. `tokens` and `truncated_texts` are logged if there."""


@dataclass(frozen=True)
class Coverage:
    """What a task makes of one record, found without a model or a teacher."""

    characters: int
    cut_characters: int = 0
    """Those that lie outside the window."""
    prompt_cut: bool = False
    unserved: Mapping[str, str] = field(default_factory=dict)
    """The losses that the record gives no example, each with what it needs and the remedy."""


TOKENS_OF_A_PAIR = 60
"""Of sentences, in a `Workload`."""


class Workload(NamedTuple):
    """What a study's estimates of time and disk need to know."""

    tokens: float
    """For each record of a batch, its negatives included."""
    networks: int = 1
    vocabulary: int = 256
    """Of a `random` backbone."""


@dataclass
class NoKeys:
    pass


class Task:
    """What is learnt: a model, its batches and its losses.

    For a network of your own, set `terms`, and write `new_model` and `batch`. It is then saved, resumed,
    sharded and evaluated like any other. For text in and text out, `TextTask` is less work.

    The model's `forward` takes a batch, and returns each term summed over that batch. The loop divides by
    the term's count over all workers. For ZeRO, `forward` must call the same modules whatever the batch.
    """

    Keys: ClassVar[type] = NoKeys
    """A class of the task's recipe keys, a line each, such as `size: int = 8`. They become `self.keys`."""
    terms: Mapping[str, float] = {"loss_task": 1.0}
    """The sums that the model returns, each with its weight in the loss. With weight 0 it is only logged."""
    corpus_kinds: ClassVar[tuple[str, ...]] = ("stories", "books")
    """The kinds of corpus that it can learn from, as `prepare` names them."""
    default_metrics: ClassVar[Sequence[Any]] = ()
    """What is evaluated unless the recipe says otherwise. By default, each term on held-out records."""
    card_class: ClassVar[type[Card]] = Card
    takes_distil: ClassVar[bool] = False
    """Whether it can learn from another model's translations."""
    takes_negatives: ClassVar[bool] = False
    """Whether its batches can hold the negatives that objectives make."""

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        """To go on from `checkpoint` if given. Bad input should be found here, before any work."""
        self.recipe = recipe
        self.corpus = corpus
        self.checkpoint = checkpoint
        self.keys: Any = recipe.keys(declared_keys(type(self)))
        self.origin = checkpoint or (find_model(recipe.init) if recipe.init else None)
        """The trained model that it starts from, if any."""
        self.backbone_folder: Path | None = None
        """Of the recipe's backbone, if the weights come from there."""
        self.needs_starting_values = True
        """False where the trained weights will be overwritten, so that no work need go into them."""

    @staticmethod
    def new_model(keys: Any) -> nn.Module:
        """The untrained model. torch is seeded beforehand, so that every worker makes the same one."""
        raise InputError("A task needs the static method `new_model(keys)`, or else TextTask as its base.")

    def batch(self, draws: Sequence[Draw]) -> Batch:
        """A dataclass of tensors with a dict `counts`, which has each term's count.

        A draw has the `record`, and `random`, a numpy generator. Take all chance from that, and the run
        resumes exactly on any number of workers.
        """
        raise InputError(f"{type(self).__name__} needs the method `batch(self, draws)`.")

    def micro_batches(self, draws: Sequence[Draw]) -> Sequence[Any]:
        return [self.batch(group) for group in in_micro_batches(draws, self.recipe)]

    def empty_batch(self) -> Any:
        """What a rank runs while the others have more to do. Its counts are 0, and its sums are ignored."""
        batch: Any = self.batch([HeldOut(self.corpus, "train", 1)[0]])
        if not is_dataclass(batch) or not isinstance(getattr(batch, "counts", None), dict):
            raise InputError(f"A batch of {self.recipe.task} must be a dataclass with a dict `counts`.")
        real: Any = batch
        return replace(real, counts=dict.fromkeys(real.counts, 0))

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether its batches can be filled up to a few shapes, as `compile` needs."""
        return False

    @property
    def obstacle_to_compiling(self) -> str | None:
        """Where `compile=true` has no effect, if it has none here."""
        if not self.has_fixed_shapes:
            return "on this model, whose batches cannot be given a fixed shape"
        if self.recipe.objectives:
            return "with objectives, which would take the filler for text"
        return "at zero=3, which moves the weights in every step" if self.recipe.zero == 3 else None

    @property
    def longest_sequence(self) -> int:
        """In tokens, on either side."""
        return self.recipe.max_tokens

    @property
    def notices(self) -> list[str]:
        """What a run should say of its model before it starts."""
        return []

    @property
    def loads_by_layer(self) -> bool:
        """Whether ZeRO-3 can shard its weights as they are loaded."""
        return False

    def build_model(self) -> nn.Module:
        """With the weights that the run starts from."""
        torch.manual_seed(self.recipe.seed)
        model = self.new_model(self.keys)
        if self.origin:
            remedy = "" if self.checkpoint else "Give `init` a model of this task, and the keys that it had."
            _WEIGHTS.load(self.origin, model, remedy)
        return model

    def expect_adapters(self, checkpoint: Path) -> None:
        """The model will be given the trained weights that are stored there."""
        self.needs_starting_values = False

    def skeleton(self) -> nn.Module | None:
        """What `adapt` would give adapters, on the meta device. None if that takes the real model."""
        return None

    def adapt(self, model: nn.Module) -> None:
        """Give the model the recipe's adapters. What this leaves unfrozen is trained beside them."""
        add_adapters(model, self.recipe.lora, self.recipe.seed)

    def save_model(self, state: Mapping[str, Tensor], step: int, folder: Path) -> None:
        """A model folder, from all parameters and buffers. In a run, the ranks share the work instead."""
        for file in self.weight_files(state):
            file.write(folder)
        self.describe_model(step, folder)

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        """Where each tensor is stored. Parameters may have no values yet, so pass them as they are."""
        return [_WEIGHTS.of(state)]

    def describe_model(self, step: int, folder: Path) -> None:
        """Write the rest of a model folder."""
        # `batch` may go by any key of the recipe, and must find the same when the model is evaluated.
        fields = self.card_fields(step)
        fields["keys"] = self.recipe.task_values() | {"backbone": shareable_name(self.recipe.backbone)}
        Card(**fields).write(folder)

    def card_fields(self, step: int) -> dict[str, Any]:
        """Those that every card has."""
        fields = {
            "task": self.recipe.task,
            "step": step,
            "corpus_fingerprint": self.corpus.fingerprint,
            "max_tokens": self.recipe.max_tokens,
            "metrics": shareable_metrics(self.recipe),
        }
        if is_import_path(self.recipe.task):
            own = keys_of(declared_keys(type(self)))
            keys = {name: value for name, value in self.recipe.plugin_keys.items() if name in own}
            fields |= {"base": base_of(type(self)), "keys": keys}
        return fields

    @classmethod
    def load(cls, folder: Path, *, device: str, precision: str, plugins: Allowed) -> Any:
        """What `longloom.load` returns."""
        keys = Recipe(plugin_keys=Card.read(folder).keys).keys(declared_keys(cls))
        with torch.random.fork_rng(devices=[]):
            model = cls.new_model(keys)
        _WEIGHTS.load(folder, model)
        return model.to(choose_device(device)).eval()

    @classmethod
    def batch_parts(cls, recipe: Recipe, corpus: Corpus) -> Mapping[str, int]:
        """How many samples of a batch come from each part of the corpus. By default, each part's share."""
        shards = corpus.shards("train")
        sizes = {part: sum(s.draws for s in shards if s.part == part) for part in corpus.parts("train")}
        if len(sizes) < 2:
            return dict.fromkeys(sizes or [""], recipe.batch)
        smaller, larger = sorted(sizes, key=sizes.__getitem__)
        share = min(max(1, round(recipe.batch * sizes[smaller] / sum(sizes.values()))), recipe.batch - 1)
        return {smaller: share, larger: recipe.batch - share}

    @classmethod
    def uses_teacher(cls, recipe: Recipe) -> bool:
        """Whether training needs the teacher's embeddings."""
        return False

    @classmethod
    def workload(cls, recipe: Recipe, record_tokens: float) -> Workload:
        return Workload(min(record_tokens, recipe.max_tokens))

    def fill_caches(
        self, shards: Sequence[Shard], report: Report, parallel_map: ParallelMap | None = None
    ) -> None:
        """Compute, once and ahead of them, whatever the run's batches from these shards will look up."""

    def prefetch(self, shards: Iterable[Shard]) -> None:
        """Start to bring that to this node, if it is remote."""

    def coverage(self, draw: Draw) -> Coverage | None:
        """How much of the record fits the window, and which losses it gives no example. None if unknown."""
        return None


def in_micro_batches(items: Sequence[Item], recipe: Recipe) -> list[Sequence[Item]]:
    size = recipe.micro_batch or recipe.batch
    return [items[start : start + size] for start in range(0, len(items), size)]


def check_window(recipe: Recipe, positions: int) -> None:
    if recipe.max_tokens > positions:
        raise InputError(
            f"max_tokens is {recipe.max_tokens}, but the model has {positions} positions. Lower it."
        )


def task_class(name: str) -> type[Task]:
    """For one of Longloom's names, or for an import path that the user has named."""
    if not is_import_path(name):
        return built_in_task(name)
    found = required_plugin(name, (), "This run").load()
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise InputError(f"{name} is no task. Derive a class from longloom.TextTask or longloom.Task.")
    for method in ("texts", "new_model"):  # They are called where there is no task, as by `load`.
        if inspect.isfunction(inspect.getattr_static(found, method, None)):
            raise InputError(f"{name}: put @staticmethod above `{method}`, and give it no `self`.")
    return found


def check_corpus_kind(task: str, corpus: Corpus) -> None:
    kinds = task_class(task).corpus_kinds
    if corpus.kind not in kinds:
        commands = " or ".join(f"`longloom prepare {wanted}`" for wanted in kinds)
        raise InputError(
            f"{corpus.path} is a corpus of the kind '{corpus.kind}', and the task {task} needs one made by "
            f"{commands}."
        )


def make_task(recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> Task:
    check_corpus_kind(recipe.task, corpus)
    if recipe.distil and not task_class(recipe.task).takes_distil:
        raise InputError(f"The task {recipe.task} cannot learn from a model's translations. Drop distil.")
    task = task_class(recipe.task)(recipe, corpus, checkpoint)
    if not hasattr(task, "recipe"):
        raise InputError(
            f"{recipe.task}: begin `__init__` with `super().__init__(recipe, corpus, checkpoint)`."
        )
    return task


def model_to_train(task: Task) -> nn.Module:
    """With the recipe's adapters, and its frozen weights in the recipe's precision."""
    model = task.build_model()
    if task.recipe.lora.rank:
        task.adapt(model)
    if task.recipe.weights == "bf16":
        hold_frozen_in_bf16(model)
    return model


def training_stream(recipe: Recipe, corpus: Corpus) -> TrainingStream:
    check_corpus_kind(recipe.task, corpus)
    parts = task_class(recipe.task).batch_parts(recipe, corpus)
    return TrainingStream(
        corpus, seed=recipe.seed, batch=parts, lanes=recipe.lanes, window=recipe.shuffle_window
    )


def validation_set(recipe: Recipe, corpus: Corpus) -> HeldOut:
    return HeldOut(corpus, "val", recipe.validation_limit)


def rows_read(recipe: Recipe, corpus: Corpus, shards: Sequence[Shard]) -> Rows:
    """The records that a run reads in validation and, unless `shards` holds no others, in training."""
    rows = validation_set(recipe, corpus).rows_reached()
    if not rows.keys() >= set(shards):
        rows |= training_stream(recipe, corpus).rows_reached(recipe.last_step)
    return rows
