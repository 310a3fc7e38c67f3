"""Tiny random models of `transformers`, saved without a tokenizer and opened as they are."""

import numpy as np
import torch
import transformers
from torch.nn import functional as F

from longloom.trainer.backbones.huggingface.loading import read_plain_shape
from longloom.trainer.backbones.loading import load_body
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.decoding.beam import Found, Request, Search, beam_search
from longloom.trainer.decoding.beam_cache import BeamDecoder, Sources
from tests.backbones import auto_class, own_pass, stock_model

END, PAD, START, FIRST_WORD, TOKENS, POSITIONS = 0, 1, 2, 3, 40, 64
_LANGUAGE = 17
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


@torch.no_grad()
def _randomise(model):
    """Every input matters. The head is untied and blind to the mean state, or it would repeat a token."""
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.requires_grad or name == "final_logits_bias":
            tensor += 0.2 * torch.randn(tensor.shape)
    head, states = model.get_output_embeddings(), []
    with head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0].flatten(0, 1))):
        target = (
            {"decoder_input_ids": torch.randint(TOKENS, (32, 12))} if model.config.is_encoder_decoder else {}
        )
        model.eval()(input_ids=torch.randint(16, (32, 12)), **target)
    mean, weight = F.normalize(states[0].mean(0), dim=0), torch.randn_like(head.weight)
    weight -= (weight @ mean)[:, None] * mean
    head.weight = torch.nn.Parameter(2 * weight / (states[0] @ weight.T).std(0)[:, None])


def save_plain(kind, folder):
    model_type, settings = (TRANSLATORS | OTHERS)[kind]
    ids = {"eos_token_id": END, "pad_token_id": PAD, "bos_token_id": None, "decoder_start_token_id": START}
    config = transformers.AutoConfig.for_model(model_type, **{"vocab_size": TOKENS} | ids | settings)
    torch.manual_seed(0)
    model = auto_class(config).from_config(config)
    _randomise(model)
    model.generation_config = transformers.GenerationConfig()
    model.save_pretrained(folder)
    return folder


def open_plain(kind, folder, device="cpu"):
    """Our body, and a stock copy that knows nothing of ours."""
    save_plain(kind, folder)
    stock = stock_model(folder)
    stock.set_attn_implementation("eager")
    return load_body(folder, read_plain_shape(folder), torch.device(device)), stock


def random_case(seed, body, has_encoder):
    """Requests, and settings as a generation_config.json has them. Every fourth seed's are greedy."""
    random = np.random.default_rng(seed)

    def words(least, most):
        return random.integers(FIRST_WORD, 16, random.integers(least, most + 1)).tolist()

    def one_of(*values):
        return values[random.integers(len(values))]

    # M2M-100 gives its padding token no position, so no sound model of that family writes it.
    settings = one_of({"bad_words_ids": [[PAD], [END], [20]]}, {"suppress_tokens": [PAD]}) | {
        "forced_eos_token_id": one_of(None, END),
        "forced_bos_token_id": one_of(None, _LANGUAGE),
        "renormalize_logits": one_of(False, True),
    }
    if seed % 4:
        settings["num_beams"] = one_of(2, 3, 4, 5)
        settings["length_penalty"] = one_of(-0.5, 0.0, 0.6, 1.0, 1.0, 2.0)
        settings["early_stopping"] = one_of(False, True, "never")
    longest_prefix, instruction = one_of(0, 6, 6), [] if has_encoder else words(0, 7)
    requests = [
        Request(
            instruction + words(1, 12),
            [START, *words(0, one_of(0, longest_prefix))],
            one_of(1, 5, 12, 18, 24),
        )
        for _ in range(6)
    ]
    # The end tokens are some that the model comes to late, so that texts really end, and at varied lengths.
    endless = beam_search(body, requests, Search.of(settings | {"forced_eos_token_id": None}))
    latest = [list(dict.fromkeys(found.tokens))[-1] for found in endless if len(found.tokens) > 5]
    return requests, settings | {"eos_token_id": sorted({END, *latest[: one_of(1, 2, 3)]} - {_LANGUAGE})}


def generated(stock, request, settings):
    """What `generate` writes for this request alone."""
    source, prefix = list(request.source), list(request.prefix)
    if stock.config.is_encoder_decoder:
        inputs = {"input_ids": source, "decoder_input_ids": prefix}
    else:
        inputs = {"input_ids": (prefix := source + prefix)}
    forced = int(len(prefix) == 1 and settings.get("forced_bos_token_id") is not None)
    config = transformers.GenerationConfig(
        **settings, max_new_tokens=request.limit + forced, decoder_start_token_id=prefix[0], pad_token_id=PAD
    )
    tensors = {name: torch.tensor([ids]) for name, ids in inputs.items()}
    mask = torch.ones_like(tensors["input_ids"])
    tokens = stock.generate(**tensors, attention_mask=mask, generation_config=config)[0].tolist()
    tokens = tokens[len(prefix) + forced :]
    if tokens[-1] not in np.atleast_1d(settings["eos_token_id"]):
        return Found(tokens, True, None)
    was_forced = len(tokens) == request.limit and settings.get("forced_eos_token_id") is not None
    return Found(tokens[:-1], was_forced, tokens[-1])


@torch.no_grad()
def logits_of_beams(body):
    """Sources and texts, and their logits, after random reordering, a dropped source and a full cache."""
    random, has_encoder = np.random.default_rng(0), body.shape.config.is_encoder_decoder
    sources, prefixes = [[5, 6, END], [7, END], [9, 8, 7, END]], [[START, 4, 5], [START], [START, 9]]
    source = to_device(Packed.of(sources), body.output.weight.device)
    decoder = BeamDecoder(body, Sources.of(body, source) if has_encoder else None)
    decoder.start(Packed.of(prefixes))
    rows = [[(own * has_encoder, prefix)] for own, prefix in zip(sources, prefixes, strict=True)]
    for step in range(26):
        if step == 5:
            decoder.keep([2, 1])
            rows = [rows[2], rows[1]]
        parents = random.integers(len(rows[0]), size=(len(rows), 3))
        tokens = random.integers(FIRST_WORD, TOKENS, (len(rows), 3))
        states = decoder.advance(parents, tokens)
        rows = [
            [(row[parent][0], [*row[parent][1], token]) for parent, token in zip(*chosen, strict=True)]
            for row, *chosen in zip(rows, parents.tolist(), tokens.tolist(), strict=True)
        ]
    return [text for row in rows for text in row], body.output.logits(states)


@torch.no_grad()
def error_of_beams(body, stock):
    """Relative to the model's own pass over each whole text, in fp32."""
    texts, found = logits_of_beams(body)
    with torch.autocast("cpu", enabled=False):
        expected = torch.stack([own_pass(stock, *text)[0][-1] for text in texts])
    return (found.cpu() - expected).norm() / expected.norm()
