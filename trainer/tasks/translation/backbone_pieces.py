"""A pretrained translator's vocabulary, as the translation tasks number theirs: four markers come first."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from longloom.data_shards.corpus.pieces import END_OF_SLOT, Pieces, on_one_line
from longloom.errors import InputError
from longloom.storage.formats import replacing
from longloom.storage.locations import Location

MARKERS = END_OF_SLOT + 1


class BackbonePieces(Pieces):
    """Our id of a piece is the backbone's plus `MARKERS`."""

    def __init__(self, folder: Path, languages: str | None) -> None:
        # They import `transformers`, which takes seconds.
        from longloom.trainer.backbones.huggingface.loading import read_plain_shape
        from longloom.trainer.backbones.translators.families import read_family

        self.shape = read_plain_shape(folder)
        if not (self.shape.config.is_encoder_decoder and self.shape.is_packed):
            raise InputError(
                f"Insertion cannot start from a '{self.shape.config.model_type}' model. "
                "Name a T5, Marian, mBART, M2M-100 or NLLB model, or give backbone=random."
            )
        self.family = read_family(folder, languages)

    def write(self, folder: Location) -> None:
        for name, content in self.family.files.items():
            with replacing(folder / name) as scratch:
                scratch.write_bytes(content)

    @property
    def fingerprint(self) -> str:
        files = self.family.files
        return hashlib.sha256(b"".join(files[name] for name in sorted(files))).hexdigest()[:16]

    def __len__(self) -> int:
        return MARKERS + self.shape.vocab_size

    def encode(self, text: str) -> list[int]:
        spelling = self.family.source_spelling
        tokens = spelling.encode(text)
        if text and not tokens:  # Such as a zero-width space. Its sentence still needs a place.
            tokens = [*spelling.unknown, self.family.end][:1]
        return [MARKERS + token for token in tokens]

    def encode_target(self, text: str) -> list[int]:
        return [MARKERS + token for token in self.family.target_spelling.encode(text)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.translation(ids, "")[0]

    def translation(self, ids: Sequence[int], source: str) -> tuple[str, list[str]]:
        text, lost = self.family.translation([token - MARKERS for token in ids], source)
        return on_one_line(text), lost

    def spelling(self, token: int) -> str:
        return self.family.target_spelling.spelling(token - MARKERS) if token >= MARKERS else ""
