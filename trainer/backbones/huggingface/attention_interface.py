"""Our attention in a decoder of `transformers`, through that library's attention interface.

`run_decoder` hands each layer's queries, keys and values to a context, and no mask is built. Any other call
of the model goes to its own attention, with its own masks and caches.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from longloom.trainer.backbones.attention_scores import Scoring


class AttentionContext(Protocol):
    """What each token attends to."""

    def __call__(
        self, module: nn.Module, q: Tensor, k: Tensor, v: Tensor, rate: float, scoring: Scoring
    ) -> Tensor:
        """q: [tokens, heads, head width]; k, v: [tokens, key heads, head width]. The result is like q.

        All have one dtype, and positions are in them already. `module.layer_idx` is the layer's number.
        """


def run_decoder(decoder: nn.Module, tokens: Tensor, positions: Tensor, context: AttentionContext) -> Tensor:
    """The last states, [tokens, width], of a decoder that has been given `use_our_attention`."""
    # transformers takes a mask of four dimensions as ready, and builds none.
    no_mask = torch.empty(1, 1, 0, 0, dtype=torch.bool, device=tokens.device)
    return decoder(
        input_ids=tokens[None],
        position_ids=positions[None],
        attention_mask=no_mask,
        use_cache=False,
        attention_context=context,
    )[0].squeeze(0)


def use_our_attention(decoder: Any) -> None:
    """The name that this sets is in no configuration that `transformers` writes."""
    # Some releases let SDPA drop a cap without a word.
    own = "eager" if getattr(decoder.config, "attn_logit_softcapping", None) else "sdpa"
    decoder.set_attn_implementation(_registered(own))


@cache
def _registered(own: str) -> str:
    from transformers import AttentionInterface, AttentionMaskInterface

    name = f"longloom_{own}"
    AttentionInterface.register(name, partial(_attention, AttentionInterface().get(own, _eager)))
    AttentionMaskInterface.register(name, AttentionMaskInterface()[own])
    return name


def _eager(module: nn.Module, *arguments: Any, **settings: Any) -> Any:
    """Each model has its own, beside its classes."""
    return sys.modules[type(module).__module__].eager_attention_forward(module, *arguments, **settings)


def _attention(
    own: Callable[..., Any],
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    attention_context: AttentionContext | None = None,
    **settings: Any,
) -> tuple[Tensor, Tensor | None]:
    """[1, heads, tokens, head width] to [1, tokens, heads, head width]."""
    if attention_context is None:
        return own(module, query, key, value, attention_mask, **settings)
    # Under autocast, rotation and norms leave the queries and keys in fp32.
    q, k, v = (x.squeeze(0).transpose(0, 1).to(value.dtype) for x in (query, key, value))
    scoring = Scoring(settings.get("scaling"), settings.get("sliding_window"), settings.get("softcap"))
    return attention_context(module, q, k, v, settings.get("dropout", 0.0), scoring)[None], None
