"""RMS normalisation in fewer passes than `transformers` makes, keeping only its input for the gradient."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.trainer.backbones.matmul import replace_forward
from longloom.trainer.backbones.packing import device_kind

# Each computes weight · x / √(mean(x²) + variance_epsilon). Gemma's and OLMo's are otherwise.
_CLASSES = (
    *(
        f"{name}RMSNorm"
        for name in ("Granite", "Llama", "Ministral", "Mistral", "Phi3", "Qwen2", "Qwen3", "SmolLM3")
    ),
    *("MT5LayerNorm", "T5LayerNorm"),
)
_BEFORE_LINEAR_LAYERS = ("input_layernorm", "layer_norm", "post_attention_layernorm")


def use_our_norms(network: nn.Module) -> None:
    """In training, for the norms that only linear layers read. Under autocast they round once, for all."""
    for name, module in network.named_modules():
        if type(module).__name__ in _CLASSES and name.rpartition(".")[2] in _BEFORE_LINEAR_LAYERS:
            replace_forward(module, _forward)


def _forward(norm: Any, x: Tensor) -> Tensor:
    if not torch.is_grad_enabled() or x.dtype != norm.weight.dtype:
        return norm.stock_forward(x)
    kind = device_kind(x)
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
    if x.is_cpu and not torch.compiler.is_compiling():  # Only a GPU has a fused kernel.
        return _RmsNorm.apply(x, norm.weight, norm.variance_epsilon, dtype)
    return F.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon).to(dtype)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        scales = (torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() / x.shape[-1] + epsilon).rsqrt()
        ctx.save_for_backward(x, weight, scales)
        return (x * scales).mul_(weight).to(dtype)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        """By the fused kernel of layer normalisation, less what that takes off for the mean."""
        x, weight, scales = ctx.saved_tensors
        d_out, wanted = d_out.to(x.dtype).contiguous(), [True, ctx.needs_input_grad[1], False]
        d_x, d_weight, _ = torch.ops.aten.native_layer_norm_backward(
            d_out, x, x.shape[-1:], torch.zeros_like(scales), scales, weight, None, wanted
        )
        return d_x.add_((d_out @ weight)[..., None] * scales / x.shape[-1]), d_weight, None, None
