"""A backbone's own tokenizer, with HINT's two markers added."""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from longloom.trainer.backbones.huggingface.chat_template import find_template, in_template
from longloom.trainer.backbones.huggingface.pretrained import read_tokenizer
from longloom.trainer.backbones.vocabulary import Frame, Vocabulary
from longloom.trainer.recipe import Chat

MARKERS = ("<sen>", "<dis>")


def add_markers(folder: Path, config: Any, positions: int | None, chat: Chat) -> tuple[Vocabulary, list[int]]:
    """The vocabulary, and the ids that are new to it. Raises ValueError if the tokenizer will not do."""
    original = read_tokenizer(folder)
    tokenizer: Any = getattr(original, "backend_tokenizer", None)
    if tokenizer is None:
        raise ValueError(f"its {type(original).__name__} has no form that the tokenizers library can run")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    word = tokenizer.encode("a", add_special_tokens=False).ids
    decoder = config.get_text_config(decoder=True)
    if tokenizer.decode(word).strip() != "a":  # Without its files, transformers makes up an empty one.
        raise ValueError("its tokenizer is missing or empty")
    pieces = tokenizer.get_vocab_size(with_added_tokens=False)
    if pieces > decoder.vocab_size:
        raise ValueError(f"it has {decoder.vocab_size} embeddings for {pieces} tokens")
    end = _first_id(original.eos_token_id, getattr(decoder, "eos_token_id", None))
    if end is None:
        raise ValueError("it has no end token")

    new = [marker for marker in MARKERS if tokenizer.token_to_id(marker) is None]
    named = {role: getattr(original, f"{role}_token") for role in ("bos", "pad", "unk")}
    roles = {role: str(token) for role, token in named.items() if token}
    roles["eos"] = tokenizer.id_to_token(end)
    template = find_template(folder, original) if chat.template and not config.is_encoder_decoder else None
    # A template's ids depend on how its end token treats the spaces beside it, so that must stay.
    is_kept = template and end in tokenizer.get_added_tokens_decoder()
    special = MARKERS if is_kept else (roles["eos"], *MARKERS)
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in special])
    sen, dis = map(tokenizer.token_to_id, MARKERS)

    framed = tokenizer.encode("a")
    first = framed.special_tokens_mask.index(0)
    before, after = framed.ids[:first], framed.ids[first + len(word) :]
    if config.is_encoder_decoder:
        start = _first_id(
            getattr(config, "decoder_start_token_id", None), getattr(decoder, "bos_token_id", None), end
        )
        after = after or [end]
        opening = [start, *(token for token in before if token != start)]
    else:
        # Not the end token, after which a pre-trained model would forget the prompt.
        after, opening = [], [dis]
    frame = Frame(
        sen=sen,
        dis=dis,
        end=end,
        before_prompt=before,
        after_prompt=after,
        opening=opening,
        special_tokens=roles,
        space="" if tokenizer.encode("a a", add_special_tokens=False).ids == word * 2 else " ",
        decoder_only=not config.is_encoder_decoder,
        shared_positions=None if config.is_encoder_decoder else positions,
    )
    new_ids = [tokenizer.token_to_id(marker) for marker in new]
    if template:
        return in_template(folder, original, frame, template, chat.system), new_ids
    return Vocabulary(tokenizer, frame), new_ids


def _first_id(*candidates: int | list[int] | None) -> Any:
    ids = (token for given in candidates for token in (given if isinstance(given, list) else [given]))
    return next((token for token in ids if token is not None), None)
