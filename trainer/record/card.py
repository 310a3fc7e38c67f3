"""`longloom.json`: what a stored model must remember beside its weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError
from longloom.storage.formats import Format
from longloom.storage.identity import folder_identity, shareable_name
from longloom.storage.locations import Location, is_writable, locate
from longloom.storage.node_cache import local_folder
from longloom.trainer.recipe import (
    BIG_BIRD,
    GRAMMAR,
    JUDGE,
    STORY_TASKS,
    TRANSLATION_TASKS,
    Decoding,
    Judges,
    Recipe,
    Sampling,
    check_bounds,
)
from longloom.trainer.record.checkpoint import OPTIMIZER

MODEL_FORMAT = Format("longloom-model", 2)  # Version 2 names other models by identity, not by path.
CARD = "longloom.json"


@dataclass(frozen=True)
class Card:
    task: str
    step: int
    corpus_fingerprint: str
    max_tokens: int
    metrics: list[str]
    """What `evaluate` computes unless told otherwise."""

    purpose: ClassVar[str]

    def write(self, folder: Location) -> None:
        MODEL_FORMAT.write(folder / CARD, self._to_json())

    @classmethod
    def read(cls, folder: Location) -> Self:
        """The card of the model's own task. Called on a subclass, it refuses a model of another kind."""
        content = MODEL_FORMAT.read(folder / CARD)
        try:
            card = _KINDS[content["task"]]._from_json(content)
        except (KeyError, TypeError) as error:
            raise InputError(f"{folder / CARD} is damaged ({error}). Restore it from a copy.") from None
        if not isinstance(card, cls):
            raise InputError(f"The model in {folder} is for {card.purpose}. {card._remedy(cls)}")
        return card

    def with_settings_of(self, recipe: Recipe) -> Self:
        """With the keys that a run may change after these weights were saved."""
        return replace(self, metrics=recipe.evaluation.metrics)

    def other_settings(self, settings: Mapping[str, Any]) -> list[str]:
        """Those of an evaluation's sampling or decoding that are not the model's own, each as key=value."""
        own = asdict(self)
        return [
            f"{key}={value}"
            for section in ("sampling", "decoding")
            for key, value in settings.get(section, {}).items()
            if value != own.get(section, {}).get(key)
        ]

    def _remedy(self, wanted: type["Card"]) -> str:
        return f"Name one for {wanted.purpose}."

    def _to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        return cls(**content)


@dataclass(frozen=True)
class StoryCard(Card):
    conventions: Conventions
    teacher: str
    """A name on the hub, or a folder's identity."""
    sampling: Sampling
    judges: Judges = field(default_factory=Judges)
    """Their identities. The run's recipe says where they are."""

    purpose = "stories (`longloom generate`)"

    def with_settings_of(self, recipe: Recipe) -> Self:
        return replace(
            super().with_settings_of(recipe),
            teacher=shareable_name(self.teacher),
            sampling=recipe.sampling,
            judges=Judges(**{aspect: stored_identity(path) for aspect, path in vars(recipe.judges).items()}),
        )

    def _to_json(self) -> dict[str, Any]:
        return asdict(self) | {"conventions": self.conventions.to_json()}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        conventions = Conventions.from_json(content.pop("conventions"))
        sampling, judges = Sampling(**content.pop("sampling")), Judges(**content.pop("judges", {}))
        return cls(conventions=conventions, sampling=sampling, judges=judges, **content)


@dataclass(frozen=True)
class JudgeCard(Card):
    aspect: str
    conventions: Conventions
    backbone: str
    pretrained: bool
    accuracy: float | None
    """On validation stories and one negative for each. None if these weights were not validated."""
    held_out: int
    """The number of those texts."""

    purpose = "judging texts (the metrics relatedness and order, or grammar)"

    def with_settings_of(self, recipe: Recipe) -> Self:
        return replace(self, backbone=shareable_name(self.backbone))

    def _remedy(self, wanted: type[Card]) -> str:
        if self.task == GRAMMAR:
            return "Name another, or give this one to `probe` as --filter."
        return f"Name another, or give this one to `score` or `evaluate` as --{self.aspect}."

    def _to_json(self) -> dict[str, Any]:
        return asdict(self) | {"conventions": self.conventions.to_json()}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        return cls(conventions=Conventions.from_json(content.pop("conventions")), **content)


@dataclass(frozen=True)
class Design:
    """All that fixes the shapes of a translation model's weights, beside its window and vocabulary."""

    width: int
    layers: int
    heads: int
    pre_norm: bool
    sentence_positions: bool

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        size, options = recipe.random_model, recipe.translation
        return cls(size.width, size.layers, size.heads, options.pre_norm, options.sentence_positions)


@dataclass(frozen=True)
class TranslationCard(Card):
    design: Design
    languages: list[str]
    length_ratio: float
    """Target tokens over source tokens in the training data."""
    most_sentences: int
    """In a training example. The model knows no sentence position beyond."""
    decoding: Decoding
    tuning: dict[str, Any] | None = None
    """How the end penalty was chosen on validation data. None if it is still the recipe's."""

    purpose = "translation (`longloom translate`)"

    def check_decoding(self, decoding: Decoding) -> None:
        if self.task != BIG_BIRD and decoding.max_iterations != self.decoding.max_iterations:
            raise InputError(
                "max_iterations caps insertion, and this model writes from left to right. Drop it."
            )

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        check_bounds(decoding := Decoding(**content.pop("decoding")))
        return cls(design=Design(**content.pop("design")), decoding=decoding, **content)


_KINDS: dict[str, type[Card]] = {
    **dict.fromkeys(STORY_TASKS, StoryCard),
    **dict.fromkeys(TRANSLATION_TASKS, TranslationCard),
    JUDGE: JudgeCard,
    GRAMMAR: JudgeCard,
}


def stored_identity(path: str | None) -> str | None:
    """Of one of Longloom's own models. None if none can be found at that place."""
    try:
        folder = locate_model(path) if path else None
    except (InputError, PermissionError):  # Such as a colleague's home, or a bucket that is closed to us.
        return None
    if folder is None:
        return None
    return folder_identity(find_model(folder), (folder.parent if folder.name == "model" else folder).name)


def find_model(path: str | Location) -> Path:
    """`locate_model`'s folder or, if that is in object storage, a copy of it on this machine."""
    return local_folder(locate_model(path), sparing=(OPTIMIZER,))


def locate_model(path: str | Location) -> Location:
    """The model's folder, given that folder, a checkpoint or a run folder."""
    given = locate(path)
    if isinstance(given, Path):
        given = given.expanduser()
    elif not is_writable(given):
        raise InputError(f"A model cannot be read from {given}. Give a folder or an s3:// one.")
    for folder in (given, given / "model"):
        if (folder / CARD).is_file():
            return folder
    if (given / "recipe.yaml").exists():
        raise InputError(f"The run in {given} has exported no model yet. Train it to its first checkpoint.")
    reason = f"it has no {CARD}" if given.is_dir() else "there is no such folder"
    raise InputError(f"{given} is no Longloom model: {reason}. Give a run folder, or its model/ folder.")
