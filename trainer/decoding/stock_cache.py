"""Running a model of `transformers` one token at a time, with its own cache."""

from typing import Any

from torch import Tensor

from longloom.trainer.backbones.attention import without_cudnn_attention
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.backbones.stock import StockBody


class StockDecoder:
    """All rows are at the same position, so nothing is padded and a model counts positions in its own way."""

    def __init__(self, body: StockBody, source: Packed) -> None:
        """A decoder-only model ignores `source`. Its prompts are fed to it like any other tokens."""
        self._decoder = body.network.get_decoder()
        self._context = body.read(source) if body.shape.config.is_encoder_decoder else {}
        self._cache: dict[str, Any] = {}

    @without_cudnn_attention()
    def feed(self, tokens: Tensor) -> Tensor:
        """Feed each row's next tokens, [rows, length], and get the last one's state, [rows, width]."""
        output = self._decoder(input_ids=tokens, use_cache=True, **self._context, **self._cache)
        # The cache's name varies with the model and the release, and is the same going in and coming out.
        self._cache = {name: value for name, value in output.items() if hasattr(value, "reorder_cache")}
        return output[0][:, -1]

    def keep(self, rows: Tensor) -> None:
        """Drop all other rows."""
        self._context = {name: value[rows] for name, value in self._context.items()}
        for cache in self._cache.values():
            cache.reorder_cache(rows)
