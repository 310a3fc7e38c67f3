"""What each judge learns to tell from a human text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from longloom.data_shards.text.languages import is_english
from longloom.data_shards.text.substitutions import Perturbed, muddled, reordered, substituted


@dataclass(frozen=True)
class Original:
    prompt: str
    sentences: Sequence[str]
    other: Sequence[str]
    """The sentences of another text."""
    language: str
    random: np.random.Generator


def _reordered(text: Original) -> Perturbed | None:
    return reordered(text.sentences, text.random)


def _substituted(text: Original) -> Perturbed | None:
    return substituted(text.prompt, text.sentences, text.other, text.random, text.language)


def _muddled(text: Original) -> Perturbed | None:
    return muddled(text.sentences, text.random) if is_english(text.language) else None


def _repeated(kind: str) -> Callable[[Original], Perturbed | None]:
    def perturb(text: Original) -> Perturbed | None:
        from longloom.data_shards.text.repetitions import repeated  # Its dictionary is slow to import.

        return repeated(kind, text.prompt, text.sentences, text.random, text.language)

    return perturb


def _negated(text: Original) -> Perturbed | None:
    edits = list(_negation()(text.sentences, text.random).values()) if is_english(text.language) else []
    return Perturbed("negation", edits[text.random.integers(len(edits))]) if edits else None


@cache
def _negation() -> Callable[[Sequence[str], np.random.Generator], dict[str, list[str]]]:
    from longloom.data_shards.sources.word_lists import read_word_lists
    from longloom.data_shards.text.negation import Negation

    return Negation(read_word_lists()).edits


_FAULTS = {
    _substituted: 0.5,
    _muddled: 0.16,
    _reordered: 0.07,
    _negated: 0.04,
    _repeated("copy"): 0.05,
    _repeated("paraphrase"): 0.1,
    _repeated("echo"): 0.08,
}
_FAULTS_IN_A_TEXT = {1: 0.5, 2: 0.3, 3: 0.2}


def _incoherent(text: Original) -> Perturbed | None:
    """With faults of up to three kinds, as a model's stories have (Guan and Huang, 2020)."""
    random, faults, kinds = text.random, list(_FAULTS), list[str]()
    wanted = random.choice(list(_FAULTS_IN_A_TEXT), p=list(_FAULTS_IN_A_TEXT.values()))
    for index in random.choice(len(faults), len(faults), replace=False, p=list(_FAULTS.values())):
        changed = faults[index](text) if len(kinds) < wanted else None
        if changed:
            text = replace(text, sentences=changed.sentences)
            kinds.append(changed.kind)
    return Perturbed(kinds[0] if len(kinds) == 1 else "several", list(text.sentences)) if kinds else None


NEGATIVES = {"relatedness": _substituted, "order": _reordered, "coherence": _incoherent}


def target_of(aspect: str, sentences: Sequence[str], negative: Perturbed) -> float:
    """The P(human) that a judge is taught for a negative.

    For coherence it falls from 3/8 with one changed sentence to 0 with four. Taught only 0, a judge cannot
    rank a flawed story above a hopeless one, and most stories that it is given are one or the other.
    """
    changed = sum(old != new for old, new in zip(sentences, negative.sentences, strict=True))
    return max(0.0, 0.5 - changed / 8) if aspect == "coherence" else 0.0
