"""How a corpus writes its text, and the way between that style and ordinary prose."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import regex

from longloom.data_shards.text.languages import (
    ENGLISH,
    UNSPACED,
    base_language,
    is_english,
    language_name,
    parse_language,
)
from longloom.data_shards.text.names import COMMON_FEMALE, COMMON_MALE, DEFAULT_NAMES, PLACEHOLDER, NameLists
from longloom.data_shards.text.sentences import join_sentences, split_sentences
from longloom.data_shards.text.spacing import (
    add_spaces,
    attach_punctuation,
    remove_spaces,
    set_punctuation_apart,
)
from longloom.errors import InputError

_FINAL_STOP = re.compile(r"""( ?)[.?!]+[ "'”’`)]*$""")
_FIRST_LETTER = re.compile(r"""(?:^[\W_]*|(?<=[,:] )["“]|(?<!\.\.)(?<!\.\w)[.?!] ["“]?)[^\W\d_]""")
_ALWAYS_CAPITAL = re.compile(
    r"(?<![\w.-])(?:i(?![\w-]|\.\w)|(?:mr|mrs|ms|dr)(?=\.)|(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|january|february|april|june|july|september|october|november|december|christmas|halloween)\b)"
)
# Georgian has capitals in Unicode, but not in its prose.
_OPENS_IN_CASED_SCRIPT = regex.compile(r"\P{L}*[\p{Latin}\p{Cyrillic}\p{Greek}\p{Armenian}]")


@dataclass(frozen=True)
class Conventions:
    """`Conventions()` is ordinary prose. With placeholders but no lists, common first names stand in.

    Names are found and put back only in English.
    """

    lower_case: bool = False
    placeholders: bool = False
    spaced_punctuation: bool = False
    male_names: tuple[str, ...] = field(default=(), repr=False)
    female_names: tuple[str, ...] = field(default=(), repr=False)
    language: str = ENGLISH

    @classmethod
    def detect(cls, stories: Sequence[Sequence[str]], language: str = ENGLISH) -> "Conventions":
        """The style of a sample of stories, each given as its sentences."""
        sentences = [PLACEHOLDER.sub("", sentence) for story in stories for sentence in story]
        cased = [sentence for sentence in sentences if sentence.lower() != sentence.upper()]
        stops = list(filter(None, (_FINAL_STOP.search(sentence[-40:]) for sentence in sentences)))
        if not is_english(language):
            # A few Latin words say nothing about a script that has no case.
            cased = list(filter(_OPENS_IN_CASED_SCRIPT.match, sentences))
            cased = cased if 2 * len(cased) > len(sentences) else []
            # French prose has a space before ? and !, and Chinese cannot be given the spaces that it lacks.
            is_spaced = base_language(language) not in UNSPACED
            stops = [stop for stop in stops if is_spaced and "." in stop[0]]
        return cls(
            lower_case=sum(sentence.islower() for sentence in cased) > 0.95 * len(cased),
            placeholders=sum(any(map(PLACEHOLDER.search, story)) for story in stories) > 0.05 * len(stories),
            spaced_punctuation=sum(bool(stop[1]) for stop in stops) > 0.5 * len(stops),
            language=language,
        )

    def to_json(self) -> dict[str, Any]:
        """English is left out, so that an English corpus has the fingerprint that it always had."""
        fields = {key: value for key, value in asdict(self).items() if (key, value) != ("language", ENGLISH)}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in fields.items()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Conventions":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in dict(content).items()
        }
        return cls(**fields)

    def check(self) -> None:
        """For a style that is asked for. Refuses an unknown language, and English traits in another."""
        parse_language(self.language)
        if (self.placeholders or self.spaced_punctuation) and not is_english(self.language):
            raise InputError(
                "Name placeholders and spaced punctuation follow English rules, and this text is in "
                f"{language_name(self.language)}. Leave out --paper-style and the lists of names, or pass "
                "--language en if the text is English."
            )

    def describe(self) -> str:
        traits = {
            "lower case": self.lower_case,
            "name placeholders": self.placeholders,
            "spaced punctuation": self.spaced_punctuation,
        }
        return ", ".join(trait for trait, holds in traits.items() if holds) or "ordinary prose"

    def apply(self, prompt: str) -> tuple[str, dict[str, str]]:
        """The prompt in this style, and for each placeholder the first name that it replaced."""
        sentences = split_sentences(prompt, self.language) if self.spaced_punctuation else [prompt]
        styled, replaced = self.restyle(sentences)
        return join_sentences(styled, self.language), dict(reversed(replaced))

    def restyle(self, sentences: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
        """One story's sentences in this style, and each (placeholder, name) that was replaced."""
        in_english = is_english(self.language)
        finds_names = self.placeholders and in_english
        styled, replaced = self._name_lists.replace(sentences) if finds_names else (list(sentences), [])
        if self.spaced_punctuation:
            styled = list(map(add_spaces if in_english else set_punctuation_apart, styled))
        if self.lower_case:
            styled = [self._lower(sentence) for sentence in styled]
        return styled, replaced

    def undo(self, sentence: str, names: dict[str, str]) -> str:
        """A sentence in this style as normal prose. `names` is what `apply` returned."""
        if not is_english(self.language):
            return self._undo_in_any_language(sentence)
        if self.placeholders:
            sentence = PLACEHOLDER.sub(lambda match: names.get(match[0]) or DEFAULT_NAMES[match[0]], sentence)
        if self.spaced_punctuation:
            sentence = remove_spaces(sentence)
        if self.lower_case:
            sentence = _ALWAYS_CAPITAL.sub(lambda match: match[0].capitalize(), sentence)
            sentence = _FIRST_LETTER.sub(lambda match: match[0].upper(), sentence)
        return sentence

    def _undo_in_any_language(self, sentence: str) -> str:
        if self.spaced_punctuation:
            sentence = attach_punctuation(sentence, base_language(self.language))
        if self.lower_case:
            sentence = _FIRST_LETTER.sub(lambda match: self._upper(match[0]), sentence)
        return sentence

    def _lower(self, text: str) -> str:
        lower = _lower_turkish if self._has_dotless_i else str.lower
        # Splitting on a group leaves the placeholders at the odd positions.
        parts = enumerate(PLACEHOLDER.split(text))
        return "".join(part if index % 2 else lower(part) for index, part in parts)

    def _upper(self, text: str) -> str:
        return (text.replace("i", "İ") if self._has_dotless_i else text).upper()

    @cached_property
    def _has_dotless_i(self) -> bool:
        return base_language(self.language) in ("tr", "az")

    @cached_property
    def _name_lists(self) -> NameLists:
        if self.male_names or self.female_names:
            return NameLists(self.male_names, self.female_names)
        return NameLists(COMMON_MALE, COMMON_FEMALE)


def _lower_turkish(text: str) -> str:
    return text.replace("İ", "i").replace("I", "ı").lower()
