"""Trying a model of `transformers` on a few tokens, so that an unusual one is never silently wrong."""

from typing import Any

import torch
from torch import Tensor

from longloom.trainer.backbones.huggingface.body import HuggingFaceBody, HuggingFaceDecoder
from longloom.trainer.backbones.packing import Packed

_CAPS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")
_TOLERANCE = 1e-3  # Of the logits' standard deviation.


def _texts(body: HuggingFaceBody) -> tuple[list[list[int]], list[list[int]]]:
    """Sources and targets. The first of each needs padding, and the last token is the vocabulary's last."""
    size = body.shape.vocab_size
    # Marian's sources may have a smaller vocabulary of their own.
    middle = min(size, getattr(body.shape.config, "vocab_size", size)) // 2
    a, b, c, d = range(middle, middle + 4)
    return [[a, b], [d, c, b]], [[c, d, size - 1], [b, a, c, d]]


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    return ours.shape == theirs.shape and bool((ours - theirs).abs().max() <= _TOLERANCE * theirs.std())


def _scales(config: Any, width: int) -> list[float]:
    """Most models have none. Then come T5's, Cohere's, Granite's and Falcon-H1's."""
    multiplier, divisor, other = (
        getattr(config, key, None) or 1.0 for key in ("logit_scale", "logits_scaling", "lm_head_multiplier")
    )
    return [1.0, width**-0.5, multiplier, 1 / divisor, other]


def _own_logits(network: Any, source: list[int], target: list[int]) -> Tensor:
    """With the model's own attention."""
    if network.config.is_encoder_decoder:
        inputs = {"input_ids": source, "decoder_input_ids": target}
    else:
        inputs = {"input_ids": source + target}
    logits = network(**{name: torch.tensor([ids]) for name, ids in inputs.items()}, use_cache=False).logits
    return logits[0, -len(target) :]


@torch.no_grad()
def fit_output(body: HuggingFaceBody) -> None:
    """Make our output layer give the logits of the model's own forward pass, or raise ValueError.

    It must do so for each text of a batch, packed or padded, and with the cache too. A model cannot that
    looks ahead, or lets one text see another.
    """
    network, output = body.network, body.output
    sources, targets = _texts(body)
    has_encoder = network.config.is_encoder_decoder
    own, second = (_own_logits(network, *text) for text in zip(sources, targets, strict=True))

    config = network.config.get_text_config(decoder=True)
    output.cap = next(filter(None, (getattr(config, key, None) for key in _CAPS)), None)
    if hasattr(network, "final_logits_bias"):
        output.bias.copy_(network.final_logits_bias.flatten())
    states = body(Packed.of(sources), Packed.of(targets))
    for scale in _scales(config, body.shape.d_model):
        output.scale = scale
        if _agree(output.logits(states[: len(own)]), own):
            break
    else:
        raise ValueError("its logits are not those of a linear layer on its last states")
    if not _agree(output.logits(states[len(own) :]), second):
        raise ValueError("it gives a text other logits in a batch than alone")

    decoder = HuggingFaceDecoder(body, Packed.of(sources))
    fed = torch.tensor([targets[0] if has_encoder else sources[0] + targets[0]] * 2)
    steps = [decoder.feed(fed[:, :-2])[:1], decoder.feed(fed[:, -2:-1])[:1]]
    decoder.keep(torch.tensor([0]))
    if not _agree(output.logits(torch.cat([*steps, decoder.feed(fed[:1, -1:])])), own):
        raise ValueError("it gives other logits when it reads one token at a time")


@torch.enable_grad()
def freeze_unused(body: HuggingFaceBody) -> None:
    """Weights that text never reaches, such as a vision tower's, would have no optimizer state to save."""
    body.requires_grad_(True)
    sources, targets = _texts(body)
    states = body(Packed.of(sources), Packed.of(targets))
    waiting: list[Any] = [body.output.logits(states[:1]).grad_fn]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    used = {node.variable for node in seen if hasattr(node, "variable")}
    for parameter in body.parameters():
        parameter.requires_grad_(parameter in used)
