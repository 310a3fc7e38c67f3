"""An encoder-decoder's decoder in 8-bit integers, for writing faster on a CPU."""

import torch
from torch import Tensor, nn

from longloom.errors import InputError, first_line
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.loading import Body, Shape

# Processors without VNNI add two products in 16 bits, which larger weights would overflow: 2 · 255 · 63.
_LARGEST_WEIGHT = 63
_LARGEST_INPUT = 127


def _rounded(rows: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Whole numbers up to ±`largest`, and each row's scale, [rows, 1]."""
    scales = rows.abs().amax(1, keepdim=True).clamp_(min=1e-12) / largest
    return (rows / scales).round_(), scales


class Int8Linear(nn.Module):
    """Each row of the input has its own scale, so a text does not depend on the others in its batch.

    torch's public dynamic quantisation has one scale for a batch. So this calls oneDNN's operators, whose
    private names tests/trainer/test_int8.py pins.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        whole, scales = _rounded(weight.detach().float(), _LARGEST_WEIGHT)
        self._packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), [32, weight.shape[1]])
        self._scales, self._bias = scales[:, 0], torch.zeros(len(weight)) if bias is None else bias.detach()
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)

    def forward(self, x: Tensor) -> Tensor:
        """[rows, inputs] to [rows, outputs]"""
        if not len(x):
            return x.new_empty(0, len(self._bias))
        whole, scales = _rounded(x, _LARGEST_INPUT)
        inputs = whole.add_(128).to(torch.uint8), 1.0, 128
        weights = self._packed, self._scales, self._zeros, None
        sums = torch.ops.onednn.qlinear_pointwise(*inputs, *weights, 1.0, 0, torch.float32, "none", [], "")
        return torch.addcmul(self._bias, sums, scales, out=sums)


def check_int8(shape: Shape, device: str) -> None:
    if not (isinstance(shape, Architecture) or (shape.is_packed and shape.config.is_encoder_decoder)):
        raise InputError(
            "int8 is for BART, T5, Marian, mBART, M2M-100 and NLLB. Choose the precision auto, fp32 or bf16."
        )
    if device == "cuda":
        raise InputError("int8 is for CPUs. Choose the device cpu, or the precision bf16.")


def round_to_int8(body: Body) -> None:
    """For good: the body can no longer be trained or saved. The encoder runs once a text, and is spared."""
    check_int8(body.shape, body.output.weight.device.type)
    try:
        body.output.rounded = Int8Linear(body.output.weight, body.output.bias)
    except (AttributeError, RuntimeError) as error:
        reason = first_line(error)
        raise InputError(f"This build of torch cannot compute in int8 ({reason}). Choose fp32.") from None
    decoder = body.decoder if isinstance(body, EncoderDecoder) else body.network.get_decoder()
    for parent in list(decoder.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child.weight, child.bias))
