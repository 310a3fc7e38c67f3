"""Negative samples: a text with a sentence repeated or substituted, or with its sentences shuffled."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Kind = Literal["repeat", "substitute", "shuffle"]
KINDS: tuple[Kind, ...] = ("repeat", "shuffle", "substitute")


@dataclass(frozen=True)
class Negative:
    kind: Kind
    picks: list[int]
    """Indices into the text's own sentences followed by the other text's."""


def draw_negative(
    own: int, other: int, random: np.random.Generator, wanted: Collection[Kind] = KINDS
) -> Negative | None:
    """One negative for a text of `own` sentences, given another text of `other`.

    The wanted kinds that the two sizes allow are equally likely. None when they allow none.
    """
    kinds = [kind for kind in KINDS if kind in wanted and (other if kind == "substitute" else own > 1)]
    if not kinds:
        return None
    kind = kinds[random.integers(len(kinds))]
    if kind == "shuffle":
        return Negative(kind, shuffled(own, random))
    picks = list(range(own))
    if kind == "repeat":
        overwritten, copied = random.choice(own, size=2, replace=False).tolist()
        picks[overwritten] = copied
    else:
        picks[random.integers(own)] = own + int(random.integers(other))
    return Negative(kind, picks)


def repeated_sentence(prompt: str, earlier: Sequence[str], random: np.random.Generator) -> str | None:
    """One of the earlier sentences, or the prompt."""
    texts = [text for text in (prompt, *earlier) if text]
    # A model most often repeats what it has just written.
    return texts[-1 if random.random() < 0.5 else random.integers(len(texts))] if texts else None


def shuffled(size: int, random: np.random.Generator) -> list[int]:
    """A uniform permutation of two or more things, other than the identity."""
    if size < 2:
        raise ValueError("A shuffle needs two sentences or more.")
    while True:
        picks = random.permutation(size).tolist()
        if picks != list(range(size)):
            return picks
