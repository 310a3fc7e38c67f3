"""Negation: inserting or deleting a negated word in a fifth of the sentences."""

from collections.abc import Sequence

import numpy as np

from longloom.data_shards.text.clauses import Sentence, WordLists, forms, inflected, phrases

SHARE = 0.2
_DO = {"did": "VBD", "does": "VBZ", "do": "VB"}
_CLIPPED = {"ca": "can", "wo": "will", "sha": "shall"}
# Each of these is grammatical only with a negation, or only without one.
_NEEDS_NEGATION = {
    *("any", "anymore", "anyone", "anybody", "anything", "anywhere", "ever", "yet", "either", "much"),
    *("nor", "neither", "all", "until", "even", "only", "wait", "help", "again", "almost"),
}
_BARS_NEGATION = {
    "some",
    "something",
    "someone",
    "somewhere",
    "already",
    "barely",
    "hardly",
    "pretty",
    "only",
}


class Negation:
    def __init__(self, lists: WordLists) -> None:
        self._words = phrases(lists["negation"])
        self._opposites = phrases(lists["negation-opposites"])

    def selects(self, sentences: Sequence[str]) -> bool:
        return any(any(Sentence(text).find(self._words)) for text in sentences)

    def edits(self, sentences: Sequence[str], random: np.random.Generator) -> dict[str, list[str]]:
        """A perturbed story for each kind of edit that this one allows."""
        found = {}
        wanted = max(1, round(SHARE * len(sentences)))
        for kind, edit in (("insert", self._inserted), ("delete", self._deleted)):
            parsed = ((k, Sentence(sentences[k])) for k in random.permutation(len(sentences)).tolist())
            edited = [(k, edit(old)) for k, old in parsed if old.is_statement]
            changes = [(k, new) for k, new in edited if new]
            chosen = dict(changes[:wanted])
            if chosen:
                found[kind] = [chosen.get(k, text) for k, text in enumerate(sentences)]
        return found

    def _inserted(self, sentence: Sentence) -> str | None:
        words, tags = sentence.words, sentence.tags
        if any(sentence.find(self._words)) or _BARS_NEGATION & set(words):
            return None
        # What is fronted is passed over: an adverb, or all up to a comma.
        starts = 0, len(tags) - len(tags.lstrip("a")), tags.find(",") + 1
        clause = next(filter(None, map(sentence.clause, starts)), None)
        if not clause or clause[0] != clause[1]:
            return None
        at = clause[1]
        verb = words[at]
        following = words[len(tags) - len(tags[at + 1 :].lstrip("a")) :][:1]
        if following in (("all",), ("both",), ("each",)):  # They had all gone.
            return None
        is_perfect = any({"VBN", "VBD"} & set(forms(word, "VERB")) for word in following)
        if tags[at] == "x" and verb not in _DO and (is_perfect or verb not in ("has", "have", "had")):
            return sentence.replaced(at, at + 1, f"{verb} not")
        own = forms(verb, "VERB")
        support = next((do for do, tag in _DO.items() if tag in own), None)
        if not support or verb == "used":
            return None
        return sentence.replaced(at, at + 1, f"{support} not {own[_DO[support]]}")

    def _deleted(self, sentence: Sentence) -> str | None:
        words = sentence.words
        if _NEEDS_NEGATION & set(words):
            return None
        for start, end, phrase in sentence.find(self._opposites):
            return (
                None if "but" in words[end:][:1] else sentence.replaced(start, end, self._opposites[phrase])
            )
        for at in (at for at in range(1, len(words) - 1) if words[at] in ("not", "n't", "never")):
            before, after = words[at - 1], words[at + 1]
            if before in _DO:
                verb = inflected(after, _DO[before])
                if verb:
                    return sentence.replaced(at - 1, at + 2, verb)
            elif before in _CLIPPED:
                return sentence.replaced(at - 1, at + 1, _CLIPPED[before])
            elif sentence.tags[at - 1] == "x" or words[at] == "never" or after == "to":
                return sentence.replaced(at, at + 1, "")
        return None
