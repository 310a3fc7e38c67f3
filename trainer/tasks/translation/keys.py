"""The recipe keys of the translation tasks."""

from dataclasses import dataclass

from longloom.keys import key
from longloom.trainer.tasks.translation.decoding import Decoding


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
    aligned: bool = key(
        False, "In insertion, each target sentence reads only its own source sentence. A backbone implies it."
    )
    weigh_sentences: bool = key(
        False, "In the insertion loss, a passage counts once for each sentence. In the paper it counts once."
    )
    train_encoder: bool = key(True, "Whether a backbone's encoder and embeddings are trained too.")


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
