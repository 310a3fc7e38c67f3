"""What a judge or a grammar filter remembers beside its weights."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import is_english, language_name
from longloom.storage.identity import shareable_name
from longloom.storage.locations import Location
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import Card
from longloom.trainer.record.listing import FOLDER_LINE, Listing

GRAMMAR = "grammar"
"""The aspect that a grammar filter judges."""


@dataclass(frozen=True, kw_only=True)
class JudgeCard(Card):
    aspect: str
    conventions: Conventions
    backbone: str
    pretrained: bool
    accuracy: float | None
    """On validation stories and one negative for each. None if these weights were not validated."""
    held_out: int
    """The number of those texts."""

    purpose = "judging texts (the metrics relatedness, order and coherence, or grammar)"

    def with_settings_of(self, recipe: Recipe) -> Self:
        return replace(self, backbone=shareable_name(self.backbone))

    def limits(self) -> Iterator[str]:
        yield from super().limits()
        yield f"Its language is {language_name(self.conventions.language)}."
        yield f"The style of its corpus is: {self.conventions.describe()}."
        yield f"It knows only the faults in {self.aspect} that its training showed it."

    def listing(self, folder: Location) -> Listing:
        language = self.conventions.language
        text = self.conventions.apply("Tom found a key. It was old.")[0] if is_english(language) else "..."
        code = (
            f"from transformers import pipeline\n\n{FOLDER_LINE}\n"
            f'print(pipeline("text-classification", folder)({json.dumps(text)}))'
        )
        usage = [("With `transformers` alone, on a text in the style of its corpus:", code)]
        return Listing(
            "text-classification", "transformers", [language], [self.aspect], usage, has_backbone=True
        )

    def remedy(self, wanted: type[Card]) -> str:
        return f"Name another, or give this one to `score` or `evaluate` as --{self.aspect}."

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"conventions": self.conventions.to_json()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return super().from_json(content | {"conventions": Conventions.from_json(content["conventions"])})


class GrammarCard(JudgeCard):
    def remedy(self, wanted: type[Card]) -> str:
        return "Name another, or give this one to `probe` as --filter."
