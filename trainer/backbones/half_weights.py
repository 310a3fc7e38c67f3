"""Holding frozen weights in bf16. Norms, biases and the states between the layers stay in fp32."""

import torch
from torch import Tensor, nn

from longloom.trainer.backbones.deferred import convert
from longloom.trainer.backbones.matmul import Linear, is_transposed, use_our_linears
from longloom.trainer.backbones.output_layer import OutputLayer


def _in_fp32(layer: nn.Module, arguments: object, embedded: Tensor) -> Tensor:
    return embedded.float()


def hold_frozen_in_bf16(model: nn.Module) -> None:
    use_our_linears(model)  # They take such weights in either precision.
    for layer in model.modules():
        has_matrix = isinstance(layer, Linear | nn.Embedding | OutputLayer) or is_transposed(layer)
        weight = getattr(layer, "weight", None)
        if has_matrix and isinstance(weight, Tensor) and not weight.requires_grad:
            convert(weight, torch.bfloat16, weight.device)
            if isinstance(layer, nn.Embedding):
                layer.register_forward_hook(_in_fp32)
