"""Every key of a recipe, with its default and its bounds."""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from longloom.errors import InputError
from longloom.storage.formats import Format

Section = TypeVar("Section")

RECIPE_FORMAT = Format("longloom-recipe", 1)
DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("auto", "fp32", "bf16")
INT8 = "int8"
"""A precision in which story models can write and be scored, but not train."""
HINT, BIG_BIRD, LEFT_TO_RIGHT = "hint", "big-bird", "left-to-right"
MULTI_TASK, DENOISING, PLAN_AND_WRITE, JUDGE = "multi-task", "denoising", "plan-and-write", "judge"
GRAMMAR = "grammar"
STORY_TASKS = (HINT, MULTI_TASK, DENOISING, PLAN_AND_WRITE)
TRANSLATION_TASKS = (BIG_BIRD, LEFT_TO_RIGHT)
ASPECTS = ("relatedness", "order")


def _key(default: Any, **rules: Any) -> Any:
    """Rules: bounds (`least`, `above`, `most`, `below`), `among`, and `free`: a resumed run may change it."""
    return field(default=default, metadata=rules)


def _changed(section: Section, given: Mapping[str, Any]) -> Section:
    """A section's settings, with those that are given and not None in their place."""
    changed = replace(cast(Any, section), **{key: value for key, value in given.items() if value is not None})
    check_bounds(changed)
    return changed


@dataclass
class RandomModel:
    """The size of the model when `backbone` is `random`."""

    width: int = _key(32, least=1)
    layers: int = _key(2, least=1)
    heads: int = _key(2, least=1)

    def check(self) -> None:
        if self.width % self.heads:
            raise InputError(
                f"random_model.width ({self.width}) must be a multiple of its heads ({self.heads})."
            )


@dataclass
class Objectives:
    order_weight: float = _key(0.0, least=0)
    similarity_weight: float = _key(0.0, least=0)
    margin: float = _key(0.1, least=0, most=1)


@dataclass
class Baselines:
    classifier_weight: float = _key(0.1, above=0)
    masked_share: float = _key(0.3, least=0, below=1)
    mean_span: float = _key(3.0, above=0)


@dataclass
class Judges:
    """The trained judges that the metrics of the same names use."""

    relatedness: str | None = None
    order: str | None = None


@dataclass
class Translation:
    vocabulary: int = _key(32000, least=300)
    sentence_positions: bool = True
    pre_norm: bool = False
    tree_temperature: float = _key(1.0, above=0)
    document_share: float = _key(0.5, least=0, most=1)


@dataclass
class Decoding:
    end_penalty: float = 0.0
    max_iterations: int = _key(64, least=1)

    def changed(self, **given: Any) -> "Decoding":
        return _changed(self, given)


@dataclass
class Tuning:
    end_penalties: list[float] = field(default_factory=lambda: [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 7])
    limit: int | None = _key(1000, least=1)


@dataclass
class Sampling:
    top_p: float = _key(0.9, above=0, most=1)
    temperature: float = _key(0.7, least=0)
    max_tokens: int = _key(512, least=2)
    seed: int = _key(0, least=0)

    def changed(self, **given: Any) -> "Sampling":
        return _changed(self, given)


@dataclass
class Evaluation:
    actors: int = _key(1, least=0)
    split: str = _key("val", among=("train", "val", "test"))
    limit: int | None = _key(500, least=1)
    batch: int = _key(32, least=1)
    metrics: list[str] = field(default_factory=lambda: ["ppl", "b-1", "b-2", "lr-2", "sr-1", "d-4"])
    gpus: float = _key(0.0, least=0, most=1)


@dataclass
class Tracking:
    enabled: bool = True
    experiment: str = "longloom"


@dataclass
class Recipe:
    format_version: int = _key(RECIPE_FORMAT.version, free=True)
    task: str = _key(HINT, among=(*STORY_TASKS, *TRANSLATION_TASKS, JUDGE, GRAMMAR))
    data: str = _key("", free=True)  # The corpus may move. Its fingerprint is what must stay.
    out: str = _key("", free=True)

    backbone: str = "facebook/bart-base"
    init: str | None = None
    random_model: RandomModel = field(default_factory=RandomModel)
    dropout: float | None = _key(None, least=0, below=1)
    max_tokens: int = _key(512, least=8)
    hint: Objectives = field(default_factory=Objectives)
    translation: Translation = field(default_factory=Translation)
    teacher: str | None = None
    cache: str | None = _key(None, free=True)

    steps: int | None = _key(None, least=1, free=True)
    epochs: float = _key(5.0, above=0, free=True)
    batch: int = _key(10, least=1)
    seed: int = _key(0, least=0, below=2**63)
    lanes: int = _key(64, least=1)
    shuffle_window: int = _key(1000, least=1)
    optimizer: str = _key("adam", among=("adam", "sm3", "muon"))
    lr: float = _key(3e-5, least=0)
    schedule: str = _key("linear", among=("linear", "quadratic-warmup"))
    warmup: int = _key(0, least=0)
    momentum: float = _key(0.9, above=0, below=1)
    adam_beta2: float = _key(0.999, least=0, below=1)
    adam_epsilon: float = _key(1e-6, above=0)
    weight_decay: float = _key(0.0, least=0)
    clip: float = _key(1.0, least=0)

    cluster: str | None = _key(None, free=True)
    workers: int = _key(1, least=1, free=True)
    threads: int | None = _key(None, least=1, free=True)
    device: str = _key("auto", among=DEVICES, free=True)
    precision: str = _key("auto", among=PRECISIONS, free=True)
    zero: int = _key(0, least=0, most=3, free=True)
    micro_batch: int | None = _key(None, least=1, free=True)
    micro_batch_tokens: int = _key(8192, least=1, free=True)
    activation_checkpointing: bool = _key(False, free=True)

    log_every: int = _key(10, least=1, free=True)
    checkpoint_every: int = _key(1000, least=1, free=True)
    keep_checkpoints: int = _key(2, least=1, free=True)
    validation_limit: int | None = _key(1000, least=1)
    evaluation: Evaluation = field(default_factory=Evaluation, metadata={"free": True})
    sampling: Sampling = field(default_factory=Sampling, metadata={"free": True})
    decoding: Decoding = field(default_factory=Decoding, metadata={"free": True})
    tuning: Tuning = field(default_factory=Tuning, metadata={"free": True})
    tracking: Tracking = field(default_factory=Tracking, metadata={"free": True})

    deepspeed: str | None = _key(None, free=True)
    restarts: int = _key(3, least=0, free=True)
    wait_for_nodes: int = _key(0, least=0, free=True)
    peer_timeout: int = _key(1800, least=1, free=True)

    pretrained: bool = True
    baselines: Baselines = field(default_factory=Baselines)
    aspect: str = _key(ASPECTS[0], among=ASPECTS)
    judges: Judges = field(default_factory=Judges, metadata={"free": True})

    stored_in: str = field(default="", compare=False, metadata={"is_key": False})
    """The run folder whose own `recipe.yaml` this was read from, if any."""

    @property
    def last_step(self) -> int:
        if self.steps is None:
            raise ValueError("The schedule's length is known only once the recipe has met its corpus.")
        return self.steps


def keys(section: Any, prefix: str = "", free: bool = False) -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """(dotted key, value, rules) for every key of a recipe, or of one of its sections."""
    for entry in fields(section):
        value, rules = getattr(section, entry.name), {"free": free, **entry.metadata}
        if is_dataclass(value):
            yield from keys(value, f"{prefix}{entry.name}.", rules["free"])
        elif rules.get("is_key", True):
            yield prefix + entry.name, value, rules


_BOUNDS = {
    "least": ("at least", lambda value, bound: value >= bound),
    "above": ("above", lambda value, bound: value > bound),
    "most": ("at most", lambda value, bound: value <= bound),
    "below": ("below", lambda value, bound: value < bound),
    "among": ("one of", lambda value, bound: value in bound),
}


def check_bounds(section: Any) -> None:
    for key, value, rules in keys(section):
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, float) and not math.isfinite(item) for item in items):
            raise InputError(f"{key} is {value}, and must be a finite number.")
        for rule, (words, holds) in _BOUNDS.items():
            if value is not None and rule in rules and not holds(value, rules[rule]):
                bound = ", ".join(rules[rule]) if rule == "among" else rules[rule]
                raise InputError(f"{key} is {value!r}, and must be {words} {bound}.")


def fixed_differences(before: Recipe, now: Recipe, apart_from: Container[str] = ()) -> list[str]:
    """The changes that would make a resumed run another experiment."""
    pairs = zip(keys(before), keys(now), strict=True)
    return [
        f"{key} was {old!r} and is now {new!r}"
        for (key, old, rules), (_, new, _) in pairs
        if old != new and not rules["free"] and key not in apart_from
    ]
