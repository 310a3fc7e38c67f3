"""The shape of an encoder-decoder, under the names that BART's `config.json` uses."""

import json
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from longloom.errors import InputError

ACTIVATIONS = ("gelu", "relu")


@dataclass(frozen=True)
class Architecture:
    vocab_size: int
    d_model: int
    encoder_layers: int
    decoder_layers: int
    encoder_attention_heads: int
    decoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_ffn_dim: int
    max_position_embeddings: int = 1024
    activation_function: str = "gelu"
    scale_embedding: bool = False
    dropout: float = 0.1
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    init_std: float = 0.02

    @classmethod
    def of_size(cls, width: int, layers: int, heads: int, vocabulary: int, window: int) -> "Architecture":
        """An encoder and a decoder of one size, with feed-forward layers of four times the width."""
        return cls(
            vocab_size=vocabulary,
            d_model=width,
            encoder_layers=layers,
            decoder_layers=layers,
            encoder_attention_heads=heads,
            decoder_attention_heads=heads,
            encoder_ffn_dim=4 * width,
            decoder_ffn_dim=4 * width,
            max_position_embeddings=window,
        )

    @classmethod
    def read(cls, path: Path) -> "Architecture":
        try:
            config = json.loads(path.read_text(encoding="utf-8"))
            if config["model_type"] != "bart" or not config.get("tie_word_embeddings", True):
                raise InputError(
                    f"{path} describes a '{config['model_type']}' model. Name a BART model with tied "
                    "embeddings, such as facebook/bart-base."
                )
            architecture = cls(**{f.name: config[f.name] for f in fields(cls) if f.name in config})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is no BART configuration ({error}). Check the model's path.") from None
        if architecture.activation_function not in ACTIVATIONS:
            raise InputError(f"{path}: activation_function must be one of {', '.join(ACTIVATIONS)}.")
        return architecture

    def to_config(self) -> dict[str, Any]:
        """A `config.json` for `transformers`, without any backbone's generation defaults."""
        return {
            "model_type": "bart",
            "architectures": ["BartForConditionalGeneration"],
            "is_encoder_decoder": True,
            "tie_word_embeddings": True,
            **asdict(self),
        }


@dataclass(frozen=True)
class Variant:
    """Where a body departs from BART's, which the defaults describe."""

    sinusoidal: bool = False
    """Fixed token positions and no norm after the embeddings, as in Vaswani et al. (2017)."""
    pre_norm: bool = False
    sentence_positions: bool = False
    causal: bool = True


BART_VARIANT = Variant()
BART_BASE = replace(
    Architecture.of_size(width=768, layers=6, heads=12, vocabulary=50265, window=1024),
    attention_dropout=0.1,
    activation_dropout=0.1,
)
