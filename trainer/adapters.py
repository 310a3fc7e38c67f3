"""Low-rank adapters (Hu et al., 2022), which `peft` puts around a model's linear layers."""

from collections import Counter
from typing import Any

import torch
from torch import nn

from longloom.errors import InputError, suggest
from longloom.trainer.backbones.lora_forward import use_our_lora_forward
from longloom.trainer.backbones.matmul import is_transposed
from longloom.trainer.recipe import Lora


def add_adapters(backbone: nn.Module, lora: Lora, seed: int) -> None:
    """Freeze the backbone, and adapt it in place. The adapters start from the seed alone."""
    import peft  # It takes seconds.

    layers = layers_to_adapt(backbone, lora)
    config: Any = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.scale * lora.rank,
        lora_dropout=lora.dropout,
        target_modules=list(layers),
        fan_in_fan_out=any(map(is_transposed, layers.values())),
    )
    backbone.requires_grad_(False)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        peft.inject_adapter_in_model(config, backbone)
    use_our_lora_forward(backbone)


def layers_to_adapt(backbone: nn.Module, lora: Lora) -> dict[str, Any]:
    """Refuses a target that names none."""
    return _targets(_linear_layers(backbone), lora.targets)


def _linear_layers(backbone: Any) -> dict[str, nn.Module]:
    """Not a frozen or tied one, nor the output layer, nor that of torch's attention, which is not called."""
    spared = [module.out_proj for module in backbone.modules() if isinstance(module, nn.MultiheadAttention)]
    if hasattr(backbone, "get_output_embeddings"):
        spared.append(backbone.get_output_embeddings())
    owners = Counter(weight for module in backbone.modules() for weight in module.parameters(recurse=False))
    return {
        name: module
        for name, module in backbone.named_modules()
        if (isinstance(module, nn.Linear) or is_transposed(module))
        and module.weight.requires_grad
        and owners[module.weight] == 1
        and name
        and module not in spared
    }


def _targets(layers: dict[str, nn.Module], endings: list[str]) -> dict[str, nn.Module]:
    def has(name: str, ending: str) -> bool:
        return f".{name}".endswith(f".{ending}")

    if not layers:
        raise InputError("The model has no linear layer that an adapter could go around. Give lora.rank=0.")
    for ending in endings:
        if not any(has(name, ending) for name in layers):
            known = sorted({name.rpartition(".")[2] for name in layers})
            raise InputError(
                f"lora.targets: the model has no layer '{ending}' to adapt. {suggest(ending, known)}"
            )
    return {
        name: layer for name, layer in layers.items() if not endings or any(has(name, e) for e in endings)
    }
