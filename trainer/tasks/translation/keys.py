"""The recipe keys of the translation tasks."""

from dataclasses import dataclass
from typing import Any, Self

from longloom.keys import key
from longloom.trainer.recipe import with_options


@dataclass
class Translation:
    vocabulary: int = key(
        32000, "The vocabulary size, in SentencePiece pieces. A small corpus gives fewer.", ge=300
    )
    sentence_positions: bool = key(True, "Big BIRD's sentence embeddings.")
    pre_norm: bool = key(False, "Normalise before each block, not after it.")
    tree_temperature: float = key(
        1.0, "τ. Near 0 only a span's centre is taught, and a large one teaches all its tokens alike.", gt=0
    )
    document_share: float = key(
        0.5, "The share of sub-documents in a batch, if the corpus has sentences too.", ge=0, le=1
    )


@dataclass
class Decoding:
    end_penalty: float = key(0.0, "Higher gives longer translations. Tuning replaces it in the export.")
    max_iterations: int = key(64, "The most rounds of insertion.", ge=1)

    def changed(self, **options: Any) -> Self:
        return with_options(self, **options)

    def settings(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass
class Tuning:
    end_penalties: list[float] = key(
        [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 7],
        "The end penalties to try after training. `[]` switches that off.",
    )
    limit: int | None = key(1000, "The validation records to try them on.", ge=1)


@dataclass
class TranslationKeys:
    translation: Translation = key(Translation)
    decoding: Decoding = key(Decoding, free=True)
    tuning: Tuning = key(Tuning, free=True)
