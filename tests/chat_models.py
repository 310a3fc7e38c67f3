"""Tiny random chat models, with templates and tokenizers in the styles of the common families."""

import json
import string
from typing import NamedTuple

import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

TEXT = ["Day began. Ann ran. The cat ate figs. We sang.\n\nsystem user assistant model [INST] [/INST]"] * 2

CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA_3 = (
    "{{ bos_token }}<|head|>system<|body|>\n\nToday is {{ strftime_now('%d %b %Y') }}.\n\n"
    "{% if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% endif %}<|eot_id|>"
    "{% for m in messages if m.role != 'system' %}"
    "<|head|>{{ m.role }}<|body|>\n\n{{ m.content | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|head|>assistant<|body|>\n\n{% endif %}"
)
INST = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] "
    "{% if messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}{{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %}{{ ' ' + m.content + ' ' + eos_token }}{% endif %}{% endfor %}"
)
GEMMA = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    "<start_of_turn>{{ 'user' if m.role == 'user' else 'model' }}\n{{ m.content | trim }}<end_of_turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
QWEN_3 = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}<think>\n\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
ZEPHYR = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


class Style(NamedTuple):
    template: str
    spaces: str
    """How the tokenizer treats them: as `bytes`, or with one put before `each` text or only the `first`."""
    end_of_turn: str
    special: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


_IM = ("<|im_start|>", "<|im_end|>")
STYLES = {
    "chatml": Style(CHATML, "bytes", "<|im_end|>", _IM),
    "llama 3": Style(LLAMA_3, "bytes", "<|eot_id|>", ("<|head|>", "<|body|>", "<|eot_id|>")),
    "llama 2": Style(INST, "each", "</s>"),
    "mistral": Style(INST, "first", "</s>", ("[INST]", "[/INST]")),
    "tekken": Style(INST, "bytes", "</s>", (), ("[INST]", "[/INST]")),
    "gemma": Style(GEMMA, "first", "<end_of_turn>", ("<start_of_turn>", "<end_of_turn>")),
    "qwen 3": Style(QWEN_3, "bytes", "<|im_end|>", _IM, ("<think>", "</think>", "[MALE]")),
    "zephyr": Style(ZEPHYR, "each", "</s>"),
}


def _tokenizer(style):
    tokenizer = Tokenizer(models.BPE())
    if style.spaces == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder, alphabet = decoders.Metaspace(), list(string.printable[:94] + "\n")
    lines = [line for text in TEXT for line in text.split("\n")]
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    if style.spaces == "each":
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_special_tokens(["<s>", "</s>", *style.special])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in style.added])
    return tokenizer


def make_chat_model(name, folder, template=None, positions=1024):
    style = STYLES[name]
    tokenizer = _tokenizer(style)
    config = transformers.LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=positions,
        initializer_range=0.2,
        bos_token_id=tokenizer.token_to_id("<s>"),
        eos_token_id=tokenizer.token_to_id("</s>"),
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(template or style.template)
    return folder
