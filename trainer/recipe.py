"""The keys that every recipe has. A task or an objective declares its own beside its code."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeVar

from longloom.code_digest import code_digest
from longloom.errors import InputError
from longloom.keys import filled, get_value, key, keys_of, split_list
from longloom.plugins import Plugin, is_import_path
from longloom.storage.formats import Format
from longloom.trainer.rule_names import spelt_out

Keys = TypeVar("Keys")

# Version 2 adds plug-ins and their keys.
# Version 3 adds the heads' keys, built-in objectives and rules, and the judge of coherence.
RECIPE_FORMAT = Format("longloom-recipe", 3)
DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("auto", "fp32", "bf16")
INT8 = "int8"
"""A precision in which story models can write and be scored, but not train."""


def with_options(section: Any, **options: Any) -> Any:
    """A copy of a section of keys, with the options that are not None checked and in their place."""
    keys = keys_of(type(section))
    given = {name: keys[name].parse(value) for name, value in options.items() if value is not None}
    return replace(section, **given)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


@dataclass
class RandomModel:
    width: int = key(32, "The width of a `random` backbone.", ge=1)
    layers: int = key(2, "Its layers, in the encoder and in the decoder.", ge=1)
    heads: int = key(2, "Its attention heads.", ge=1)

    def check(self) -> None:
        if self.width % self.heads:
            raise InputError(
                f"random_model.width ({self.width}) must be a multiple of its heads ({self.heads})."
            )


@dataclass
class Lora:
    rank: int = key(0, "The rank of the adapters. At 0 the whole model is trained.", ge=0)
    alpha: float | None = key(None, "An adapter counts alpha / rank times. By default twice the rank.", gt=0)
    dropout: float = key(0.0, "On an adapter's input.", ge=0, lt=1)
    targets: list[str] = key(
        [], "The layers to adapt, such as `[q_proj, v_proj]`. By default all linear ones but the output."
    )

    @property
    def scale(self) -> float:
        return self.alpha / self.rank if self.alpha else 2.0


@dataclass
class Chat:
    template: bool = key(True, "Whether a backbone that has a chat template reads its prompts in it.")
    system: str | None = key(None, "The system message. By default the template's own, if it has one.")


@dataclass
class Judges:
    relatedness: str | None = key(None, "The run folder of the judge behind the metric `relatedness`.")
    order: str | None = key(None, "The same for the metric `order`.")
    coherence: str | None = key(None, "The same for the metric `coherence`.")


ASPECTS = tuple(keys_of(Judges))


def rule_name(rule: Any) -> str:
    """One of Longloom's decoding rules with all its parameters, or a user's as a plug-in."""
    return spelt_out(rule) if isinstance(rule, str) and not is_import_path(rule) else Plugin.of(rule)


@dataclass
class Sampling:
    """Stored with the model, as the defaults of `generate` and `evaluate`."""

    top_p: float = key(0.9, "The probability mass of the nucleus that tokens are drawn from.", gt=0, le=1)
    temperature: float = key(0.7, "Divides the logits. 0 is greedy.", ge=0)
    max_tokens: int = key(512, "The length of the longest story.", ge=2)
    seed: int = key(0, "A story depends on this and on its prompt's place in the list.", ge=0)
    rules: list[str] = key([], "Decoding rules: Longloom's, such as `top-k=50`, or your own by import path.")

    def changed(self, rules: Any = None, **options: Any) -> Self:
        """`rules` replace the present ones. They are what the user has named, so they may be imported."""
        changed = with_options(self, **options)
        if rules is not None:
            parts = (split_list(item) if type(item) is str else [item] for item in as_list(rules))
            listed = [rule for part in parts for rule in part]
            changed.rules = [rule_name(rule) for rule in listed if rule not in ("", "none")]
        return changed

    def to_json(self) -> dict[str, Any]:
        """Without rules, it equals what every release has stored, so that evaluations compare."""
        return {name: value for name, value in vars(self).items() if value != []}

    def settings(self) -> dict[str, Any]:
        """What an evaluation depends on. Two rules of one name are told apart by their code."""
        rules = [
            f"{rule}@{code_digest(rule.load())}" if isinstance(rule, Plugin) else rule for rule in self.rules
        ]
        return replace(self, rules=rules).to_json()

    def __repr__(self) -> str:
        """Labels of stored evaluations are made from it."""
        return f"Sampling({', '.join(f'{name}={value!r}' for name, value in self.settings().items())})"


@dataclass
class Evaluation:
    actors: int = key(1, "Ray actors that evaluate checkpoints. 0 switches evaluation off.", ge=0)
    split: Literal["train", "val", "test"] = key("val", "The split that they evaluate.")
    limit: int | None = key(500, "How many of its records they take. `null` is all.", ge=1)
    batch: int = key(32, "How many records an actor works on at once.", ge=1)
    metrics: list[str] = key([], "Names of metrics, or import paths of your own. By default the task's.")
    gpus: float = key(0.0, "The share of a GPU for each actor. At 0 they share the workers'.", ge=0, le=1)


@dataclass
class Tracking:
    enabled: bool = key(True, "Whether the run appears in MLflow.")
    experiment: str = key("longloom", "Its MLflow experiment.")


@dataclass
class Recipe:
    format_version: int = key(RECIPE_FORMAT.version, "The version of the recipe format.", free=True)
    task: str = key("hint", "One of Longloom's tasks, or the import path of your own.")
    objectives: list[str] = key([], "Further losses: `repetition`, or your own by import path.")
    data: str = key("", "The corpus. It may move, but its fingerprint must stay.", free=True)
    out: str = key("", "The run folder, at a path or in `s3://`.", free=True)

    backbone: str = key(
        "facebook/bart-base",
        "A model on the hub or in a folder: causal or encoder-decoder, or an encoder for a judge. "
        "Or `random`, which translation needs.",
    )
    pretrained: bool = key(True, "`false` takes the backbone's shape and tokenizer, with random weights.")
    init: str | None = key(
        None, "A run or a model to start from, in place of `backbone`. A translator must fit the recipe."
    )
    random_model: RandomModel = key(RandomModel)
    lora: Lora = key(Lora)
    chat: Chat = key(Chat)
    dropout: float | None = key(
        None,
        "By default the model's own. For translation, that of embeddings and residual branches.",
        ge=0,
        lt=1,
    )
    max_tokens: int = key(
        512, "The window on each side. A story loses trailing sentences whole, and a prompt its start.", ge=8
    )
    teacher: str | None = key(
        None, "The sentence-transformers model that says how alike sentences are. By default the corpus's."
    )
    distil: str | None = key(
        None, "A translator learns from this model's translations: a run, a folder or a name on the hub."
    )
    cache: str | None = key(
        None,
        "Where a teacher's embeddings or translations and the vocabulary go, which every worker must reach. "
        "By default CORPUS/cache, or OUT/cache for a corpus on a web server.",
        free=True,
    )

    steps: int | None = key(
        None, "The length of the run. Changing it recomputes the schedule.", ge=1, free=True
    )
    epochs: float = key(
        5.0, "The length without `steps`. Of two parts of a corpus, the slower counts.", gt=0, free=True
    )
    patience: int | None = key(
        None, "Stop once so many checkpoints in a row have no better validation loss.", ge=1, free=True
    )
    batch: int = key(10, "The batch size in records, over all workers. Negatives come on top.", ge=1)
    seed: int = key(0, "Fixes the order, negatives, canvases, dropout and random weights.", ge=0, lt=2**63)
    lanes: int = key(64, "The streams that an epoch is cut into, and so the most workers.", ge=1)
    shuffle_window: int = key(1000, "How many records of a lane are shuffled together.", ge=1)
    optimizer: Literal["adam", "sm3", "muon"] = key(
        "adam", "`adam`, `sm3`, or `muon`, which is Muon for linear layers and Adam for the rest."
    )
    lr: float = key(3e-5, "The peak learning rate.", ge=0)
    schedule: Literal["linear", "cosine", "quadratic-warmup"] = key(
        "linear",
        "`linear` and `cosine` rise and then fall to 0. `quadratic-warmup` rises as a square and then stays.",
    )
    warmup: int = key(0, "The steps taken to reach the peak rate.", ge=0)
    momentum: float = key(0.9, "SM3's momentum, or Adam's β1.", gt=0, lt=1)
    adam_beta2: float = key(0.999, "Adam's β2.", ge=0, lt=1)
    adam_epsilon: float = key(1e-6, "Adam's ε.", gt=0)
    weight_decay: float = key(0.0, "Decoupled, as in AdamW.", ge=0)
    clip: float = key(1.0, "The largest gradient norm. 0 switches clipping off.", ge=0)

    cluster: str | None = key(
        None,
        "HOST:PORT of a Ray head, `auto`, or `none` for this process alone. By default `RAY_ADDRESS`, "
        "or else a private Ray.",
        free=True,
    )
    workers: int = key(1, "Training processes, each with one GPU. A launcher overrules it.", ge=1, free=True)
    threads: int | None = key(
        None,
        "CPUs for each worker. By default this machine's are shared out, or 1 on a cluster.",
        ge=1,
        free=True,
    )
    device: str = key("auto", "`cpu`, `cuda`, or GPUs if there are any.", choices=DEVICES, free=True)
    precision: str = key(
        "auto",
        "`fp32`, `bf16`, or bf16 where the hardware has it. The choice is kept on resuming.",
        choices=PRECISIONS,
        free=True,
    )
    weights: Literal["fp32", "bf16"] = key(
        "fp32", "`bf16` halves the frozen weights. Trained ones stay in fp32.", free=True
    )
    zero: int = key(0, "The ZeRO stage, 0 to 3.", ge=0, le=3, free=True)
    micro_batch: int | None = key(
        None, "The most examples in one forward pass. By default a worker's whole share.", ge=1, free=True
    )
    micro_batch_tokens: int = key(8192, "For translation, also the most tokens in one.", ge=1, free=True)
    activation_checkpointing: bool = key(
        False, "Recompute each layer in the backward pass, to save memory.", free=True
    )
    compile: bool = key(
        False, "Compile the step at start-up, and on a GPU replay it as a CUDA graph.", free=True
    )
    deepspeed: str | None = key(None, "A JSON file of your own DeepSpeed settings.", free=True)
    restarts: int = key(3, "How often the workers start again after one has died.", ge=0, free=True)
    wait_for_nodes: int = key(
        0, "Seconds to wait for an autoscaler. At 0, too small a cluster is refused.", ge=0, free=True
    )
    peer_timeout: int = key(
        1800, "Seconds to wait for a silent worker. Saving a checkpoint must take less.", ge=1, free=True
    )

    log_every: int = key(10, "Steps between lines of `metrics.jsonl`.", ge=1, free=True)
    checkpoint_every: int = key(
        1000, "Steps between checkpoints. The last step has one too.", ge=1, free=True
    )
    keep_checkpoints: int = key(
        2, "How many of the newest are kept, besides the best. Lowering it deletes none.", ge=1, free=True
    )
    validation_limit: int | None = key(1000, "Records behind the validation loss. `null` is all.", ge=1)
    evaluation: Evaluation = key(Evaluation, free=True)
    judges: Judges = key(Judges, free=True)
    sampling: Sampling = key(Sampling, free=True)
    tracking: Tracking = key(Tracking, free=True)

    plugin_keys: dict[str, Any] = field(default_factory=dict, metadata={"is_key": False})
    """The keys of the task and the objectives, as plain values, so that a recipe opens without their code."""
    stored_in: str = field(default="", compare=False, metadata={"is_key": False})
    """The run folder whose own `recipe.yaml` this was read from, if any."""

    @property
    def last_step(self) -> int:
        if self.steps is None:
            raise ValueError("The schedule's length is known only once the recipe has met its corpus.")
        return self.steps

    @property
    def plugins(self) -> list[Plugin]:
        """The code that the user has named in it."""
        names = self.task, *self.objectives, *self.sampling.rules, *self.evaluation.metrics
        return [name for name in names if isinstance(name, Plugin)]

    def code_digests(self) -> dict[str, str]:
        """Of the user's code that shapes the weights, by import path."""
        own = [name for name in (self.task, *self.objectives) if isinstance(name, Plugin)]
        return {str(plugin): code_digest(plugin.load()) for plugin in own}

    def keys(self, section: type[Keys], prefix: str = "") -> Keys:
        """The values of a task's or an objective's keys."""
        return filled(section, self.plugin_keys, prefix)

    def task_values(self) -> dict[str, Any]:
        """The keys that a task may go by, apart from those that name code or other models."""
        common = keys_of(Recipe)
        others = {name for name in common if common[name].free}
        others |= {"task", "objectives", "init", "teacher", "distil"}
        return {name: value for name, value in self.values().items() if name not in others}

    @classmethod
    def of_task(cls, task: str, values: Mapping[str, Any]) -> Self:
        """Undoes `task_values`."""
        own = {name: value for name, value in values.items() if name not in keys_of(Recipe)}
        return replace(filled(cls, values), task=task, plugin_keys=own)

    def values(self) -> dict[str, Any]:
        """By dotted key."""
        return {name: get_value(self, name) for name in keys_of(Recipe)} | self.plugin_keys
