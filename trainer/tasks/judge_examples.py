"""How a judge reads a story, and the pairs of a human text and its negative that it learns from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from tokenizers import Tokenizer

from longloom.data_shards.conventions import Conventions
from longloom.data_shards.stream import Draw
from longloom.data_shards.substitutions import reordered, substituted
from longloom.trainer.models.judge import HUMAN, NO_LABEL, PERTURBED, JudgeBatch, padded


@dataclass(frozen=True)
class Reading:
    tokens: list[int]
    truncated: bool


@dataclass(frozen=True)
class Pair:
    human: Reading
    negative: Reading
    kind: str

    @property
    def width(self) -> int:
        return max(len(self.human.tokens), len(self.negative.tokens))


class JudgeLayout:
    def __init__(self, tokenizer: Tokenizer, conventions: Conventions, max_tokens: int) -> None:
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_tokens)
        tokenizer.encode_special_tokens = True  # A user's <mask> stays text.
        self._tokenizer, self._conventions = tokenizer, conventions

    def read(self, prompt: str, text: str) -> Reading:
        """Both are in the corpus's style. That is undone: the backbone knows prose, and it is shorter."""
        prose = self._conventions.undo(" ".join(f"{prompt} {text}".split()), {})
        encoded = self._tokenizer.encode(prose)
        return Reading(encoded.ids, bool(encoded.overflowing))

    def pair(self, draw: Draw, aspect: str) -> Pair | None:
        """None if the story allows no negative, or if the change falls in the part that is cut off."""
        prompt, sentences = draw.entry.record["prompt"], draw.entry.record["sentences"]
        if aspect == "order":
            negative = reordered(sentences, draw.random)
        else:
            other = draw.neighbour.record["sentences"] if draw.neighbour else []
            negative = substituted(prompt, sentences, other, draw.random)
        if negative is None:
            return None
        human, changed = (self.read(prompt, " ".join(text)) for text in (sentences, negative.sentences))
        return None if human.tokens == changed.tokens else Pair(human, changed, negative.kind)

    def collate(self, pairs: Sequence[Pair], unpaired: int, pad: int) -> JudgeBatch:
        texts = [text for pair in pairs for text in (pair.human, pair.negative)]
        return self.batch(texts, [HUMAN, PERTURBED] * len(pairs), len(pairs), unpaired, pad)

    def batch(
        self, texts: Sequence[Reading], labels: list[int], records: int, unpaired: int, pad: int
    ) -> JudgeBatch:
        """Without texts, an empty one that has no label keeps every module running."""
        tokens, mask = padded([text.tokens for text in texts or [self.read("", "")]], pad)
        counts = {
            "loss_judge": len(texts),
            "accuracy": len(texts),
            "unpaired": records + unpaired,
            "tokens": sum(len(text.tokens) for text in texts),
            "truncated_texts": sum(text.truncated for text in texts),
        }
        return JudgeBatch(
            tokens, mask, torch.tensor(labels or [NO_LABEL]), torch.tensor(float(unpaired)), counts
        )
