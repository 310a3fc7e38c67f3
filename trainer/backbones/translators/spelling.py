"""A translator's text to token ids and back. No text gives a control token, and none is lost unnoticed."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece

from longloom.trainer.backbones.vocabulary import Spacing, Vocabulary

UNSPELT = "\N{REPLACEMENT CHARACTER}"
_SPACE = "▁"
_AFTER_A_SENTENCE = Spacing(context="a.", lead=" ")


class Gap(NamedTuple):
    """Characters that a vocabulary cannot spell, and the pieces on either side of them."""

    before: str
    characters: str
    after: str
    place: float
    """From 0 at its sentence's start to 1 at its end."""

    def likeness(self, other: "Gap") -> float:
        ends_word = {not gap.after[:1].isalpha() for gap in (self, other)}
        neighbours = 2 * (self.after == other.after) + (self.before == other.before)
        return neighbours + (len(ends_word) == 1) - abs(self.place - other.place)


class Spelling(ABC):
    unknown: set[int]
    """The token that stands for what it cannot spell, if there is any such thing."""

    @abstractmethod
    def spell(self, text: str) -> list[tuple[int, str]]:
        """Its tokens, each with the characters that it stands for."""

    @abstractmethod
    def piece(self, token: int) -> str | None:
        """As the vocabulary lists it. None for a control token, and for a spare row of the model."""

    @abstractmethod
    def join(self, pieces: list[str]) -> str: ...

    def encode(self, text: str, follows: bool = False) -> list[int]:
        """If it `follows` another sentence, with the space between them."""
        return [token for token, _ in self.spell(text)]

    def spelling(self, token: int) -> str:
        """With a space before it if it starts a word."""
        return self.join(["a", self.piece(token) or ""])[1:]

    def gaps(self, text: str) -> list[Gap]:
        spelt = self.spell(text) if self.unknown else []
        tokens = [token for token, _ in spelt]
        return [
            self._gap(tokens, place, characters.strip())
            for place, (token, characters) in enumerate(spelt)
            if token in self.unknown and characters.strip()
        ]

    def decode(self, tokens: Sequence[int]) -> str:
        return self.decode_filling(tokens, [])[0]

    def decode_filling(
        self, tokens: Sequence[int], gaps: Sequence[Gap], stems: tuple[str, ...] = ()
    ) -> tuple[str, list[Gap]]:
        """The text, and those of its source's gaps that have found no place in it.

        A model tends to copy an unknown token. Those that are most alike in their neighbours and their
        place are paired first. One that is left over becomes UNSPELT. One that is followed by any of
        `stems` is a word's first letter, and takes no other sign.
        """
        pieces = [UNSPELT if token in self.unknown else self.piece(token) or "" for token in tokens]
        places = {i: self._gap(tokens, i, "") for i, token in enumerate(tokens) if token in self.unknown}
        left = dict(enumerate(gaps))
        pairs = sorted(
            (-gap.likeness(here), place, index)
            for place, here in places.items()
            for index, gap in left.items()
            if gap.characters.isalpha() or not "".join(pieces[place + 1 : place + 8]).startswith(stems)
        )
        for _, place, index in pairs:
            if place in places and index in left:
                del places[place]
                pieces[place] = left.pop(index).characters
        return self.join([piece for piece in pieces if piece]).strip(), list(left.values())

    def _gap(self, tokens: Sequence[int], place: int, characters: str) -> Gap:
        before, after = (
            self.piece(tokens[i]) if 0 <= i < len(tokens) else "" for i in (place - 1, place + 1)
        )
        return Gap(before or "", characters, after or "", (place + 0.5) / len(tokens))


class TokenizerSpelling(Spelling):
    """That of a `tokenizer.json`."""

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary) -> None:
        """`tokenizer` is the one of the tokenizers library that the vocabulary was made from."""
        vocabulary.warns_of_unknown = False  # The translator counts them, and can often put them back.
        self._tokenizer, self._vocabulary, self.unknown = tokenizer, vocabulary, vocabulary.unknown

    def spell(self, text: str) -> list[tuple[int, str]]:
        return self._vocabulary.spell(text)

    def encode(self, text: str, follows: bool = False) -> list[int]:
        return self._vocabulary.encode_spaced(text, _AFTER_A_SENTENCE) if follows else super().encode(text)

    def piece(self, token: int) -> str | None:
        return None if self._vocabulary.is_control(token) else self._tokenizer.id_to_token(token)

    def join(self, pieces: list[str]) -> str:
        decoder = self._tokenizer.decoder
        return decoder.decode(pieces) if decoder else " ".join(pieces)


class SentencePieceSpelling(Spelling):
    """Marian's and M2M-100's: SentencePiece cuts a text, and a separate table gives each piece its id."""

    def __init__(self, model: Path, table: Path) -> None:
        self._model = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())
        self.table: dict[str, int] = json.loads(table.read_bytes())
        self.unknown = {self.table["<unk>"]}
        self._ids = {piece: token for piece, token in self.table.items() if not _is_control(piece)}
        self._pieces = {token: piece for piece, token in self._ids.items()}

    def spell(self, text: str) -> list[tuple[int, str]]:
        unknown = self.table["<unk>"]
        found = []
        for piece in self._model.encode(text, out_type=str):
            found.append((self._ids.get(piece, unknown), piece.replace(_SPACE, " ")))
        return found

    def piece(self, token: int) -> str | None:
        return self._pieces.get(token)

    def join(self, pieces: list[str]) -> str:
        return "".join(pieces).replace(_SPACE, " ")


def _is_control(piece: str) -> bool:
    return piece in ("<s>", "</s>", "<pad>") or (piece.startswith(">>") and piece.endswith("<<"))
