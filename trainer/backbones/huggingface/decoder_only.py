"""A decoder-only model of `transformers` on packed tokens. Each source is followed by its targets."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.attention_scores import Scoring
from longloom.trainer.backbones.huggingface.attention_interface import run_decoder
from longloom.trainer.backbones.packing import Borrowed, Packed, Spans, spans_of, to_device

MODEL_TYPES = (
    *("gemma", "gemma2", "gemma3", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "ministral"),
    *("mistral", "olmo2", "phi", "phi3", "qwen2", "qwen3", "smollm3"),
)
"""Their tokens meet in attention alone, and they tell the attention interface all that it must do."""


@dataclass(frozen=True)
class PackedContext:
    """Each token attends to those before it in its sequence."""

    sequences: Spans
    borrowed: Borrowed | None = None

    def __call__(
        self, module: nn.Module, q: Tensor, k: Tensor, v: Tensor, rate: float, scoring: Scoring
    ) -> Tensor:
        if self.borrowed:
            k, v = k.index_select(0, self.borrowed.rows), v.index_select(0, self.borrowed.rows)
        return attend(q, k, v, self.sequences, self.borrowed or self.sequences, True, rate, scoring)


def packed_states(network: Any, source: Packed, target: Packed) -> Tensor:
    """The states at the target's tokens, [target tokens, width]."""
    readers = target.readers or target
    source_rows = torch.arange(len(source.tokens), device=source.tokens.device)
    target_rows = torch.arange(len(target.tokens), device=target.tokens.device)
    source_of = torch.searchsorted(readers.starts.long(), target_rows, right=True) - 1
    # Where each token lies once the two sides are interleaved.
    source_rows = source_rows + readers.starts[source.sequence_of(source_rows)]
    target_rows = target_rows + source.starts[source_of + 1]
    rows = torch.cat([source_rows, target_rows])

    def interleaved(of_source: Tensor, of_target: Tensor) -> Tensor:
        return torch.empty_like(rows).scatter(0, rows, torch.cat([of_source, of_target]))

    source_lengths = (source.borrowed or source).starts.diff()
    positions = interleaved(source.positions, target.positions + source_lengths[source_of])
    if target.readers:
        context = _sharing(source, target, source_rows, target_rows)
    else:
        lengths = [a + b for a, b in zip(source.lengths, target.lengths, strict=True)]
        longest = max(lengths) if lengths else source.longest + target.longest
        context = PackedContext(Spans(source.starts + target.starts, lengths, longest))
    if not target.lengths:  # Filler may be as long as the model's table of positions.
        positions = positions.clamp(max=network.get_decoder().config.max_position_embeddings - 1)
    states = run_decoder(network.get_decoder(), interleaved(source.tokens, target.tokens), positions, context)
    return states.index_select(0, target_rows)


def _sharing(source: Packed, target: Packed, source_rows: Tensor, target_rows: Tensor) -> PackedContext:
    """A source is of one sequence with its first target. Any other target borrows it."""
    assert target.readers is not None
    if not target.lengths:
        raise ValueError("A decoder-only model shares no prompt in a batch of fixed shape.")
    firsts = accumulate(target.readers.lengths, initial=0)
    source_at = dict(zip(firsts, zip(source.lengths, _whole(source, source_rows), strict=True), strict=False))
    queries, keys, start = [], [], 0
    for length, own in zip(target.lengths, _whole(target, target_rows), strict=True):
        held = 0
        if start in source_at:
            held, prompt = source_at[start]
        queries.append(held + length)
        keys += [prompt, own]
        start += length
    lengths = [len(prompt) + len(own) for prompt, own in zip(keys[::2], keys[1::2], strict=True)]
    borrowed = Borrowed(**vars(spans_of(lengths)), rows=torch.cat(keys))
    return to_device(PackedContext(spans_of(queries), borrowed), source.tokens.device)


def _whole(side: Packed, rows: Tensor) -> tuple[Tensor, ...]:
    """For each sequence, where all its tokens lie, the borrowed ones too."""
    return (
        rows[side.borrowed.rows].split(side.borrowed.lengths) if side.borrowed else rows.split(side.lengths)
    )
