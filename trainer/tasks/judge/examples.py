"""How a judge reads a story, and the pairs of a human text and its negative that it learns from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from tokenizers import Encoding, Tokenizer

from longloom.data_shards.corpus import Record
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.sentences import join_sentences
from longloom.trainer.backbones.output_layer import NO_LABEL
from longloom.trainer.backbones.truncation import end_of, leading_sentences, start_of
from longloom.trainer.tasks.judge.model import HUMAN, PERTURBED, JudgeBatch, padded
from longloom.trainer.tasks.judge.negatives import NEGATIVES, Original, target_of
from longloom.trainer.tasks.task import Coverage


@dataclass(frozen=True)
class JudgeInput:
    tokens: list[int]
    truncated: bool
    """Whether anything was cut, of the prompt or of the text."""
    prompt_cut: bool


@dataclass(frozen=True)
class JudgePair:
    human: JudgeInput
    negative: JudgeInput
    kind: str
    target: float
    """The P(human) that is taught for the negative."""

    @property
    def width(self) -> int:
        return max(len(self.human.tokens), len(self.negative.tokens))


class JudgeLayout:
    def __init__(self, tokenizer: Tokenizer, conventions: Conventions, max_tokens: int) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # A user's <mask> stays text.
        self._tokenizer, self._conventions = tokenizer, conventions
        self._room = max_tokens - tokenizer.num_special_tokens_to_add(False)

    def read(self, prompt: str, text: str) -> JudgeInput:
        """The text is what is judged. If both do not fit, the prompt loses its start, down to half of the
        window, and only then the text its end.
        """
        prompt, text = self.within_reach(prompt, text)
        encoding = self._encode(self._joined([prompt, text]))
        excess, dropped = len(encoding) - self._room, 0
        if excess > 0:
            dropped = min(excess, max(0, len(self._ids(prompt)) - self._room // 2))
            encoding.truncate(len(encoding) - dropped, direction="left")
            encoding.truncate(self._room)
        return JudgeInput(self._tokenizer.post_process(encoding).ids, excess > 0, dropped > 0)

    def within_reach(self, prompt: str, text: str) -> tuple[str, str]:
        """Without what lies far outside the window, and so need not be looked at."""
        return end_of(prompt, self._room, self._ids), start_of(text, self._room, self._ids)

    def _encode(self, styled: str) -> Encoding:
        """The corpus's style is undone: the backbone knows prose, and it is shorter."""
        prose = self._conventions.undo(" ".join(styled.split()), {})
        return self._tokenizer.encode(prose, add_special_tokens=False)

    def _joined(self, sentences: Sequence[str]) -> str:
        return join_sentences(sentences, self._conventions.language)

    def _ids(self, styled: str) -> list[int]:
        return self._encode(styled).ids

    def coverage(self, record: Record) -> Coverage:
        prompt, text = record["prompt"], self._joined(record["sentences"])
        reading, characters = self.read(prompt, text), len(prompt) + len(text)
        # Decoding need not give back the very same characters.
        cut = max(1, characters - len(self._tokenizer.decode(reading.tokens))) if reading.truncated else 0
        return Coverage(characters, cut, reading.prompt_cut)

    def pair(self, draw: Draw, aspect: str) -> JudgePair | None:
        """None if the story allows no negative, or if the change falls in the part that is cut off."""
        prompt = end_of(draw.record["prompt"], self._room, self._ids)
        sentences = leading_sentences(draw.record["sentences"], self._room, self._ids)
        other = draw.neighbour.record["sentences"] if draw.neighbour and aspect != "order" else []
        other = leading_sentences(other, self._room, self._ids)
        original = Original(prompt, sentences, other, self._conventions.language, draw.random)
        negative = NEGATIVES[aspect](original)
        if negative is None:
            return None
        human, changed = (self.read(prompt, self._joined(text)) for text in (sentences, negative.sentences))
        if human.tokens == changed.tokens:
            return None
        return JudgePair(human, changed, negative.kind, target_of(aspect, sentences, negative))

    def collate(self, pairs: Sequence[JudgePair], unpaired: int, pad: int) -> JudgeBatch:
        texts = [text for pair in pairs for text in (pair.human, pair.negative)]
        targets = [target for pair in pairs for target in (1.0, pair.target)]
        return self.batch(texts, targets, len(pairs), unpaired, pad)

    def batch(
        self, texts: Sequence[JudgeInput], targets: Sequence[float], records: int, unpaired: int, pad: int
    ) -> JudgeBatch:
        """Without texts, an empty one that has no label keeps every module running."""
        tokens, mask = padded([text.tokens for text in texts or [self.read("", "")]], pad)
        counts = {
            "loss_judge": len(texts),
            "accuracy": len(texts),
            "predictions": len(texts),
            "unpaired": records + unpaired,
            "tokens": sum(len(text.tokens) for text in texts),
            "truncated_texts": sum(text.truncated for text in texts),
        }
        labels = torch.tensor([HUMAN if target > 0.5 else PERTURBED for target in targets] or [NO_LABEL])
        taught = torch.tensor(targets or [0.0], dtype=torch.float32)
        return JudgeBatch(tokens, mask, labels, taught, torch.tensor(float(unpaired)), counts)
