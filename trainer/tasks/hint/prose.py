"""Between a user's prose and the model's sentences: a story's given beginning, and its text as it grows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from longloom.data_shards.text.accents import join_accents
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import is_english
from longloom.data_shards.text.sentences import ends_sentence, join_sentences, split_sentences
from longloom.trainer.tasks.hint.layout import StoryLayout

# What comes next can still change the end of a sentence's prose: "[NEUTRAL" becomes a name, "did n" "didn't".
_UNSETTLED_CHARACTERS = 16


def is_complete(sentence: str, language: str) -> bool:
    """Whether another sentence would begin after it, which it would not after "Mr."."""
    if not is_english(language):
        return ends_sentence(sentence)
    return split_sentences(f"{sentence} John left.")[-1] == "John left."


def _after(text: str, start: str) -> str:
    """The rest of a text. Its start may be spaced and capitalised in another way."""
    count = sum(not character.isspace() for character in start)
    places = [0, *(place for place, character in enumerate(text, 1) if not character.isspace())]
    return text[places[min(count, len(places) - 1)] :]


def text_of(sentences: Sequence[str], language: str, beginning: str) -> str:
    """The sentences as one text, which starts with exactly `beginning`."""
    text = join_sentences(sentences, language)
    if not beginning:
        return text
    rest = _after(text, beginning)
    return beginning + (rest.lstrip() if beginning[-1].isspace() else rest)


@dataclass(frozen=True)
class Beginning:
    """The text that a story is to start with."""

    text: str = ""
    sentences: list[str] = field(default_factory=list)
    """The complete ones, as the user wrote them."""
    fragment: str = ""
    """The start of one more."""
    tokens: list[int] = field(default_factory=list)
    """What the decoder is given."""
    read_sentences: int = 0
    read_fragment: str = ""
    """What the tokens hold, in the corpus's style."""
    names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, text: str, style: Conventions, layout: StoryLayout, is_prompt: bool) -> Self:
        """`is_prompt`: the first sentence is read as the prompt, and not again if it is complete."""
        sentences = split_sentences(text, style.language)
        styled, replaced = style.restyle([join_accents(sentence) for sentence in sentences])
        fragment = "" if is_complete(sentences[-1], style.language) else sentences.pop()
        closed = styled[int(is_prompt) : len(sentences)]
        tokens = [
            token
            for number, sentence in enumerate(closed)
            for token in (*layout.words(sentence, is_first=not number), layout.sen, layout.dis)
        ]
        rest = layout.words(styled[-1], is_first=not closed) if fragment else []
        read = len(layout.sentences(tokens)), "".join(layout.sentences(rest))
        return cls(text, sentences, fragment, tokens + rest, *read, dict(reversed(replaced)))


@dataclass(frozen=True)
class Prose:
    """How one prompt's stories are shown."""

    style: Conventions
    names: dict[str, str]
    beginning: Beginning

    def sentences(self, styled: Sequence[str]) -> list[str]:
        """Those of the beginning are the user's own, and not the model's reading of them."""
        beginning = self.beginning
        new = [self.style.undo(sentence, self.names) for sentence in styled[beginning.read_sentences :]]
        if beginning.fragment:
            read = self.style.undo(beginning.read_fragment, self.names)
            new[:1] = [beginning.fragment + _after("".join(new[:1]), read)]
        return beginning.sentences + new

    def stands_alone(self, styled: list[str]) -> bool:
        """Whether our splitter finds the last sentence, whole, and would find the next."""
        language, last = self.style.language, self.sentences(styled)[-2:]
        if not last or split_sentences(join_sentences(last, language), language)[-1] != last[-1]:
            return False
        return not is_english(language) or is_complete(last[-1], language)  # Some scripts have no stops.


class Stream:
    """Passes a story's text on in pieces, each once nothing can change it any more."""

    def __init__(self, prose: Prose, layout: StoryLayout, on_text: Callable[[str], object]) -> None:
        self._prose, self._layout, self._on_text = prose, layout, on_text
        self._shown = 0

    def __call__(self, tokens: Sequence[int], has_ended: bool) -> None:
        layout, beginning = self._layout, self._prose.beginning.text
        text = text_of(self._prose.sentences(layout.sentences(tokens)), layout.language, beginning)
        end = len(text)
        if not has_ended and tokens and tokens[-1] != layout.dis:
            end = max(end - _UNSETTLED_CHARACTERS, len(beginning))
        if end > self._shown:
            self._on_text(text[self._shown : end])
            self._shown = end
