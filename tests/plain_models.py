"""Tiny random models of `transformers`, saved without a tokenizer and opened as they are."""

import torch
import transformers

from longloom.trainer.backbones.huggingface.loading import read_plain_shape
from longloom.trainer.backbones.loading import load_body
from tests.backbones import auto_class, stock_model

END, PAD, FIRST_WORD, TOKENS, POSITIONS = 0, 1, 2, 40, 64
_T5 = {
    **{"d_model": 32, "d_kv": 4, "d_ff": 32, "num_layers": 2, "num_heads": 2},
    **{"relative_attention_num_buckets": 8, "relative_attention_max_distance": 9},
}
_BART = {
    **{"d_model": 32, "scale_embedding": True, "max_position_embeddings": POSITIONS},
    **{"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32},
    **{"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 48},
}
_CAUSAL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA = _CAUSAL | {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8}
_WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
_APART = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": TOKENS, "vocab_size": 16}
TRANSLATORS = {
    "t5": ("t5", _T5),
    "mt5": ("mt5", _T5 | {"feed_forward_proj": "gated-gelu"}),
    "marian": ("marian", _BART | {"activation_function": "swish"}),
    "marian with two vocabularies": ("marian", _BART | _APART),
    "mbart": ("mbart", _BART),
    "m2m_100": ("m2m_100", _BART),
}
OTHERS = {
    "llama": ("llama", _LLAMA),
    "gemma2": ("gemma2", _LLAMA | _WINDOWS | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 3}),
    "gpt2": ("gpt2", _CAUSAL | {"max_position_embeddings": POSITIONS}),
    # These two are not packed.
    "pegasus": ("pegasus", _BART),
    "opt": ("opt", _CAUSAL | {"ffn_dim": 32, "max_position_embeddings": POSITIONS}),
}


def save_plain(kind, folder):
    """Its weights are large enough for every input to matter, and its head is not tied, or it would echo."""
    model_type, settings = (TRANSLATORS | OTHERS)[kind]
    ids = {"eos_token_id": END, "pad_token_id": PAD, "bos_token_id": None, "decoder_start_token_id": PAD}
    config = transformers.AutoConfig.for_model(model_type, **{"vocab_size": TOKENS} | ids | settings)
    torch.manual_seed(0)
    model = auto_class(config).from_config(config)
    with torch.no_grad():
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if tensor.requires_grad or name == "final_logits_bias":
                tensor += 0.2 * torch.randn(tensor.shape)
    head = model.get_output_embeddings()
    head.weight = torch.nn.Parameter(torch.randn_like(head.weight) * (2.0 if model_type == "t5" else 0.35))
    model.generation_config = transformers.GenerationConfig()
    model.save_pretrained(folder)
    return folder


def open_plain(kind, folder, device="cpu"):
    """Our body, and a stock copy that knows nothing of ours."""
    save_plain(kind, folder)
    stock = stock_model(folder)
    stock.set_attn_implementation("eager")
    return load_body(folder, read_plain_shape(folder), torch.device(device)), stock
