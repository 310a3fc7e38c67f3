"""Sentences in languages other than English: `sentencex` proposes the breaks, and a few rules review them.

As in English, a quotation of several sentences is split, and "he said" stays with what he said.
"""

from collections.abc import Iterator

import regex

from longloom.data_shards.text.scripts import CLOSERS, STOPS, UNSPACED_LETTER, unwrap

# Raise the number whenever a change moves a break: corpora and metric signatures carry this name.
SPLITTER = "sentencex/1"

# sentencex takes time quadratic in the length of some texts, so it sees a long paragraph in windows.
_WINDOW = 1500
_MARGIN = 100
_CONTEXT = 40

_PARAGRAPH_BREAK = regex.compile(r"\n[^\S\n]*\n")

# These stops have no other use. Japanese leaves out the stop at the end of a line of dialogue.
_SURE_STOP = regex.compile(rf"(?V1)[[{STOPS}]--[.!?．․၊]]|(?<={UNSPACED_LETTER})[!?]|(?<=\w)[」』](?= )")
_BAR_FOR_DANDA = regex.compile(r"(?<=[\p{Devanagari}\p{Bengali}] ?)\|")
# Thai has no stop. A space ends a sentence, but also sets off names and numbers, so short runs do not count.
_THAI_END = regex.compile(r"(?<=\p{Thai}{9})\p{Thai}(?= (?!ๆ|และ|หรือ|ซึ่ง)\p{Thai}{10})")

# Shown no quotes or brackets, sentencex splits inside them too. The Armenian marks stand inside a word.
_HIDDEN = regex.compile(r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"'＂՜՞]""")
# Its lists of abbreviations hold everyday words and names, such as "mich" for Michigan.
_NO_ABBREVIATION = regex.compile(
    r"\b(?:mich|mag|no|so|me|te|sa|fa|va|ha|re|su|mai|via|mar|art|vol|al|ut|min|муж"
    r"|Al|Ali|Ana|Ann|Art|Bart|Ed|Ida|Jan|Ken|Max|May|Olaf|Ole|Pat|Sam|Ted|Tim|Tom)(?=\. \W?\p{Lu}\p{Ll})"
)
# In German and Finnish it takes a digit or a small letter after a stop to show that the sentence goes on.
_NUMBER_AFTER_WORD = regex.compile(r"(?<=\p{L}{4} ?\. {1,3})\d")
_SMALL_AFTER_STOP = regex.compile(r"(?<=[.!?] {1,5})[a-z]")

_ATTACHED = regex.compile(rf"[{STOPS}…{CLOSERS}]{{0,{_CONTEXT}}}")
_ATTACHED_UNSPACED = regex.compile(rf"[{STOPS}…\p{{Pe}}\p{{Pf}}]{{0,{_CONTEXT}}}")
_UNSPACED = regex.compile(UNSPACED_LETTER)
_GUILLEMET = regex.compile("[«»]")
_LETTER = regex.compile(r"\p{L}")
_CAPITAL = regex.compile(r"(?<!\[[A-Z]{0,7})\p{Lu}")

_GOES_ON = regex.compile(r"[,;:，、；：،]")
_LOWER_CASE = regex.compile(r"[\p{Pd}(_ ]*\p{Ll}")
_SPEECH_TAG = regex.compile(
    r"と(?!ころ|ても|にかく|もかく|りあえず|うとう|つぜん|なり|き)|って|(?:이?라고|하고|라며|하며)\b"
    r"|\p{Han}{1,10}(?:[说說问問喊叫答]道?|[笑叹嘆骂罵]道)着?[。，]"
)
_INITIAL = regex.compile(r"(?:^|[ .(-])[\p{Lu}\p{Arabic}]\.$")
_ORDINAL = regex.compile(r"""(?:^|[ (/.„»"–-])\d{1,3} ?\.$""")
_DOTTED_ORDINALS = regex.compile("bs|cs|da|de|et|eu|fi|fo|hr|hu|is|lb|lv|nb|nn|no|pl|sk|sl|sr|tr")
# German nouns have a capital, so after "3." only a word that is no noun shows that a sentence has begun.
_GERMAN_OPENER = regex.compile(
    r"\W|(?:der|die|das|den|dem|dies\w*|da|dann|danach|damit|dabei|doch|dort|eine?[mnrs]?|ich|du|er|sie|es"
    r"|wir|ihre?|man|seine?|meine?|aber|als|und|auch|so|nun|jetzt|am|an|auf|im|in|nach|bei|mit|für|von|vor"
    r"|wenn|was|wer|wie)\b",
    regex.IGNORECASE,
)


def split(text: str, language: str) -> list[str]:
    sentences = []
    for block in _PARAGRAPH_BREAK.split(text):
        paragraph = " ".join(unwrap(block).split())
        start = 0
        for end in _breaks(paragraph, language):
            sentences.append(paragraph[start:end].strip())
            start = end
        if paragraph:
            sentences.append(paragraph[start:].strip())
    return sentences


def _breaks(text: str, language: str) -> Iterator[int]:
    """The positions at which a sentence ends and another follows."""
    closers = _closers(text)
    cased = bool(_CAPITAL.search(text))
    # Where the danda is the stop, as in Hindi, a dot marks an abbreviation.
    has_danda = text.count("।") >= max(1, text.count(". ") / 2)
    sure = [
        stop.end() for pattern in (_SURE_STOP, _BAR_FOR_DANDA, _THAI_END) for stop in pattern.finditer(text)
    ]
    reviewed = 0
    in_quotes = False
    has_words = False
    for stop in sorted({*_proposals(text, language, cased), *sure}):
        if stop <= reviewed:
            continue
        end = _end_of_closers(text, stop, closers, in_quotes ^ (text.count('"', reviewed, stop) % 2 == 1))
        in_quotes ^= text.count('"', reviewed, end) % 2 == 1
        has_words = has_words or bool(_LETTER.search(text, reviewed, stop))
        reviewed = end
        if end == len(text) or not has_words or (has_danda and text[stop - 1] == "."):
            continue
        before, after = text[max(0, stop - _CONTEXT) : stop], text[end : end + _CONTEXT]
        if not _runs_on(before, text[stop:end], after, language, cased):
            yield end
            has_words = False


def _proposals(text: str, language: str, cased: bool) -> Iterator[int]:
    """The positions after the stops at which sentencex ends a sentence."""
    import sentencex

    # These changes keep the length, so the positions hold for the real text.
    masked = _HIDDEN.sub(" ", text).encode(errors="replace").decode()
    masked = _NUMBER_AFTER_WORD.sub("N", masked)
    masked = _NO_ABBREVIATION.sub(lambda word: "y" * len(word[0]), masked)
    if not cased:
        masked = _SMALL_AFTER_STOP.sub(lambda letter: letter[0].upper(), masked)
    for start in range(0, len(text), _WINDOW):
        offset = max(0, start - _MARGIN)
        window = masked[offset : start + _WINDOW + _MARGIN]
        for sentence in sentencex.get_sentence_boundaries(language, window)[:-1]:
            stop = offset + len(window[: sentence["end_index"]].rstrip())
            if start < stop <= start + _WINDOW:
                yield stop


def _closers(text: str) -> str:
    """The marks that close a quotation or a bracket in this text, even where they stand apart."""
    guillemet = _GUILLEMET.search(text)
    return ")]”’」』）" + ("“‘" if "„" in text else "") + ("«" if guillemet and guillemet[0] == "»" else "»")


def _end_of_closers(text: str, stop: int, closers: str, in_quotes: bool) -> int:
    """Where the quotes and brackets after a stop end. In French and in tokenised text they stand apart."""
    end = _ATTACHED.match(text, stop).end()
    if text[end : end + 1].isalnum():
        # With no space before the next sentence, as in Chinese, some of the marks may open that one.
        end = _ATTACHED_UNSPACED.match(text, stop).end()
        return end + (in_quotes and text[end] == '"')
    in_quotes ^= '"' in text[stop:end]
    while True:
        mark = text[end : end + 3].rstrip(" ,.")
        if len(mark) != 2 or mark[0] != " ":
            break
        if mark[1] not in closers and not (in_quotes and mark[1] == '"'):
            break
        in_quotes ^= mark[1] == '"'
        end += 2
    return end


def _runs_on(before: str, closers: str, after: str, language: str, cased: bool) -> bool:
    """Whether the sentence goes on after `before`, which ends in a stop, and its `closers`."""
    following = after.lstrip()
    if following == after and before[-1].isascii() and not _UNSPACED.search(before[-2:] + after[:2]):
        return True
    if _GOES_ON.match(following) or (cased and _LOWER_CASE.match(following)):
        return True
    if closers:
        return bool(_SPEECH_TAG.match(following))
    if _DOTTED_ORDINALS.fullmatch(language) and _ORDINAL.search(before):
        if language == "de":
            return not _GERMAN_OPENER.match(following)
        # A Turkish sentence ends in its verb, and seldom in a number.
        return language == "tr" or following[0].islower() or following[0].isdigit()
    return bool(_INITIAL.search(before))
