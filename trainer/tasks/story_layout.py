"""How a prompt and its story become token ids.

A target is an opening, then `sentence <sen> <dis>` for each sentence, then the end token. The opening may
hold the id of `<dis>` and is no marker, so markers are known by position.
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
        return [*self.vocabulary.frame.opening]

    @property
    def prompt_limit(self) -> int:
        """Half of any positions that a prompt shares with its story are kept for the story."""
        shared = self.vocabulary.frame.shared_positions
        return min(self.max_tokens, shared // 2) if shared else self.max_tokens

    def target_limit(self, source: Sequence[int], wanted: int) -> int:
        """The most inputs, up to `wanted`, that a target may have after this source."""
        shared = self.vocabulary.frame.shared_positions
        return min(wanted, shared - len(source)) if shared else wanted

    def source(self, prompt: str) -> tuple[list[int], bool]:
        """What the model reads before the target, and whether the prompt had to be cut."""
        frame, tokens = self.vocabulary.frame, self.vocabulary.encode(prompt)
        room = self.prompt_limit - len(frame.before_prompt) - len(frame.after_prompt)
        return [*frame.before_prompt, *tokens[:room], *frame.after_prompt], len(tokens) > room

    def story(self, prompt: str, sentences: Sequence[str]) -> Story:
        """Trailing sentences that do not fit are dropped whole. Only a first one is ever cut."""
        source, truncated = self.source(prompt)
        tokens, sen = self.opening, list[int]()
        frame, limit = self.vocabulary.frame, self.target_limit(source, self.max_tokens)
        for sentence in sentences:
            words = self.vocabulary.encode(frame.space + sentence if sen or frame.decoder_only else sentence)
            room = limit - len(tokens) - 2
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
