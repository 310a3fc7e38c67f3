"""Relatedness: substituting a fifth of the nouns and verbs, or a sentence, with those of other stories."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from longloom.data_shards.text.clauses import Sentence, forms

SHARE = 0.2
_TRIES = 20
_PARTICLES = ("up", "down", "out", "off", "over")
_HEAD_NOUN = re.compile(r"(d|')o*n*[nz](?![nzo])")
_PLAIN_FRAME = re.compile(r"v(?:[t-]|(?:m|d[on]*[nz])[-,&])")

Role = tuple[object, ...]
"""Only words of one role stand in for each other, so that the sentence stays grammatical."""


def _slots(sentence: Sentence) -> Iterator[tuple[int, Role]]:
    words, tags = sentence.words, sentence.tags
    for phrase in _HEAD_NOUN.finditer(tags):
        at = phrase.end() - 1
        determiner = words[phrase.start()]
        is_a_verb = tags[at] == "z" and at > phrase.start() + 1  # The boy runs.
        own = forms(words[at], "NOUN")
        if own and not is_a_verb and words[at + 1 :][:1] != ("of",):
            yield at, ("noun", "NN" in own, determiner in ("a", "an", "each", "every", "another"))
    # What follows a main verb shows its frame: one object, a preposition, an infinitive or nothing.
    clause = sentence.clause()
    if clause and _PLAIN_FRAME.match(tags, clause[1]):
        at = clause[1]
        following = tags[at + 1]
        is_infinitive = following == "t" and any("VB" in forms(word, "VERB") for word in words[at + 2 :][:1])
        frame = "object" if following in "dm" else words[at + 1]
        if words[at + 1] not in _PARTICLES and not sentence.clause(at + 1):
            yield at, ("verb", frame, is_infinitive)


class Relatedness:
    def __init__(self, stories: Sequence[Sequence[str]]) -> None:
        self._sentences = [text for story in stories for text in story]
        self._donors = defaultdict[Role, list[str]](list)
        for sentence in map(Sentence, self._sentences):
            for at, role in _slots(sentence):
                if sentence.part(at, at + 1).islower():
                    self._donors[role].append(sentence.words[at])

    def edits(self, sentences: Sequence[str], random: np.random.Generator) -> dict[str, list[str]]:
        """A perturbed story for each kind of edit that this one allows."""
        found = {}
        changed = self._with_other_words(sentences, random)
        if changed != list(sentences):
            found["words"] = changed
        other = _drawn(self._sentences, set(sentences), random)
        if other:
            replaced = random.integers(len(sentences))
            found["sentence"] = [other if k == replaced else text for k, text in enumerate(sentences)]
        return found

    def _with_other_words(self, sentences: Sequence[str], random: np.random.Generator) -> list[str]:
        parsed = [Sentence(text) for text in sentences]
        known = {word for sentence in parsed for word in sentence.words}
        slots = [(k, at, role) for k, sentence in enumerate(parsed) for at, role in _slots(sentence)]
        nouns_and_verbs = sum(tag in "nvz" for sentence in parsed for tag in sentence.tags)
        changed = list(sentences)
        wanted = max(1, round(SHARE * nouns_and_verbs))
        for k, at, role in (slots[pick] for pick in random.permutation(len(slots))):
            word = _drawn(self._donors.get(role, []), known, random) if wanted else None
            if word:
                changed[k] = Sentence(changed[k]).replaced(at, at + 1, word)
                wanted -= 1
        return changed


def _drawn(choices: Sequence[str], known: set[str], random: np.random.Generator) -> str | None:
    picks = random.integers(len(choices), size=_TRIES) if choices else ()
    return next((choices[pick] for pick in picks if choices[pick] not in known), None)
