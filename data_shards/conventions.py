"""How a corpus writes its text, and the way between that style and ordinary prose."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from longloom.data_shards.names import COMMON_FEMALE, COMMON_MALE, DEFAULT_NAMES, PLACEHOLDER, NameLists
from longloom.data_shards.sentences import split_sentences
from longloom.data_shards.spacing import add_spaces, remove_spaces

_FINAL_STOP = re.compile(r"""( ?)[.?!]+[ "'”’`)]*$""")
_FIRST_LETTER = re.compile(r"""(?:^[\W_]*|(?<=[,:] )["“]|(?<!\.\.)(?<!\.\w)[.?!] ["“]?)[^\W\d_]""")
_ALWAYS_CAPITAL = re.compile(
    r"(?<![\w.-])(?:i(?![\w-]|\.\w)|(?:mr|mrs|ms|dr)(?=\.)|(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|january|february|april|june|july|september|october|november|december|christmas|halloween)\b)"
)


@dataclass(frozen=True)
class Conventions:
    """`Conventions()` is ordinary prose. With placeholders but no lists, common first names stand in."""

    lower_case: bool = False
    placeholders: bool = False
    spaced_punctuation: bool = False
    male_names: tuple[str, ...] = field(default=(), repr=False)
    female_names: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def detect(cls, stories: Sequence[Sequence[str]]) -> "Conventions":
        """The style of a sample of stories, each given as its sentences."""
        sentences = [PLACEHOLDER.sub("", sentence) for story in stories for sentence in story]
        cased = [sentence for sentence in sentences if sentence.lower() != sentence.upper()]
        stops = [stop for sentence in sentences if (stop := _FINAL_STOP.search(sentence[-40:]))]
        return cls(
            lower_case=sum(sentence.islower() for sentence in cased) > 0.95 * len(cased),
            placeholders=sum(any(map(PLACEHOLDER.search, story)) for story in stories) > 0.05 * len(stories),
            spaced_punctuation=sum(bool(stop[1]) for stop in stops) > 0.5 * len(stops),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Conventions":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in dict(content).items()
        }
        return cls(**fields)

    def describe(self) -> str:
        traits = {
            "lower case": self.lower_case,
            "name placeholders": self.placeholders,
            "spaced punctuation": self.spaced_punctuation,
        }
        return ", ".join(trait for trait, holds in traits.items() if holds) or "ordinary prose"

    def apply(self, prompt: str) -> tuple[str, dict[str, str]]:
        """The prompt in this style, and for each placeholder the first name that it replaced."""
        sentences = split_sentences(prompt) if self.spaced_punctuation else [prompt]
        styled, replaced = self.restyle(sentences)
        return " ".join(styled), dict(reversed(replaced))

    def restyle(self, sentences: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
        """One story's sentences in this style, and each (placeholder, name) that was replaced."""
        styled, replaced = self._name_lists.replace(sentences) if self.placeholders else (list(sentences), [])
        if self.spaced_punctuation:
            styled = [add_spaces(sentence) for sentence in styled]
        if self.lower_case:
            styled = [_lower(sentence) for sentence in styled]
        return styled, replaced

    def undo(self, sentence: str, names: dict[str, str]) -> str:
        """A sentence in this style as normal prose. `names` is what `apply` returned."""
        if self.placeholders:
            sentence = PLACEHOLDER.sub(lambda match: names.get(match[0]) or DEFAULT_NAMES[match[0]], sentence)
        if self.spaced_punctuation:
            sentence = remove_spaces(sentence)
        if self.lower_case:
            sentence = _ALWAYS_CAPITAL.sub(lambda match: match[0].capitalize(), sentence)
            sentence = _FIRST_LETTER.sub(lambda match: match[0].upper(), sentence)
        return sentence

    @cached_property
    def _name_lists(self) -> NameLists:
        if self.male_names or self.female_names:
            return NameLists(self.male_names, self.female_names)
        return NameLists(COMMON_MALE, COMMON_FEMALE)


def _lower(text: str) -> str:
    # Splitting on a group leaves the placeholders at the odd positions.
    return "".join(part if index % 2 else part.lower() for index, part in enumerate(PLACEHOLDER.split(text)))
