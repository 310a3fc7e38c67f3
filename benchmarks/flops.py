"""The arithmetic in an encoder-decoder's matrix products, from the lengths of its sequences.

A multiplication and an addition count as two. Attention counts in full, whether or not it is causal.
"""

from collections.abc import Sequence

from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.packing import Packed

TRAINING = 3
"""The backward pass takes two products for each of the forward pass."""


def padded(lengths: Sequence[int]) -> list[int]:
    return [max(lengths)] * len(lengths)


def encoding(shape: Architecture, sources: Sequence[int]) -> int:
    """With the keys and values that the decoder reads, which are computed once for a source."""
    d = shape.d_model
    tokens = sum(sources)
    layer = tokens * (4 * d + 2 * shape.encoder_ffn_dim) + 2 * sum(s * s for s in sources)
    return 2 * d * (shape.encoder_layers * layer + shape.decoder_layers * tokens * 2 * d)


def decoding(shape: Architecture, sources: Sequence[int], targets: Sequence[int]) -> int:
    d = shape.d_model
    pairs = sum(t * (t + s) for s, t in zip(sources, targets, strict=True))
    return 2 * d * shape.decoder_layers * (sum(targets) * (6 * d + 2 * shape.decoder_ffn_dim) + 2 * pairs)


def predicting(shape: Architecture, rows: int, slots: bool = False) -> int:
    """The output layer, after the projection of two states if the rows are slots."""
    return 2 * shape.d_model * rows * (shape.vocab_size + 2 * shape.d_model * slots)


def forward(
    shape: Architecture, sources: Sequence[int], targets: Sequence[int], rows: int, slots: bool = False
) -> int:
    return encoding(shape, sources) + decoding(shape, sources, targets) + predicting(shape, rows, slots)


def packed_forward(
    shape: Architecture, source: Packed, target: Packed, rows: int, slots: bool = False
) -> int:
    """What targets share counts once."""
    readers, keys = (target.readers or target).lengths, (target.borrowed or target).lengths
    # `forward` would take all that reads one source to attend to itself.
    pairs = sum(t * k for t, k in zip(target.lengths, keys, strict=True)) - sum(r * r for r in readers)
    correction = 4 * shape.d_model * shape.decoder_layers * pairs
    return forward(shape, source.lengths, readers, rows, slots) + correction
