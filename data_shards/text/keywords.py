"""One keyword for each sentence of a story, by RAKE's word scores (Rose et al., 2010)."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby

from longloom.data_shards.text.names import PLACEHOLDER

NO_KEYWORD = "-"

_STOP_LIST = """
    a about above after again against ago all almost along already also although always am among an and
    another any anyone anything are around as at away back be because been before being below between both but
    by can cannot could did do does doing down during each either else enough even ever every everyone
    everything few finally for from get gets getting go goes going gone got had has have having he her here
    hers herself him himself his how however i if in instead into is it its itself just many may me might more
    most mr mrs ms much must my myself neither never next no none nor not nothing now of off often oh on once
    one only onto or other others our ours ourselves out over own quite rather really said same shall she
    should since so some someone something soon still such than that the their theirs them themselves then
    there these they this those though through thus to too toward towards under until up upon us very was we
    well went were what when where whether which while who whom whose why will with within without would yes
    yet you your yours yourself
"""
STOP_WORDS = frozenset(_STOP_LIST.split())
_WORD = r"\w+(?:[-'’]\w+)*"
_WORDS = re.compile(rf"{PLACEHOLDER.pattern}|{_WORD}")
_TOKENS = re.compile(rf"{_WORD}|\S")
# Both as people write them and as tokenised corpora do: "can't" and "ca n't".
_CONTRACTION = re.compile(r"\b\w+ ?n['’]t\b|['’](?:s|d|m|ll|re|ve)\b")


def keywords(sentences: Sequence[str]) -> list[str]:
    """Each sentence's word of the highest degree ÷ frequency in the story, in lower case.

    Of equals the last wins, which in English tends to be the head of its phrase.
    """
    phrases = [_phrases(sentence) for sentence in sentences]
    degree, frequency = Counter[str](), Counter[str]()
    for phrase in chain(*phrases):
        for word in phrase:
            degree[word] += len(phrase)
            frequency[word] += 1
    return [
        max(reversed([*chain(*own)]), key=lambda word: degree[word] / frequency[word])
        if own
        else _last_word(sentence)
        for sentence, own in zip(sentences, phrases, strict=True)
    ]


def _phrases(sentence: str) -> list[list[str]]:
    """RAKE's candidates: the runs of words between stop words, punctuation, numbers and placeholders."""
    tokens = _TOKENS.findall(_CONTRACTION.sub(",", PLACEHOLDER.sub(",", sentence).lower()))
    return [list(run) for is_content, run in groupby(tokens, _is_content) if is_content]


def _is_content(token: str) -> bool:
    return token not in STOP_WORDS and any(map(str.isalpha, token))


def _last_word(sentence: str) -> str:
    """For a sentence without content words, which still needs its place in the plan."""
    words = [match[1] or match[0].lower() for match in _WORDS.finditer(sentence)]
    return words[-1] if words else NO_KEYWORD


def with_plan(prompt: str, plan: Sequence[str]) -> str:
    """What a writer reads."""
    return " ".join([*plan, "|", prompt])
