"""Cause and time: reversing what a word links, or putting its antonym in its place."""

from collections.abc import Iterator, Sequence

import numpy as np

from longloom.data_shards.text.clauses import Sentence, WordLists, capitalised, moved_inside, phrases

_NARROWING = (
    "just",
    "right",
    "long",
    "soon",
    "shortly",
    "only",
    "even",
    "immediately",
    "day",
    "week",
    "night",
)


def _is_unfinished(sentence: Sentence, end: int) -> bool:
    """As "It was" is before "because", and "He left just" before "after"."""
    return sentence.tags[end - 1] == "x" or sentence.words[end - 1] in _NARROWING


class Links:
    def __init__(self, aspect: str, lists: WordLists, is_cased: bool) -> None:
        self._words, self._openers, self._joins, self._antonyms = (
            phrases(lists[aspect + ending]) for ending in ("", "-openers", "-joins", "-antonyms")
        )
        self._fixed = phrases(lists["fixed"])
        self._opening = capitalised if is_cased else str

    def selects(self, sentences: Sequence[str]) -> bool:
        return any(
            any(sentence.find(self._words)) or self._opener(sentence) or any(self._joined(sentence))
            for sentence in map(Sentence, sentences)
        )

    def edits(self, sentences: Sequence[str], random: np.random.Generator) -> dict[str, list[str]]:
        """A perturbed story for each kind of edit that this one allows."""
        options: dict[str, list[dict[int, str]]] = {"sentences": [], "clauses": [], "antonym": []}
        parsed = [Sentence(text) for text in sentences]
        for k, sentence in enumerate(parsed):
            if not sentence.is_statement:
                continue
            pair = self._reversed_sentences(parsed[k - 1], sentence) if k else None
            if pair:
                options["sentences"].append({k - 1: pair[0], k: pair[1]})
            options["clauses"] += [{k: text} for text in self._reversed_clauses(sentence)]
            options["antonym"] += [{k: text} for text in self._with_antonyms(sentence)]
        chosen = {kind: own[random.integers(len(own))] for kind, own in options.items() if own}
        return {kind: [new.get(k, old) for k, old in enumerate(sentences)] for kind, new in chosen.items()}

    def _is_free(self, sentence: Sentence, start: int, end: int) -> bool:
        return not any(first < end and start < last for first, last, _ in sentence.find(self._fixed))

    def _opener(self, sentence: Sentence) -> tuple[str, str] | None:
        """The opener and the clause without it, of "Then, he left" and of "He then left"."""
        subject, verb = sentence.clause() or (0, 0)
        for start, end, _ in sentence.find(self._openers):
            rest = end + (sentence.words[end : end + 1] == (",",))
            if not start and sentence.clause(rest) and self._is_free(sentence, start, end):
                return sentence.part(0, rest), sentence.part(rest)
            if start and (start, end) == (subject, verb):
                return sentence.part(start, end), f"{sentence.part(0, start)} {sentence.part(end)}"
        return None

    def _reversed_sentences(self, first: Sentence, second: Sentence) -> tuple[str, str] | None:
        if not first.is_statement or not first.clause() or any(first.find(self._openers)):
            return None
        opened = self._opener(second)
        if not opened:
            return None
        opener, clause = map(self._opening, opened)
        return clause + second.stop, f"{opener} {moved_inside(first.text)}"

    def _joined(self, sentence: Sentence) -> Iterator[tuple[int, int]]:
        """Where a join stands between two clauses."""
        for start, end, _ in sentence.find(self._joins):
            if sentence.clause(0, start) and sentence.clause(end) and self._is_free(sentence, start, end):
                yield start, end

    def _reversed_clauses(self, sentence: Sentence) -> Iterator[str]:
        part, tags = sentence.part, sentence.tags
        joined = set(self._joined(sentence))
        for start, end, phrase in sentence.find(self._joins):
            cut = start - (tags[:start][-1:] == ",")
            if "but" in sentence.words or (start and ("," in tags[end:] or _is_unfinished(sentence, cut))):
                continue  # Where the join's two sides end is unclear.
            if (start, end) in joined:  # A, so B.
                left, right = moved_inside(part(0, cut)), self._opening(part(end))
                yield f"{right}{sentence.gap(cut)}{part(cut, end)} {left}{sentence.stop}"
            elif not self._is_free(sentence, start, end):
                continue
            elif not start and tags.count(",") == 1:  # After A, B.
                comma = tags.index(",")
                if sentence.clause(end, comma) and sentence.clause(comma + 1):
                    middle = f"{part(comma + 1)}{sentence.gap(comma)},"
                    yield f"{part(0, end)} {middle} {part(end, comma)}{sentence.stop}"
            elif (clause := sentence.clause(0, cut)) and (len(phrase) > 1 or tags[start] == "a"):
                subject, verb = clause
                if tags[verb] == tags[end:][:1] == "v":  # He ate and then slept.
                    join = sentence.gap(cut) + part(cut, end)
                    yield f"{part(0, subject)} {part(end)}{join} {part(subject, cut)}{sentence.stop}"

    def _with_antonyms(self, sentence: Sentence) -> Iterator[str]:
        joined = set(self._joined(sentence))
        signals = list(sentence.find(self._words))
        _, verb = sentence.clause() or (0, 0)
        for start, end, phrase in sentence.find(self._antonyms):
            antonym = self._antonyms[phrase]
            if " " in antonym and start < verb and sentence.tags[start] == "a":
                continue  # Several words read badly between a subject and its verb.
            is_signal = any(first < end and start < last for first, last, _ in signals)
            if (start, end) in joined or (is_signal and self._is_free(sentence, start, end)):
                yield sentence.replaced(start, end, antonym)
