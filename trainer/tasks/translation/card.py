"""What a translation model remembers beside its weights."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from longloom.errors import InputError
from longloom.storage.locations import Location
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import Card
from longloom.trainer.record.listing import FOLDER_LINE, Listing
from longloom.trainer.tasks.translation.decoding import Decoding
from longloom.trainer.tasks.translation.keys import TranslationKeys

BIG_BIRD, LEFT_TO_RIGHT = "big-bird", "left-to-right"


def translation_usage(card: Card) -> tuple[str, str]:
    """For the README of any translator."""
    plugins = f", plugins=[{json.dumps(card.task)}]" if card.base else ""
    code = f'import longloom\n\n{FOLDER_LINE}\nprint(longloom.load(folder{plugins}).translate("..."))'
    return "With Longloom:", code


@dataclass(frozen=True)
class ModelDesign:
    """All that fixes the shapes of a translation model's weights, beside its window and vocabulary."""

    width: int
    layers: int
    heads: int
    pre_norm: bool
    sentence_positions: bool
    aligned: bool = False

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        size = recipe.random_model
        options = recipe.keys(TranslationKeys).translation
        variant = options.pre_norm, options.sentence_positions, options.aligned
        return cls(size.width, size.layers, size.heads, *variant)


@dataclass(frozen=True, kw_only=True)
class TranslationCard(Card):
    design: ModelDesign | None
    """None for a pretrained body, whose `config.json` says it."""
    backbone_codes: str = ""
    """For a pretrained body, the languages as it names them."""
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
        if self.built_in != BIG_BIRD and decoding.max_iterations != self.decoding.max_iterations:
            raise InputError(
                "max_iterations caps insertion, and this model writes from left to right. Drop it."
            )

    def limits(self) -> Iterator[str]:
        yield from super().limits()
        yield f"It has seen passages of up to {self.most_sentences} sentence(s). Longer ones are split."
        yield "Its translations may leave out, add or repeat words."

    def listing(self, folder: Location) -> Listing:
        usage = [translation_usage(self)]
        return Listing("translation", languages=self.languages, usage=usage, has_backbone=not self.design)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        card = super().from_json(content)
        card.decoding.changed(**vars(card.decoding))  # Checks the bounds.
        if not card.design and not card.backbone_codes:
            raise KeyError("design")
        return card
