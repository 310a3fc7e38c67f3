"""The Insertion Transformer on `torch.nn.Transformer`, with padded batches."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from longloom.trainer.backbones.encoder_decoder import Attention, Layer, Stack, sinusoids
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.tasks.translation.model import InsertionModel, TranslationBatch


class PaddedInsertion(nn.Module):
    """The function of the model that it is given, whose weights it takes over."""

    def __init__(self, model: InsertionModel) -> None:
        super().__init__()
        # The fast path serves only inference, and ignores a CPU's autocast.
        torch.backends.mha.set_fastpath_enabled(False)
        body = model.body
        self.term, self.slot, self.shape = model.term, model.slot, body.shape
        self.tokens = body.shared
        self.sentences = body.sentence_positions if body.variant.sentence_positions else None
        self.bias = nn.Buffer(body.output.bias)
        self.transformer = nn.Transformer(
            self.shape.d_model,
            self.shape.encoder_attention_heads,
            custom_encoder=_stack(body.encoder, reads_source=False),
            custom_decoder=_stack(body.decoder, reads_source=True),
            batch_first=True,
        )
        # Not before: `nn.Transformer` draws all its weights anew.
        for ours, stock in (
            (body.encoder, self.transformer.encoder),
            (body.decoder, self.transformer.decoder),
        ):
            for own, other in zip(ours.layers, stock.layers, strict=True):
                other.load_state_dict(_renamed(own))

    def forward(self, batch: TranslationBatch) -> dict[str, Tensor]:
        source, source_gaps = self._embed(batch.source)
        target, target_gaps = self._embed(batch.target)
        states = self.transformer(
            source,
            target,
            src_key_padding_mask=source_gaps,
            tgt_key_padding_mask=target_gaps,
            memory_key_padding_mask=source_gaps,
        )[~target_gaps]
        slots = self.slot(torch.cat([states[batch.rows], states[batch.rows + 1]], -1))
        log_p = F.linear(slots, self.tokens.weight, self.bias).log_softmax(-1, dtype=torch.float32)
        targets = batch.targets
        return {self.term: -(log_p[targets.rows, targets.labels] * targets.weights).sum()}

    def _embed(self, packed: Packed) -> tuple[Tensor, Tensor]:
        """[sequences, longest, width], and where that is padding."""

        def padded(values: Tensor) -> Tensor:
            return pad_sequence(list(values.split(packed.lengths)), batch_first=True)

        width = self.shape.d_model
        gaps = padded(torch.ones_like(packed.tokens)) == 0
        x = self.tokens(padded(packed.tokens))
        if self.sentences is not None and packed.sentences is not None:
            x = x + self.sentences(padded(packed.sentences))
        x = x * width**0.5 + sinusoids(torch.arange(x.shape[1], device=x.device), width)
        return F.dropout(x, self.shape.dropout, self.training), gaps


def _stack(ours: Stack, reads_source: bool) -> nn.Module:
    shape, pre_norm = ours.shape, ours.variant.pre_norm
    kind = nn.TransformerDecoderLayer if reads_source else nn.TransformerEncoderLayer
    sizes = shape.d_model, shape.encoder_attention_heads, shape.encoder_ffn_dim
    layer = kind(*sizes, shape.dropout, batch_first=True, norm_first=pre_norm)
    # Transformer Base drops out only residual branches. More would also keep torch from its fused attention.
    layer.dropout.p = 0
    for module in layer.modules():
        if isinstance(module, nn.MultiheadAttention):
            module.dropout = 0
    norm = ours.layer_norm if pre_norm else None
    if isinstance(layer, nn.TransformerDecoderLayer):
        return nn.TransformerDecoder(layer, len(ours.layers), norm)
    return nn.TransformerEncoder(layer, len(ours.layers), norm, enable_nested_tensor=False)


def _renamed(layer: nn.Module) -> dict[str, Tensor]:
    """A layer's weights under torch's names."""
    assert isinstance(layer, Layer)
    attentions: dict[str, Attention] = {"self_attn": layer.self_attn}
    norms = [layer.self_attn_layer_norm, layer.final_layer_norm]
    if hasattr(layer, "encoder_attn"):
        attentions["multihead_attn"] = layer.encoder_attn
        norms.insert(1, layer.encoder_attn_layer_norm)
    modules: dict[str, nn.Module] = {"linear1": layer.fc1, "linear2": layer.fc2}
    modules |= {f"norm{number}": norm for number, norm in enumerate(norms, 1)}
    modules |= {f"{name}.out_proj": attention.out_proj for name, attention in attentions.items()}
    state: dict[str, Tensor] = {}
    for part in ("weight", "bias"):
        state |= {f"{name}.{part}": getattr(module, part) for name, module in modules.items()}
        for name, own in attentions.items():
            thirds = [getattr(linear, part) for linear in (own.q_proj, own.k_proj, own.v_proj)]
            state[f"{name}.in_proj_{part}"] = torch.cat(thirds)
    return state
