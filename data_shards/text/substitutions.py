"""The judges' negatives (Guan and Huang, 2020): a text with parts of another in it, or out of order."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import regex

from longloom.data_shards.text.languages import ENGLISH, is_english
from longloom.data_shards.text.names import PLACEHOLDER
from longloom.data_shards.text.perturbations import shuffled
from longloom.data_shards.text.scripts import WORD

# What follows a function word is mostly of one part of speech for each class, which spares us a tagger.
_FUNCTION_WORDS = {
    "determiner": "a an the my your his her its our their this these those some any each every another no",
    "preposition": "about above across after against along among around at before behind below beside "
    "between by during for from in inside into near of off on onto out outside over through toward towards "
    "under up down upon with within without",
    "to": "to",
    "modal": "can could may might must shall should will would do does did not n't",
    "subject": "i you he she it we they who",
    "copula": "am is are was were be been being very too so",
    "perfect": "has have had having",
    "other": "again all also although and anything as because both but either else even ever everything gon "
    "here hers herself him himself how however if itself just me mine more most much myself neither never "
    "nor nothing now once one only or other ours ourselves own same since something still such than that "
    "theirs them themselves then there though until us wan what when where whether which while whom whose "
    "why yet yours yourself",
}
_CLASS = {word: name for name, words in _FUNCTION_WORDS.items() for word in words.split()}
_ENDING = re.compile(r"(?:ed|ing|ly|(?<!s)s)?$")
_TOKEN = re.compile(rf"{PLACEHOLDER.pattern}|[\w'’-]+|\S")
_STEM = 4


@dataclass(frozen=True)
class Perturbed:
    kind: str
    sentences: list[str]


@dataclass(frozen=True)
class Span:
    sentence: int
    start: int
    end: int
    text: str
    role: tuple[object, ...]
    """Only spans of one role stand in for each other, so that grammar seldom gives a negative away."""


def reordered(sentences: Sequence[str], random: np.random.Generator) -> Perturbed | None:
    """The sentences in an order that reads differently. None if there is no such order."""
    if len(set(sentences)) < 2:
        return None
    while True:
        changed = [sentences[pick] for pick in shuffled(len(sentences), random)]
        if changed != list(sentences):
            return Perturbed("shuffle", changed)


def substituted(
    prompt: str,
    sentences: Sequence[str],
    other: Sequence[str],
    random: np.random.Generator,
    language: str = ENGLISH,
) -> Perturbed | None:
    """The sentences with some words, phrases or sentences replaced by those of `other`.

    Each replacement brings a word that is new to the prompt and the text. The kinds that the two texts
    allow are equally likely. None when they allow none. Words and phrases are found by English function
    words, so in other languages only sentences are replaced.
    """
    kinds, stems = (list(_KINDS), _stems) if is_english(language) else (["sentence"], _whole_words)
    known = stems(" ".join([prompt, *sentences]))
    for kind in random.permutation(kinds).tolist():
        find, shares = _KINDS[kind]
        spans = list(find(sentences))
        donors = list({(d.text, d.role): d for d in find(other) if stems(d.text) - known}.values())
        wanted = max(1, round(random.uniform(*shares) * len(spans)))
        swaps = _matched(spans, donors, random)[:wanted]
        if swaps:
            return Perturbed(kind, _replaced(sentences, swaps))
    return None


def muddled(sentences: Sequence[str], random: np.random.Generator) -> Perturbed | None:
    """With some of an English text's words or phrases in the place of others of its own."""
    spans = list((_words if random.random() < 0.6 else phrase_spans)(sentences))
    swaps = [(span, text) for span, text in _matched(spans, spans, random) if text != span.text]
    swaps = swaps[: int(random.integers(2, 6))]
    return Perturbed("muddle", _replaced(sentences, swaps)) if len(swaps) > 1 else None


def _replaced(sentences: Sequence[str], swaps: Sequence[tuple[Span, str]]) -> list[str]:
    changed = list(sentences)
    for span, text in sorted(swaps, key=lambda swap: -swap[0].start):
        sentence = changed[span.sentence]
        changed[span.sentence] = sentence[: span.start] + text + sentence[span.end :]
    return changed


def _matched(
    spans: Sequence[Span], donors: Sequence[Span], random: np.random.Generator
) -> list[tuple[Span, str]]:
    """Spans in random order, each with a text of its role. No text is given twice."""
    left = [donors[i] for i in random.permutation(len(donors))]
    swaps = []
    for span in (spans[i] for i in random.permutation(len(spans))):
        donor = next((donor for donor in left if donor.role == span.role), None)
        if donor:
            swaps.append((span, donor.text))
            left = [other for other in left if other.text != donor.text]
    return swaps


def _stems(text: str) -> set[str]:
    """Of all but function words and names' placeholders. A number is its own stem."""
    words = re.findall(r"(?<![\w'’])\w+(?!\w|['’]t)", PLACEHOLDER.sub(" ", text).lower())
    return {word[:_STEM] if word.isalpha() else word for word in words if word not in _CLASS}


def _whole_words(text: str) -> set[str]:
    return set(regex.findall(WORD, PLACEHOLDER.sub(" ", text).casefold()))


def _is_content(word: str) -> bool:
    """Words with a capital are left alone: moved, they would give a negative away by their case."""
    return len(word) > 2 and word.isalpha() and word == word.lower() and word not in _CLASS


def _words(sentences: Sequence[str]) -> Iterator[Span]:
    for index, sentence in enumerate(sentences):
        before = ""
        for token in _TOKEN.finditer(sentence):
            word = token[0]
            if _is_content(word):
                needs_an = before in ("a", "an") and word[0] in "aeiou"
                role = _CLASS.get(before), _ENDING.findall(word)[0], before in ("a", "an"), needs_an
                yield Span(index, *token.span(), word, role)
            before = "he" if PLACEHOLDER.fullmatch(word) else word.lower()


def phrase_spans(sentences: Sequence[str]) -> Iterator[Span]:
    """A preposition, a determiner or both, with the content words that follow."""
    for index, sentence in enumerate(sentences):
        tokens = list(_TOKEN.finditer(sentence))
        letters = {"preposition": "p", "to": "t", "determiner": "d"}
        tags = "".join("c" if _is_content(t[0]) else letters.get(_CLASS.get(t[0], ""), "-") for t in tokens)
        for phrase in re.finditer("([pt]d?|d)c+", tags):
            start = tokens[phrase.start()].start()
            end = tokens[phrase.end() - 1].end()
            role = "p" if phrase[1] in ("pd", "td") else phrase[1]
            yield Span(index, start, end, sentence[start:end], (role,))


def _sentences(sentences: Sequence[str]) -> Iterator[Span]:
    return (Span(index, 0, len(sentence), sentence, ()) for index, sentence in enumerate(sentences))


# How each kind's spans are found, and the least and the greatest share of them that is replaced.
_KINDS: dict[str, tuple[Callable[[Sequence[str]], Iterator[Span]], tuple[float, float]]] = {
    "word": (_words, (0.15, 0.3)),
    "phrase": (phrase_spans, (0.2, 0.5)),
    "sentence": (_sentences, (0.2, 0.5)),
}
