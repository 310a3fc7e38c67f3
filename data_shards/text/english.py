"""English sentences: NLTK's Punkt proposes the breaks, and a few rules for dialogue review them.

Punkt gets no trained data, so nothing is downloaded and every machine splits alike.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

# Raise the number whenever a change moves a break: corpora and metric signatures carry this name.
SPLITTER = "punkt-untrained/1"

ABBREVIATIONS = frozenset(
    re.split(
        r"\s+",
        """mr mrs ms messrs mme mlle dr prof rev hon st jr sr esq capt col gen lt lieut sgt maj cpl adm gov
        sen mt ft ave blvd rd inc ltd co corp bros dept vs etc viz cf e.g i.e a.m p.m u.s u.s.a u.k d.c l.a
        ph.d p.s b.c a.d t.v jan feb aug sept oct nov dec vol approx lb lbs oz""",
    )
)
# After an abbreviation, an initial or an ellipsis, these words with a capital open a new sentence.
_OPENERS = re.split(
    r"\s+",
    """the a an he she it they we you his her their my our your its this that these those there then but and
    so when while after before as at in on if what why how who where however now yet finally suddenly""",
)

_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*\n")
_PLACEHOLDER = r"\[(?:MALE|FEMALE|NEUTRAL)\]"
_FOR_PUNKT = str.maketrans({**dict.fromkeys("“”«»_", '"'), **dict.fromkeys("‘’", "'")})
# Punkt takes "I." for an initial and "1999." for an ordinal.
_NOT_ABBREVIATED = re.compile(r"(?<=[a-z,]) [Ii](?=\.(?: |$))|[ \d]?\d(?=\.(?: |$))")
# A stop by itself, or after a word that is no initial. Unless that is an abbreviation, Punkt breaks there.
_PLAIN_STOP = re.compile(r" ([A-Za-z]{2,}+|)[.?!](?= [^.?!])")
_STOP = re.compile("[.?!]")
_ATTACHED_END = re.compile(r"""[.?!]*["'”’»)\]_*]*[.?!]*""")
_SPACED_END = re.compile(r""" (?:[.?!]+["'”’]*|''|[”’»)\]"'])(?= |$)""")
_QUOTES = tuple("\"'”’»")
_SPEECH_VERB = (
    "(?:said|says|asked|asks|cried|shouted|yelled|screamed|exclaimed|replied|answered|whispered|called"
    "|demanded|inquired|enquired|muttered|murmured|repeated|added|wondered|gasped|snapped|thought)"
)
_SPEAKER = rf"(?:(?:[A-Z][\w.]* ){{1,3}}|{_PLACEHOLDER} |(?:(?:the|his|her|my|their) )?[a-z]+ )"
_SPEECH_TAG = re.compile(rf"{_SPEAKER}?{_SPEECH_VERB}\b(?! nothing)")
_SPACED_TITLE = re.compile(r"\b(?:mr|mrs|ms|dr|prof) \.$", re.IGNORECASE)
_NUMBERED = re.compile(r"\b(?:nos?|pp?|fig|ch)\. \d", re.IGNORECASE)
_INITIALS = re.compile(r"\b[A-HJ-Z]\. [A-Z]\.")


def split_english(text: str) -> list[str]:
    """The sentences of a text, with single spaces. An empty line always ends one; a line break does not."""
    sentences = []
    for block in _PARAGRAPH_BREAK.split(text):
        paragraph = " ".join(block.split())
        start = 0
        for end in _breaks(paragraph):
            sentences.append(paragraph[start:end])
            start = end + 1
        if paragraph:
            sentences.append(paragraph[start:])
    return sentences


@cache
def _punkt() -> Any:
    from nltk.tokenize import punkt

    parameters = punkt.PunktParameters()
    parameters.abbrev_types = set(ABBREVIATIONS)
    for word in _OPENERS:
        # What training would have learnt: in the middle of a sentence, this word has no capital.
        parameters.add_ortho_context(word, punkt._ORTHO_MID_LC)
    return punkt.PunktSentenceTokenizer(parameters)


def _proposed_stops(text: str) -> Iterator[int]:
    """Where Punkt ends sentences, except at the end of the text.

    Punkt is slow, and looks only at the word on either side of a stop. So it is asked only about the
    stretches between plain stops that have a stop of another kind.
    """
    plain = [match.end() for match in _PLAIN_STOP.finditer(text) if match[1].lower() not in ABBREVIATIONS]
    start = 0
    for end in (*plain, len(text)):
        if _STOP.search(text, start, end - 1):
            spans = list(_punkt().span_tokenize(text[start:end], realign_boundaries=False))
            yield from (start + stop for _, stop in spans[:-1])
        if end < len(text):
            yield end
        start = end + 1


def _breaks(text: str) -> Iterator[int]:
    """The positions of the spaces between sentences."""
    # Both changes keep the length, so Punkt's positions hold for the real text.
    masked = _NOT_ABBREVIATED.sub(lambda match: "x" * len(match[0]), text.translate(_FOR_PUNKT))
    cased = not re.sub(_PLACEHOLDER, "", text).islower()
    start = 0
    reviewed = 0
    in_quotes = False
    for stop in _proposed_stops(masked):
        if stop <= reviewed:
            continue
        end = _end_of_closers(text, stop, in_quotes ^ (text.count('"', reviewed, stop) % 2 == 1))
        in_quotes ^= text.count('"', reviewed, end) % 2 == 1
        reviewed = end
        has_words = any(character.isalnum() for character in text[start:stop])
        if text.startswith(" ", end) and has_words and not _runs_on(text, stop, end, cased):
            yield end
            start = end


def _end_of_closers(text: str, stop: int, in_quotes: bool) -> int:
    """Where the quotes and brackets after a stop end. In tokenised text they stand apart."""
    attached = _ATTACHED_END.match(text, stop)
    end = attached.end() if attached else stop
    in_quotes ^= '"' in text[stop:end]
    while closer := _SPACED_END.match(text, end):
        if closer[0] == ' "' and not in_quotes:
            break
        in_quotes ^= '"' in closer[0]
        end = closer.end()
    return end


def _runs_on(text: str, stop: int, end: int, cased: bool) -> bool:
    """Whether the sentence goes on after the punctuation at `text[stop - 1 : end]`."""
    ending, following = text[stop - 1 : end], text[end + 1 : end + 80]
    if following.startswith((",", ";", ":")):
        return True
    if ending == ".":
        before = text[max(0, stop - 8) : stop]
        around = before + " " + following[:2]
        return bool(_SPACED_TITLE.search(before)) or any(
            match.start() < len(before) < match.end()
            for pattern in (_NUMBERED, _INITIALS)
            for match in pattern.finditer(around)
        )
    if following.lstrip("(_—-")[:1].islower() and (cased or ending.count(".") > 1):
        return True
    return ending.endswith(_QUOTES) and ending[0] != "." and bool(_SPEECH_TAG.match(following))
