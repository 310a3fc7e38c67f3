"""An insertion model whose body is a pretrained translator, with its decoder's causal mask taken off."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longloom.data_shards.corpus.pieces import END_OF_SLOT
from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.attention_scores import Scoring
from longloom.trainer.backbones.output_layer import Targets
from longloom.trainer.backbones.packing import Packed, joined, to_device
from longloom.trainer.tasks.translation.aligned import AlignedModel, Alignment, sentence_lengths
from longloom.trainer.tasks.translation.backbone_pieces import MARKERS, BackbonePieces

_BIAS_GAIN = 30  # T5's position biases span tens, and Adam moves a weight by about the learning rate.
_FIRST_BIAS_AHEAD = -3.0
_DISTANCES_AHEAD = 32


class AlignedFromPretrained(AlignedModel):
    """It starts as near to the backbone as it can: a slot predicts what would follow its left neighbour."""

    body: Any
    _marker_rows: Tensor
    _offsets: Tensor

    def __init__(self, body: Any, pieces: BackbonePieces) -> None:
        super().__init__(body)
        self._family = family = pieces.family
        self._frame = len(family.before) + len(family.after)
        # A separator stands for the backbone's start token, and end-of-slot for its end token.
        rows = [family.end, family.opening[-1], family.end, family.end]
        self.register_buffer("_marker_rows", torch.tensor(rows), persistent=False)
        unwritten = [*family.banned(body.shape.vocab_size), family.end]
        offsets = torch.zeros(len(pieces))
        offsets[:END_OF_SLOT] = offsets[MARKERS + torch.tensor(unwritten)] = -torch.inf
        self.register_buffer("_offsets", offsets, persistent=False)
        heads = getattr(body.shape.config, "num_heads", None)  # Only T5 has biases in place of positions.
        self.bias_ahead = nn.Embedding(_DISTANCES_AHEAD, heads) if heads else None
        with torch.no_grad():
            self.slot.weight.copy_(torch.eye(self.width, 2 * self.width))
            for zero in (self.slot.bias, self.right_neighbour.weight, self.fullness.weight):
                zero.zero_()
            if self.bias_ahead is not None:
                self.bias_ahead.weight.fill_(_FIRST_BIAS_AHEAD / _BIAS_GAIN)

    def read(self, source: Packed) -> list[Tensor]:
        """Each sentence's keys and values stand between those of its passage's prompt and end."""
        before, after = self._family.before, self._family.after
        passages = (source.tokens.cpu() - MARKERS).split(source.lengths)
        framed = Packed.of([[*before, *tokens.tolist(), *after] for tokens in passages])
        starts, rows = framed.starts.tolist(), []
        for start, end, lengths in zip(starts, starts[1:], sentence_lengths(source), strict=False):
            head, text, tail = np.split(np.arange(start, end), [len(before), end - start - len(after)])
            rows += [np.concatenate([head, own, tail]) for own in np.split(text, np.cumsum(lengths)[:-1])]
        framed, order = to_device(framed, source.tokens.device), to_device(joined(rows), source.tokens.device)
        encoder, decoder = self.body.stacks()
        memory = encoder.encode(encoder.embed(framed.tokens), framed)
        return [side.index_select(0, order) for layer in decoder.keys_and_values(memory) for side in layer]

    def read_lengths(self, source: Packed) -> list[int]:
        return [sum(lengths) + self._frame * len(lengths) for lengths in sentence_lengths(source)]

    def canvas_states(self, target: Packed, source: Packed, cache: Sequence[Tensor]) -> Tensor:
        _, decoder = self.body.stacks()
        alignment = Alignment.of(target, source, self._frame)
        scoring = Scoring(decoder.scale, bias=self._both_ways(decoder.bias()))

        def to_own(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return attend(q, k, v, target, target, False, 0, scoring)

        def to_source(layer: int, q: Tensor) -> Tensor:
            return alignment.attend(q, cache[2 * layer], cache[2 * layer + 1], Scoring(decoder.scale))

        words = decoder.embed(self._rows(target.tokens))
        size = words.detach().square().mean(-1, keepdim=True).sqrt()  # T5's are 20 times as large as others'.
        embedded = words + self.neighbours(words, target) + size * self.fullness(alignment.fullness)
        return decoder.run(embedded, target.positions, to_own, to_source)

    def loss(self, predictors: Tensor, targets: Targets) -> Tensor:
        return super().loss(predictors, replace(targets, labels=self._rows(targets.labels)))

    def logits(self, predictors: Tensor) -> Tensor:
        own = super().logits(predictors)
        return torch.cat([own[:, self._marker_rows], own], 1).add_(self._offsets)

    def _rows(self, tokens: Tensor) -> Tensor:
        """The backbone's ids."""
        markers = self._marker_rows[tokens.clamp(max=MARKERS - 1)]
        return torch.where(tokens < MARKERS, markers, tokens - MARKERS)

    def _both_ways(self, bias: Tensor | None) -> Tensor | None:
        """T5's decoder has position biases for what lies behind. Those ahead start as their mirror image."""
        if bias is None or self.bias_ahead is None:
            return None
        reach = bias.shape[1] // 2
        distances = torch.arange(reach, device=bias.device).clamp(max=_DISTANCES_AHEAD - 1)
        ahead = bias[:, :reach].flip(1) + _BIAS_GAIN * self.bias_ahead(distances).T
        return torch.cat([bias[:, : reach + 1], ahead], 1)
