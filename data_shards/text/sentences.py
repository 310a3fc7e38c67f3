"""A text's sentences and words, in any language."""

from collections.abc import Iterable

import regex

from longloom.data_shards.text import english, multilingual
from longloom.data_shards.text.languages import CHINESE, ENGLISH, base_language, is_english
from longloom.data_shards.text.scripts import CLOSERS, STOPS, UNSPACED_LETTER, WORD

_STOP_IN_ONE_SCRIPT = r"\p{Greek};|\p{Armenian}:|[\p{Devanagari}\p{Bengali}] ?\|"
_FINAL_STOP = regex.compile(rf"(?r)(?:[{STOPS}…」』]|{_STOP_IN_ONE_SCRIPT})[{CLOSERS}\s]*\Z")
_HAS_UNSPACED = regex.compile(UNSPACED_LETTER)
_ABBREVIATION = regex.compile(r"\b(\w\.\w|[IVX]+)\.$")
_WORD = regex.compile(WORD)


def split_sentences(text: str, language: str = ENGLISH) -> list[str]:
    """The sentences of a text, with single spaces. An empty line always ends one; a line break does not."""
    if is_english(language):
        return english.split_english(text)
    return multilingual.split(text, base_language(language))


def split_for_translation(text: str, language: str = ENGLISH) -> list[str]:
    """Half a sentence translates worse than two together, so a doubtful break, as after U.N., is none."""
    sentences: list[str] = []
    is_cased = not text.islower()
    for sentence in split_sentences(text, language):
        if sentences and (_ABBREVIATION.search(sentences[-1][-12:]) or (is_cased and sentence[0].islower())):
            sentences[-1] += f" {sentence}"
        else:
            sentences.append(sentence)
    return sentences


def splitter_name(language: str = ENGLISH) -> str:
    """What corpora and the signatures of metrics call the splitter of this language."""
    return english.SPLITTER if is_english(language) else f"{multilingual.SPLITTER}/{base_language(language)}"


def spaces_sentences(language: str) -> bool:
    """Whether a space parts two sentences. Thai has none between its words, but does have this one."""
    return base_language(language) not in (*CHINESE, "ja")


def join_sentences(sentences: Iterable[str], language: str = ENGLISH) -> str:
    if spaces_sentences(language):
        return " ".join(sentences)
    parts: list[str] = []
    for sentence in filter(None, sentences):
        if parts and (parts[-1][-1] + sentence[0]).isascii():
            parts.append(" ")
        parts.append(sentence)
    return "".join(parts)


def ends_sentence(text: str) -> bool:
    """Whether a text ends in a stop of any script, before any closing quotes. Thai has no such mark."""
    return bool(_FINAL_STOP.search(text[-40:]))


def words(text: str, language: str = ENGLISH) -> list[str]:
    """What a length is counted in: words, and characters where the script has no spaces between words."""
    if is_english(language) or not _HAS_UNSPACED.search(text):
        return text.split()
    return _WORD.findall(text)
