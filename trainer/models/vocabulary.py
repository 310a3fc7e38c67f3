"""Text to token ids and back. Special tokens enter by id alone, so a user's `<mask>` stays text."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from longloom.data_shards.errors import InputError

_SPECIALS = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}


def _special(tokenizer: Tokenizer, role: str) -> int:
    if (token := tokenizer.token_to_id(_SPECIALS[role])) is None:
        raise ValueError(f"it lacks {_SPECIALS[role]}")
    return token


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        self._tokenizer = tokenizer
        self.start, self.end, self.pad, self.mask = (
            _special(tokenizer, role) for role in ("bos", "eos", "pad", "mask")
        )

    @classmethod
    def read(cls, folder: Path) -> "Vocabulary":
        try:
            if (folder / "vocab.json").exists() and not (folder / "tokenizer.json").exists():
                pieces = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
                return cls._byte_level(pieces)
            return cls(Tokenizer.from_file(str(folder / "tokenizer.json")))
        except Exception as error:  # The tokenizers library raises nothing narrower.
            raise InputError(
                f"Cannot use {folder / 'tokenizer.json'}: {error}. Save the model's BART tokenizer there."
            ) from None

    @classmethod
    def of_bytes(cls) -> "Vocabulary":
        """A token for each byte: for small random models, with nothing to download."""
        tokens = [*_SPECIALS.values(), *sorted(pre_tokenizers.ByteLevel.alphabet())]
        return cls._byte_level(models.BPE({token: i for i, token in enumerate(tokens)}, []))

    @classmethod
    def _byte_level(cls, pieces: models.BPE) -> "Vocabulary":
        tokenizer = Tokenizer(pieces)
        tokenizer.add_special_tokens(list(_SPECIALS.values()))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        end, start = ((_SPECIALS[role], _special(tokenizer, role)) for role in ("eos", "bos"))
        tokenizer.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
        return cls(tokenizer)

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    @property
    def name(self) -> str:
        """Its size and a digest of its tokens. Perplexities compare only within one vocabulary."""
        tokens = json.dumps(self._tokenizer.get_vocab(), sort_keys=True)
        return f"{len(self)}-{hashlib.sha256(tokens.encode()).hexdigest()[:6]}"

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), skip_special_tokens=True)

    def save(self, folder: Path, max_length: int) -> None:
        self._tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        config = {f"{role}_token": token for role, token in _SPECIALS.items()}
        (folder / "tokenizer_config.json").write_text(
            json.dumps(
                {"tokenizer_class": "BartTokenizer", "model_max_length": max_length, **config}, indent=1
            )
        )
