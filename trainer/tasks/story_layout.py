"""How a prompt and its story become token ids.

A target is `<s>`, then `sentence <sen> <dis>` for each sentence, then `</s>`. BART's `<mask>` serves as
`<sen>` and its `<s>` as `<dis>`. As the opening `<s>` is no marker, markers are known by position.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from longloom.trainer.models.vocabulary import Vocabulary


@dataclass(frozen=True)
class Story:
    source: list[int]
    inputs: list[int]
    labels: list[int]
    sen: list[int]
    """For each sentence kept, the position whose label is its `<sen>`. The next one's label is `<dis>`."""
    truncated: bool


@dataclass(frozen=True)
class StoryLayout:
    vocabulary: Vocabulary
    max_tokens: int

    @property
    def sen(self) -> int:
        return self.vocabulary.mask

    @property
    def dis(self) -> int:
        return self.vocabulary.start

    @property
    def opening(self) -> list[int]:
        """The decoder's inputs before a story's first word."""
        return [self.vocabulary.end, self.vocabulary.start]

    def source(self, prompt: str) -> tuple[list[int], bool]:
        """The encoder's input, and whether the prompt had to be cut."""
        tokens, room = self.vocabulary.encode(prompt), self.max_tokens - 2
        return [self.vocabulary.start, *tokens[:room], self.vocabulary.end], len(tokens) > room

    def story(self, prompt: str, sentences: Sequence[str]) -> Story:
        """Trailing sentences that do not fit are dropped whole. Only a first one is ever cut."""
        source, truncated = self.source(prompt)
        tokens, sen = self.opening, list[int]()
        for sentence in sentences:
            words = self.vocabulary.encode(f" {sentence}" if sen else sentence)
            room = self.max_tokens - len(tokens) - 2
            truncated |= len(words) > room
            if len(words) > room and sen:
                break
            tokens += [*words[:room], self.sen, self.dis]
            sen.append(len(tokens) - 3)
        return Story(source, tokens, [*tokens[1:], self.vocabulary.end], sen, truncated)

    def sentences(self, tokens: Sequence[int]) -> list[str]:
        """What the decoder wrote, cut at its markers and free of them."""
        ends = [i for i, token in enumerate(tokens) if token == self.sen]
        spans = zip([0, *ends], [*ends, len(tokens)], strict=True)
        texts = (" ".join(self.vocabulary.decode(tokens[start:end]).split()) for start, end in spans)
        return [text for text in texts if text]
