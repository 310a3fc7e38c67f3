"""Enough English to edit a sentence and keep it grammatical, whether or not its punctuation is spaced.

Each word gets a letter for its likeliest class, from a dictionary, and clauses are patterns of those letters.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property

from lemminflect import getAllInflections, getAllLemmas

from longloom.data_shards.text.names import COMMON_FEMALE, COMMON_MALE, PLACEHOLDER

Phrase = tuple[str, ...]
WordLists = Mapping[str, list[tuple[str, ...]]]
"""By a file's stem. An entry is one phrase, or a phrase and its replacement."""

_TOKEN = re.compile(
    rf"{PLACEHOLDER.pattern}|\w+(?=n['’]t\b)|n['’]t\b|['’](?:s|m|d|re|ve|ll)\b|\w+(?:-\w+)*|\S", re.IGNORECASE
)
_CLOSED_CLASSES = {
    "p": "i you he she it we they there everyone everybody someone somebody nobody everything something",
    "m": "me him us them himself herself myself themselves",
    "d": "a an the my your his her its our their this these those some each every another",
    "x": "am is are was were can ca could may might must shall should will wo would do does did has have had",
    "a": "also always already even ever just never not n't now often once only soon still then very too",
    "t": "to",
    "&": "and",
    ",": ",",
    "'": "'s",
    "-": """about above across after against all along although among any anything around as at be because
    been before behind being below beside between both but by down during for from how however if in inside
    into like many more most much near no none nor nothing of off on one onto or other out outside over since
    so than that though through toward towards under unless until up upon what when where whether which while
    who why with within without yet 'm 'd 're 've 'll""",
}
_CLOSED = {word: tag for tag, words in _CLOSED_CLASSES.items() for word in words.split()}
# The open classes: v a verb in the past, z one in the third person, n a noun, o any other word.
_NOUN_PHRASE = "(?:(?:d|[pn]')[novz]{0,2}?[nzp]|p|n)"
_CLAUSE = re.compile(rf"({_NOUN_PHRASE}(?:&{_NOUN_PHRASE})?)a*[xv]|(p)a*z")
_STOP = re.compile(r"\s*[.!]+$")


@cache
def forms(word: str, part_of_speech: str) -> dict[str, str]:
    """The Penn tags that the word can have, such as VBD, each with its lemma."""
    return {
        tag: lemma
        for lemma in reversed(getAllLemmas(word).get(part_of_speech, ()))
        for tag, spellings in getAllInflections(lemma, part_of_speech).items()
        if word in spellings
    }


def inflected(verb: str, tag: str) -> str | None:
    return next(iter(getAllInflections(verb, "VERB").get(tag, ())), None)


@cache
def _tag(word: str) -> str:
    if word in _CLOSED or not word[0].isalpha():
        return _CLOSED.get(word, "p" if PLACEHOLDER.fullmatch(word.upper()) else "-")
    classes = getAllLemmas(word)
    as_verb = forms(word, "VERB")
    if not classes:
        return "p" if word.isalpha() else "o"  # Most words that the dictionary lacks are names.
    if "VBD" in as_verb or "VBZ" in as_verb:
        return "v" if "VBD" in as_verb else "z"
    if "ADV" in classes and (len(classes) == 1 or word.endswith("ly")) and "NOUN" not in classes:
        return "a"
    return "n" if "NOUN" in classes and "ADJ" not in classes else "o"


class Sentence:
    def __init__(self, text: str) -> None:
        self.text = text
        self._tokens = list(_TOKEN.finditer(text))
        self.words: Phrase = tuple(token[0].lower().replace("’", "'") for token in self._tokens)

    @cached_property
    def tags(self) -> str:
        return "".join(map(_tag, self.words))

    @property
    def is_statement(self) -> bool:
        """Without speech, a question or a second sentence, none of which would survive an edit."""
        return bool(_STOP.search(self.text)) and not re.search(r"[\"“”`?;:()!]|''|\. ", self.body)

    @property
    def body(self) -> str:
        return _STOP.sub("", self.text)

    @property
    def stop(self) -> str:
        return self.text[len(self.body) :]

    def find(self, phrases: Iterable[Phrase]) -> Iterator[tuple[int, int, Phrase]]:
        """(start, end, phrase) from left to right. Of overlapping ones, the first that is listed wins."""
        known = list(phrases)
        start = 0
        while start < len(self.words):
            found = next((phrase for phrase in known if self.has(phrase, start)), None)
            if found:
                yield start, start + len(found), found
            start += len(found) if found else 1

    def has(self, phrase: Phrase, start: int) -> bool:
        own = self.words[start : start + len(phrase)]
        return own == phrase or (
            "*" in phrase
            and len(own) == len(phrase)
            and all(wanted in ("*", word) for wanted, word in zip(phrase, own, strict=True))
        )

    def clause(self, start: int = 0, end: int | None = None) -> tuple[int, int] | None:
        """If a clause begins here: where its subject ends, and where its finite verb is."""
        found = _CLAUSE.match(self.tags, start, len(self.tags) if end is None else end)
        return (max(found.end(1), found.end(2)), found.end() - 1) if found else None

    def part(self, start: int, end: int | None = None) -> str:
        """The text of some words, without the sentence's stop."""
        stop = len(self.body) if end is None else self._tokens[end - 1].end() if end > start else 0
        return self.text[self._tokens[start].start() : stop]

    def gap(self, index: int) -> str:
        """What stands between this word and the one before."""
        return self.text[self._tokens[index - 1].end() : self._tokens[index].start()]

    def replaced(self, start: int, end: int, new: str) -> str:
        """The text with other words in the place of some. The capital and a preceding article follow."""
        if new and start and self.words[start - 1] in ("a", "an"):
            start, new = start - 1, f"{'an' if new[0] in 'aeiou' else 'a'} {new}"
        first, last = self._tokens[start].start(), self._tokens[end - 1].end()
        if self.text[first].isupper():
            new = capitalised(new)
        return (self.text[:first] + new if new else self.text[:first].rstrip()) + self.text[last:]


def phrases(entries: list[tuple[str, ...]]) -> dict[Phrase, str]:
    """Each phrase's words, the longest first, with its replacement if it has one."""
    found = {Sentence(entry[0]).words: entry[-1] for entry in entries}
    return dict(sorted(found.items(), key=lambda item: -len(item[0])))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def moved_inside(text: str) -> str:
    """The start of a sentence, as it is written in the middle of one."""
    first = Sentence(text).words[0]
    is_name = first not in _CLOSED and (_tag(first) == "p" or first.title() in COMMON_MALE | COMMON_FEMALE)
    return text if is_name or first == "i" else text[0].lower() + text[1:]
