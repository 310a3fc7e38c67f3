"""What a story model remembers beside its weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import language_name
from longloom.plugins import Allowed, allowed_plugin
from longloom.storage.identity import shareable_name
from longloom.storage.locations import Location
from longloom.trainer.recipe import Judges, Recipe, Sampling
from longloom.trainer.record.card import Card, stored_identity


@dataclass(frozen=True, kw_only=True)
class StoryCard(Card):
    conventions: Conventions
    teacher: str
    """A name on the hub, or a folder's identity."""
    sampling: Sampling
    judges: Judges = field(default_factory=Judges)
    """Their identities. The run's recipe says where they are."""

    purpose = "stories (`longloom generate`)"

    def with_plugins(self, plugins: Allowed, folder: Location) -> Self:
        """A decoding rule that is not named is refused only when the model is about to write with it."""
        rules = [allowed_plugin(rule, plugins) or rule for rule in self.sampling.rules]
        return replace(super().with_plugins(plugins, folder), sampling=replace(self.sampling, rules=rules))

    def with_settings_of(self, recipe: Recipe) -> Self:
        return replace(
            super().with_settings_of(recipe),
            teacher=shareable_name(self.teacher),
            sampling=recipe.sampling,
            judges=Judges(**{aspect: stored_identity(path) for aspect, path in vars(recipe.judges).items()}),
        )

    def limits(self) -> Iterator[str]:
        yield from super().limits()
        yield f"Its language is {language_name(self.conventions.language)}."
        yield f"The style of its corpus is: {self.conventions.describe()}."
        yield "Its stories may be incoherent, false or offensive, and may repeat its training data."

    def to_json(self) -> dict[str, Any]:
        own = {"conventions": self.conventions.to_json(), "sampling": self.sampling.to_json()}
        return super().to_json() | own

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return super().from_json(content | {"conventions": Conventions.from_json(content["conventions"])})
