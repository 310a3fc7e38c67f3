"""A forward pass for `peft`'s LoRA layers with fewer passes over the activations."""

from typing import Any

from torch import Tensor, nn

from longloom.trainer.backbones.dropout import dropout
from longloom.trainer.backbones.matmul import replace_forward


def use_our_lora_forward(module: nn.Module) -> None:
    """For layers with one plain adapter that stays on, as `add_adapters` makes them."""
    from peft.tuners.lora import Linear

    for layer in module.modules():
        if type(layer) is Linear:
            replace_forward(layer, _forward)


def _forward(layer: Any, x: Tensor) -> Tensor:
    """`peft` widens each input to fp32, which autocast then narrows, and scales the adapter's wide side."""
    if layer.merged or layer.disable_adapters:
        return layer.stock_forward(x)
    (name,) = layer.lora_A
    rate = getattr(layer.lora_dropout[name], "p", 0.0) * layer.training
    narrow = layer.lora_A[name](dropout(x, rate)) * layer.scaling[name]
    return layer.base_layer(x) + layer.lora_B[name](narrow)
