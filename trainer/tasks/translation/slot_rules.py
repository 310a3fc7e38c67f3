"""How an aligned model's slots choose. Each rule looks at the slot's own sentence.

Slots choose at once and blind to one another. With the paper's plain arg-max, a sentence skips a clause or,
at a higher end penalty, has two slots start the same phrase. The constants were set on validation data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.tasks.translation.canvas import Tokens
from longloom.trainer.tasks.translation.passages import Source

_REPEAT_PENALTY = 2.0
_SHORTFALL_GAIN = 2.0
_LEAST_SHORTFALL = -0.3  # So that a long sentence keeps some of the end penalty.


@dataclass(frozen=True)
class Slots:
    """Those that are asked in one iteration."""

    sentences: Tokens
    """[slots]: the number of each one's sentence."""
    present: Tokens
    """[sentences, longest]: their tokens so far, filled up with separators."""
    shortfalls: NDArray[np.float64]
    """[sentences]: the share of its expected length that each still lacks."""

    @classmethod
    def of(
        cls,
        canvases: Sequence[Tokens],
        asked: Sequence[Tokens],
        sources: Sequence[Source],
        length_ratio: float,
    ) -> Self:
        tokens = np.concatenate(canvases)
        sentences = np.cumsum(tokens == SEPARATOR) - 1
        lengths = np.bincount(sentences)
        present = np.full((len(lengths), lengths.max()), SEPARATOR)
        present[np.arange(lengths.max()) < lengths[:, None]] = tokens
        expected = length_ratio * np.array([len(sentence) for source in sources for sentence in source]) + 1
        starts = np.cumsum([0, *map(len, canvases)])
        rows = np.concatenate([start + own for start, own in zip(starts, asked, strict=False)])
        return cls(sentences[rows], present, np.maximum(1 - lengths / expected, _LEAST_SHORTFALL))

    def choose(self, rows: slice, logits: Tensor, offsets: Tensor) -> tuple[Tokens, NDArray[np.float32]]:
        """For these slots, the best token and its lead over end-of-slot. `logits` is changed.

        A token that the sentence has already is penalised, and so is ending a sentence that is still short.
        """
        own = self.sentences[rows]
        shortfalls = torch.from_numpy(self.shortfalls[own]).float()
        present, shortfalls = to_device([torch.from_numpy(self.present[own]), shortfalls], logits.device)
        logits.add_(offsets).scatter_(1, present, logits.gather(1, present) - _REPEAT_PENALTY)
        logits[:, END_OF_SLOT] += _SHORTFALL_GAIN * shortfalls * offsets[END_OF_SLOT]
        # numpy's arg-max is ten times as fast as torch's.
        best = torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)
        leads = logits.gather(1, best[:, None])[:, 0] - logits[:, END_OF_SLOT]
        return best.cpu().numpy(), leads.cpu().numpy()

    def once_each(self, best: Tokens, leads: NDArray[np.float32]) -> Tokens:
        """Of a sentence's slots that want one token, the surest gets it. The others are asked again."""
        order = np.argsort(-leads, kind="stable")
        _, firsts = np.unique((self.sentences * (best.max() + 1) + best)[order], return_index=True)
        chosen = np.full_like(best, END_OF_SLOT)
        chosen[order[firsts]] = best[order[firsts]]
        return chosen
