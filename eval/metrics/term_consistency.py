"""How consistently the words that a source document repeats are translated.

This is the lexical translation consistency ratio (Lyu et al., 2021): of all pairs of places where a document
has one term, the share that are translated alike. In place of a trained aligner, words are linked within
their document by competitive linking (Melamed, 2000), so a document's score depends on that document alone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import comb

import regex

from longloom.data_shards.text.keywords import STOP_WORDS
from longloom.data_shards.text.scripts import UNSPACED_LETTER
from longloom.eval.metrics.definition import Definition, MetricRows, Needs, Scale, add_rows
from longloom.eval.metrics.texts import Sentences, Translations

# Shorter words are mostly articles and the like, in any language.
_FEWEST_LETTERS = 4
# So that "Vertrag" and "Verträge" are one translation, with no stemmer for each language.
_STEM_LETTERS = 5
_COPIED_SHARE = 0.8
_SETTINGS = f"link:dice|letters:{_FEWEST_LETTERS}|stem:{_STEM_LETTERS}|case:lc|copies:inconsistent"

_SPACED_WORD = regex.compile(rf"(?:(?!{UNSPACED_LETTER})[\p{{L}}\p{{M}}])+")
_CHARACTER_PAIR = regex.compile(rf"{UNSPACED_LETTER}{{2}}")


def count_pairs(source: Sentences, translation: Sentences) -> list[float]:
    """A document's pairs of sentences with one term that translate it alike, and all such pairs."""
    terms = _places(_words(sentence, _FEWEST_LETTERS) - STOP_WORDS for sentence in source)
    stems = [
        set() if _is_copy(original, sentence) else _stems(sentence)
        for original, sentence in zip(source, translation, strict=True)
    ]
    stem_places = _places(stems)
    links = []
    for term, places in terms.items():
        for stem, shared in Counter(stem for place in places for stem in stems[place]).items():
            # A word that is as often found without the term translates something else.
            if shared > 1 and 2 * shared > len(stem_places[stem]):
                dice = 2 * shared / (len(places) + len(stem_places[stem]))
                links.append((-dice, -shared, term, stem))
    pairs = sum(comb(len(places), 2) for places in terms.values())
    alike = 0
    for _, _, term, stem in sorted(links):
        linked = terms[term] & stem_places[stem]
        if len(linked) > 1:
            alike += comb(len(linked), 2)
            terms[term] -= linked
            stem_places[stem] -= linked
    return [alike, pairs]


def _words(sentence: str, fewest_letters: int = 1) -> set[str]:
    """In a script without spaces, any two neighbouring characters stand for a word."""
    spaced = {word for word in _SPACED_WORD.findall(sentence.lower()) if len(word) >= fewest_letters}
    return spaced | set(_CHARACTER_PAIR.findall(sentence, overlapped=True))


def _stems(sentence: str) -> set[str]:
    return {word[:_STEM_LETTERS] for word in _words(sentence, _FEWEST_LETTERS)}


def _places(sentences: Iterable[set[str]]) -> dict[str, set[int]]:
    places = defaultdict(set)
    for place, words in enumerate(sentences):
        for word in words:
            places[word].add(place)
    return places


def _is_copy(original: str, translation: str) -> bool:
    """Left untranslated, a document would be perfectly consistent."""
    words = _words(translation)
    return len(words & _words(original)) > _COPIED_SHARE * len(words)


def _measure(texts: Translations, translations: Iterable[Sequence[Sentences]]) -> MetricRows:
    rows = [
        add_rows([count_pairs(source, each) for each in own])
        for source, own in zip(texts.sources, translations, strict=True)
    ]
    return MetricRows(rows, _SETTINGS)


_NO_TERM = "No document's source has one word in two sentences."

OF_REFERENCES = Definition(
    "term-consistency-reference",
    "How often the references translate a document's repeated word alike in two sentences",
    scale=Scale.RESAMPLED,
    measure=lambda texts, metric: _measure(texts, texts.references),
    why_missing=_NO_TERM,
)
TERM_CONSISTENCY = Definition(
    "term-consistency",
    "How often a word that a document repeats is translated alike in two sentences, from 0 to 1",
    lower_is_better=False,
    scale=Scale.RESAMPLED,
    measure=lambda texts, metric: _measure(texts, ([document] for document in texts.documents)),
    needs=Needs.DOCUMENTS | Needs.SOURCES,
    why_missing=_NO_TERM,
    companion=OF_REFERENCES,
    other_names=("ltcr", "consistency"),
)
