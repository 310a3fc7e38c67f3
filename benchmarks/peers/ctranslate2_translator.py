"""Our left-to-right translation model, converted to CTranslate2."""

import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from longloom.benchmarks.timing import Setup
from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR, UNKNOWN
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder, sinusoids
from longloom.trainer.recipe import INT8

COMPUTE_TYPES = {"fp32": "float32", "bf16": "bfloat16", INT8: "int8"}
Sentences = Sequence[Sequence[int]]


def why_no_ctranslate2(setup: Setup) -> str:
    """Why it cannot run here, or nothing."""
    if not find_spec("ctranslate2"):
        return "CTranslate2 is not installed. Run: pip install ctranslate2"
    if setup.precision == "bf16" and setup.device.type == "cpu":
        return "CTranslate2 has no bf16 on a CPU. Give --precision fp32."
    return ""


class CTranslate2Translator:
    """It computes what the body does for a passage of one sentence. `offsets` are added to the logits."""

    def __init__(self, body: EncoderDecoder, offsets: Tensor, setup: Setup) -> None:
        import ctranslate2

        with torch.no_grad():
            spec = _specification(body, offsets)
        spec.validate()
        spec.optimize()
        with tempfile.TemporaryDirectory() as scratch:
            spec.save(scratch)
            self._translator = ctranslate2.Translator(
                scratch,
                device=setup.device.type,
                compute_type=COMPUTE_TYPES[setup.precision],
                intra_threads=setup.threads,
            )

    def translate(self, sources: Sentences, longest: int, prefixes: Sentences = ()) -> list[list[int]]:
        """Greedily, in one batch. With prefixes, it takes their tokens in place of its own choices."""
        results = self._translator.translate_batch(
            _spelt(sources),
            _spelt(prefixes) or None,
            beam_size=1,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=longest,
        )
        return [list(map(int, result.hypotheses[0])) for result in results]


def _spelt(sentences: Sentences) -> list[list[str]]:
    return [list(map(str, sentence)) for sentence in sentences]


def _specification(body: EncoderDecoder, offsets: Tensor) -> Any:
    from ctranslate2.specs import TransformerSpec

    shape, pre_norm = body.shape, body.variant.pre_norm
    spec = TransformerSpec.from_config(shape.decoder_layers, shape.decoder_attention_heads, pre_norm=pre_norm)
    positions = sinusoids(torch.arange(shape.max_position_embeddings), shape.d_model)
    if body.variant.sentence_positions:  # Every token is in the first sentence.
        positions += body.sentence_positions.weight[0] * shape.d_model**0.5
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = body.shared.weight.numpy()
    spec.decoder.projection.weight = body.shared.weight.numpy()
    spec.decoder.projection.bias = (body.output.bias + offsets.clamp(min=-1e9)).numpy()
    for stack, ours in ((spec.encoder, body.encoder), (spec.decoder, body.decoder)):
        stack.position_encodings.encodings = positions.numpy()
        if pre_norm:
            _set_norm(stack.layer_norm, ours.layer_norm)
        for layer, our_layer in zip(stack.layer, ours.layers, strict=True):
            _set_layer(layer, our_layer)
    vocabulary = list(map(str, range(shape.vocab_size)))
    spec.register_source_vocabulary(vocabulary)
    spec.register_target_vocabulary(vocabulary)
    spec.config.bos_token = spec.config.decoder_start_token = str(SEPARATOR)
    spec.config.eos_token, spec.config.unk_token = str(END_OF_SLOT), str(UNKNOWN)
    return spec


def _set_layer(spec: Any, layer: Any) -> None:
    own = layer.self_attn
    _set_linear(spec.self_attention.linear[0], own.q_proj, own.k_proj, own.v_proj)
    _set_linear(spec.self_attention.linear[1], own.out_proj)
    _set_norm(spec.self_attention.layer_norm, layer.self_attn_layer_norm)
    if hasattr(layer, "encoder_attn"):
        source = layer.encoder_attn
        _set_linear(spec.attention.linear[0], source.q_proj)
        _set_linear(spec.attention.linear[1], source.k_proj, source.v_proj)
        _set_linear(spec.attention.linear[2], source.out_proj)
        _set_norm(spec.attention.layer_norm, layer.encoder_attn_layer_norm)
    _set_linear(spec.ffn.linear_0, layer.fc1)
    _set_linear(spec.ffn.linear_1, layer.fc2)
    _set_norm(spec.ffn.layer_norm, layer.final_layer_norm)


def _set_linear(spec: Any, *layers: nn.Linear) -> None:
    spec.weight = torch.cat([layer.weight for layer in layers]).numpy()
    spec.bias = torch.cat([layer.bias for layer in layers]).numpy()


def _set_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.gamma, spec.beta = norm.weight.numpy(), norm.bias.numpy()
