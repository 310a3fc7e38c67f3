"""Tiny random models of `transformers`, each saved with a small tokenizer of its family's kind."""

import json
import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.samples import WHAT, WHO

TEXT = [f"Day began. {who} {what}." for who in WHO for what in WHAT]


def byte_level():
    """As GPT-2's: one special token, no start token and no padding."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(TEXT, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer, {"eos_token": "<|endoftext|>"}


def unigram():
    """As T5's: the special tokens are pieces too, and most characters are unknown."""
    specials, words = (
        ["<pad>", "</s>", "<unk>"],
        sorted({f"▁{word}" for word in " ".join(WHO + WHAT).split()}),
    )
    letters = "▁" + string.ascii_letters + string.digits + string.punctuation
    pieces = [*((token, 0.0) for token in specials), *((piece, -5.0) for piece in (*words, *letters))]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=2))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(specials)
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return tokenizer, {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}


def prepending():
    """As Llama's: a start token, and a space put before every text, even one that has a space already."""
    specials = ["<unk>", "<s>", "</s>"]
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(
        special_tokens=specials, initial_alphabet=list(string.printable[:94]), show_progress=False
    )
    tokenizer.train_from_iterator(TEXT, trainer)
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer, {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


_GPT = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
_LLAMA = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 128,
}
_BART = {
    "d_model": 16,
    "tie_word_embeddings": False,
    **{
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 32, "layerdrop": 0.9}.items()
    },
}
# Model type, settings, tokenizer, and spare embeddings.
KINDS = {
    "gpt2": ("gpt2", _GPT, byte_level, 0),
    "t5": ("t5", _T5, unigram, 5),
    "llama": ("llama", _LLAMA, prepending, 0),
    "untied t5": ("t5", _T5 | {"tie_word_embeddings": False}, unigram, 1),
    "untied bart": ("bart", _BART, prepending, 0),
    "capped": (
        "gemma2",
        _LLAMA | {"head_dim": 8, "final_logit_softcapping": 2.0, "sliding_window": 4},
        prepending,
        0,
    ),
    "scaled": ("granite", _LLAMA | {"logits_scaling": 3.0}, prepending, 0),
    "biased": ("phi", _LLAMA, byte_level, 0),
}
_WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 8}
_QWEN = _LLAMA | _WINDOWS | {"use_sliding_window": True}
_TRANSLATOR = {key: value for key, value in _BART.items() if "layerdrop" not in key} | {
    "tie_word_embeddings": True,
    "scale_embedding": True,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_start_token_id": 1,
    "max_position_embeddings": 128,
}
# Each type that runs packed, with all that its attention can ask for.
PACKED_KINDS = {
    "gpt2 by layer": ("gpt2", _GPT | {"scale_attn_by_inverse_layer_idx": True}, byte_level, 0),
    "short t5": (
        "t5",
        _T5 | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 9},
        unigram,
        0,
    ),
    "mt5": ("mt5", _T5 | {"feed_forward_proj": "gated-gelu"}, unigram, 0),
    "marian": ("marian", _TRANSLATOR | {"activation_function": "swish"}, unigram, 0),
    "mbart": ("mbart", _TRANSLATOR, unigram, 0),
    "m2m_100": ("m2m_100", _TRANSLATOR, unigram, 0),
    "llama": KINDS["llama"],
    "mistral": ("mistral", _LLAMA | {"sliding_window": 5}, prepending, 0),
    "ministral": ("ministral", _LLAMA | _WINDOWS, prepending, 0),
    "qwen2": ("qwen2", _QWEN, byte_level, 0),
    "qwen3": ("qwen3", _QWEN, byte_level, 0),
    "gemma": ("gemma", _LLAMA | {"head_dim": 8}, prepending, 0),
    "gemma2": ("gemma2", _LLAMA | _WINDOWS | {"attn_logit_softcapping": 0.1}, prepending, 0),
    "gemma3": ("gemma3_text", _LLAMA | _WINDOWS | {"query_pre_attn_scalar": 3}, prepending, 0),
    "granite": ("granite", _LLAMA | {"attention_multiplier": 0.7}, prepending, 0),
    "phi": KINDS["biased"],
    "phi3": ("phi3", _LLAMA | {"sliding_window": 5}, prepending, 0),
    "olmo2": ("olmo2", _LLAMA, byte_level, 0),
    "smollm3": ("smollm3", _QWEN | {"no_rope_layer_interval": 2}, byte_level, 0),
    "gpt_neox": ("gpt_neox", _LLAMA, byte_level, 0),
}
MAIN_KINDS = ("gpt2", "t5", "llama")


def auto_class(config):
    return (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )


def stock_model(folder):
    return auto_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32
    )


def make_backbone(kind, folder, **changes):
    """Its weights are large enough for every input to matter. Llama's are in shards."""
    model_type, settings, make_tokenizer, spare = (KINDS | PACKED_KINDS)[kind]
    tokenizer, roles = make_tokenizer()
    ids = {f"{role}_token_id": None for role in ("bos", "pad")} | {
        f"{role}_id": tokenizer.token_to_id(token) for role, token in roles.items() if role != "unk_token"
    }
    size = tokenizer.get_vocab_size() + spare
    config = transformers.AutoConfig.for_model(model_type, vocab_size=size, **settings | changes, **ids)
    torch.manual_seed(0)
    model = auto_class(config).from_config(config)
    if kind == "untied t5":
        model.lm_head.weight = torch.nn.Parameter(0.2 * torch.randn_like(model.lm_head.weight))
    with torch.no_grad():
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if tensor.requires_grad or name == "final_logits_bias":
                tensor += 0.2 * torch.randn(tensor.shape)
    model.generation_config.no_repeat_ngram_size = 2
    model.save_pretrained(folder, max_shard_size="12KB" if kind == "llama" else "1GB")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", **roles})
    )
    return folder


def own_pass(model, source, inputs):
    """The logits and last states at a target's inputs, by the model's own forward pass on that text alone."""
    if model.config.is_encoder_decoder:
        given = {"input_ids": torch.tensor([source]), "decoder_input_ids": torch.tensor([inputs])}
    else:
        given = {"input_ids": torch.tensor([[*source, *inputs]])}
    found = model(**given, output_hidden_states=True, use_cache=False)
    states = found.decoder_hidden_states if model.config.is_encoder_decoder else found.hidden_states
    return found.logits[0, -len(inputs) :], states[-1][0, -len(inputs) :]
