"""HINT's losses on stock `BartForConditionalGeneration`, with padded batches."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from longloom.trainer.backbones.packing import Packed
from longloom.trainer.tasks.hint.model import Heads, HintBatch

_IGNORED = -100


def load_bart(folder: Path, dtype: torch.dtype) -> Any:
    from transformers import BartForConditionalGeneration
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    return BartForConditionalGeneration.from_pretrained(
        folder, use_safetensors=True, attn_implementation="sdpa", dtype=dtype
    )


class PaddedHint(nn.Module):
    def __init__(self, folder: Path, margin: float) -> None:
        super().__init__()
        self.bart = load_bart(folder, torch.float32)
        self.heads, self.margin = Heads(self.bart.config.d_model), margin

    def forward(self, batch: HintBatch) -> dict[str, Tensor]:
        def padded(values: Tensor, like: Packed, filler: int) -> Tensor:
            return pad_sequence(list(values.split(like.lengths)), batch_first=True, padding_value=filler)

        source, target, pad = batch.source, batch.target, self.bart.config.pad_token_id
        labels = torch.full_like(target.tokens, _IGNORED).index_put_((batch.label_rows,), batch.labels)
        with_heads = any(weight.requires_grad for weight in self.heads.parameters())
        # No mask for the decoder: padding at the end is never seen, and the causal kernel is the fastest.
        output = self.bart(
            input_ids=padded(source.tokens, source, pad),
            attention_mask=padded(torch.ones_like(source.tokens), source, 0),
            decoder_input_ids=padded(target.tokens, target, pad),
            output_hidden_states=with_heads,
            use_cache=False,
        )
        labels = padded(labels, target, _IGNORED).flatten()
        sums = {"loss_lm": F.cross_entropy(output.logits.flatten(0, 1), labels, reduction="sum")}
        if with_heads:
            real = padded(torch.ones_like(target.tokens), target, 0).bool()
            sums |= self.heads.sums(output.decoder_hidden_states[-1][real], batch, self.margin)
        return sums
