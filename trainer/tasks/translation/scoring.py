"""What one of our own translators thinks of a given translation, after some context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from longloom.data_shards.corpus.pieces import END_OF_SLOT
from longloom.trainer.backbones.packing import to_device, within_budget
from longloom.trainer.hardware import computing_in
from longloom.trainer.tasks.translation.canvas import Tokens, closed, with_separators
from longloom.trainer.tasks.translation.card import BIG_BIRD
from longloom.trainer.tasks.translation.examples import Passage, TranslationExample, collate
from longloom.trainer.tasks.translation.translator import Translator

_TOKENS_IN_A_BATCH = 4096


@dataclass(frozen=True)
class CandidateScorer:
    """A source or a target is a list of sentences. The last is scored, and the others are its context."""

    translator: Translator

    @property
    def settings(self) -> str:
        score = "mean-of-each-token-given-all-others" if self._inserts else "log-probability"
        return f"score:{score}|precision:{self.translator.precision}"

    @property
    def most_context(self) -> int:
        return self.translator.card.most_sentences - 1

    @property
    def own_context(self) -> int:
        chosen = self.translator.card.decoding.context
        return self.most_context if chosen is None else min(chosen, self.most_context)

    def fits(self, source: Sequence[str], target: Sequence[str]) -> bool:
        passage, window = self._passage(source, target), self.translator.card.max_tokens
        return sum(map(len, passage.source)) <= window and len(with_separators(passage.target)) < window

    def scores(self, sources: Sequence[Sequence[str]], targets: Sequence[Sequence[str]]) -> list[float]:
        return [self._score(self._passage(*pair)) for pair in zip(sources, targets, strict=True)]

    @property
    def _inserts(self) -> bool:
        return self.translator.card.built_in == BIG_BIRD

    def _passage(self, source: Sequence[str], target: Sequence[str]) -> Passage:
        pieces = self.translator.pieces
        return Passage(list(map(pieces.encode, source)), list(map(pieces.encode_target, target)))

    @torch.no_grad()
    def _score(self, passage: Passage) -> float:
        """The model gives one sum for a batch, so a batch holds one candidate. Its source is encoded once."""
        model, device = self.translator.model, self.translator.device
        examples = _each_token_left_out(passage) if self._inserts else [_from_left_to_right(passage)]
        loss = 0.0
        for run in within_budget(examples, lambda example: len(example.inputs), _TOKENS_IN_A_BATCH):
            with computing_in(self.translator.precision, device):
                loss += model(to_device(collate(run, model.term), device))[model.term].item()
        return -loss / (2 * len(passage.target[-1]) + 1 if self._inserts else 1)


def _asking(passage: Passage, inputs: Tokens, first: int, labels: Sequence[int]) -> TranslationExample:
    """The inputs from `first` on predict these labels."""
    end = first + len(labels)
    return TranslationExample(
        passage, inputs, end, np.arange(first, end), np.array(labels), np.ones(len(labels)), count=1
    )


def _from_left_to_right(passage: Passage) -> TranslationExample:
    """Σ log P(token | those before it), with the end of the sentence."""
    target, sentence = with_separators(passage.target), passage.target[-1]
    return _asking(passage, target, len(target) - len(sentence) - 1, [*sentence, END_OF_SLOT])


def _each_token_left_out(passage: Passage) -> Iterator[TranslationExample]:
    """log P(token | the canvas without it) for n tokens, and log P(end-of-slot | it all) for n + 1 slots.

    The score is their mean. The tokens' sum, the pseudo-log-likelihood, would reward leaving words out: a
    word that is not there costs nothing, unless its slot is asked.
    """
    target, sentence = with_separators(passage.target), passage.target[-1]
    separator = len(target) - len(sentence) - 1
    yield _asking(passage, closed(target), separator, [END_OF_SLOT] * (len(sentence) + 1))
    for slot, token in enumerate(sentence, separator):
        yield _asking(passage, closed(np.delete(target, slot + 1)), slot, [token])
