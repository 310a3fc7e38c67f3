"""What a story model remembers beside its weights."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import is_english, language_name
from longloom.plugins import Allowed, allowed_plugin
from longloom.storage.identity import shareable_name
from longloom.storage.locations import Location
from longloom.trainer.backbones.vocabulary import FRAME, Frame
from longloom.trainer.recipe import Judges, Recipe, Sampling
from longloom.trainer.record.card import Card, stored_identity
from longloom.trainer.record.listing import FOLDER_LINE, Listing
from longloom.trainer.registry import built_in_task
from longloom.trainer.tasks.hint.usage import stock_usage

HeadsRead = Literal["markers", "means"]


@dataclass(frozen=True, kw_only=True)
class StoryCard(Card):
    conventions: Conventions
    teacher: str
    """A name on the hub, or a folder's identity."""
    sampling: Sampling
    judges: Judges = field(default_factory=Judges)
    """Their identities. The run's recipe says where they are."""
    heads_read: HeadsRead = "markers"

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

    def listing(self, folder: Location) -> Listing:
        frame = Frame.read(folder / FRAME) if (folder / FRAME).exists() else None
        prompt = "Tom found a key in the garden." if is_english(self.conventions.language) else "..."
        plugins = f", plugins=[{json.dumps(self.task)}]" if self.base else ""
        loading = f"import longloom\n\n{FOLDER_LINE}\nmodel = longloom.load(folder{plugins})"
        usage = [("With Longloom:", f"{loading}\nprint(model.generate({json.dumps(prompt)}))")]
        # A model that has no likelihood of a story given its prompt cannot write from the prompt alone.
        if not getattr(built_in_task(self.built_in), "why_no_likelihood", ""):
            styled = json.dumps(self.conventions.apply(prompt)[0])
            usage += stock_usage(folder, frame, styled, self.sampling, self.max_tokens)
        tags = ["story-generation"]
        if not frame or not frame.decoder_only:
            tags.append("text2text-generation")
        elif frame.chat:
            tags.append("conversational")
        languages = [self.conventions.language]
        return Listing("text-generation", "transformers", languages, tags, usage, has_backbone=True)

    def to_json(self) -> dict[str, Any]:
        own = {"conventions": self.conventions.to_json(), "sampling": self.sampling.to_json()}
        return super().to_json() | own

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return super().from_json(content | {"conventions": Conventions.from_json(content["conventions"])})
