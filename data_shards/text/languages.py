"""Which language a text is in: by its code or name, by the name of its file, or by the text itself."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import regex

from longloom.errors import InputError, suggest

Languages = tuple[str, str]
UNKNOWN: Languages = ("", "")
ENGLISH = "en"
CHINESE = ("zh", "cmn", "yue", "wuu", "lzh", "hak", "gan", "nan")
# These put no spaces between words.
UNSPACED = (*CHINESE, "ja", "th", "lo", "km", "my", "bo", "dz")

_TAG = re.compile(r"([a-z]+)((?:[_-](?:[a-z]{2,4}|\d{3})){0,2})")
_SAMPLED_CHARACTERS = 20_000
_SAMPLED_OF_A_TEXT = 1000
_FEWEST_CHARACTERS = 60
_SURE = 0.8
# The library shares a language's probability with these varieties of it.
_VARIETIES = {"pcm": "en", "wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar"}
_NOT_LATIN = regex.compile(r"(?V1)[\p{L}--\p{Latin}--\p{Common}]")


@cache
def _common() -> dict[str, str]:
    """The codes and English names of the languages that ISO 639-1 has, each with its code of two letters."""
    import pycountry

    known = {"greek": "el", "punjabi": "pa", "slovene": "sl", "farsi": "fa"}
    known |= {"deutsch": "de", "englisch": "en", "anglais": "en"}  # As headers have them.
    for language in pycountry.languages:
        code = getattr(language, "alpha_2", "")
        if code:
            name = language.name.partition(" (")[0].lower()
            known |= dict.fromkeys((code, language.alpha_3, name), code)
    return known


def language_code(text: str, rare: bool = False) -> str:
    """The code for "de", "deu", "German" or "pt-BR", which becomes pt_br. For any other word it is "".

    With `rare`, every code of ISO 639-3 counts. Many of those are also words and suffixes, such as "src".
    """
    import pycountry

    tag = _TAG.fullmatch(text.strip().lower())
    if not tag:
        return ""
    code = _common().get(tag[1], "")
    if not code and rare:
        # Libraries' catalogues have codes of their own, such as "ger" and "chi".
        entry = pycountry.languages.get(alpha_3=tag[1]) or pycountry.languages.get(bibliographic=tag[1])
        code = getattr(entry, "alpha_2", tag[1]) if entry else ""
    return code and code + tag[2].replace("-", "_")


def parse_language(text: str, option: str = "--language") -> str:
    code = language_code(text, rare=True)
    if code:
        return code
    names = [name for name in _common() if len(name) > 3]
    offer = suggest(text.lower(), names)
    raise InputError(
        f"{option} '{text}' is not a language. Give its ISO 639 code or its English name, such as de, zh, ja "
        f"or czech, or und for one that has neither. {offer if offer.endswith('?') else ''}".strip()
    )


def parse_languages(text: str) -> Languages:
    codes = text.strip().split("-")
    if len(codes) != 2:
        raise InputError(
            f"--languages '{text}' is not a source and a target. Write it like en-de or en-pt_br."
        )
    return parse_language(codes[0], "--languages"), parse_language(codes[1], "--languages")


def base_language(code: str) -> str:
    """Without its region or script. Released corpora may hold a name, such as "english"."""
    base = re.split("[_-]", code.lower())[0]
    return base if len(base) <= 2 else language_code(base) or base


def is_english(code: str) -> bool:
    """Text whose language is not known, which has the empty code, is treated as English."""
    return code == ENGLISH or base_language(code) in (ENGLISH, "")


def language_name(code: str) -> str:
    """Such as "German (de)", for messages."""
    import pycountry

    base = base_language(code)
    entry = pycountry.languages.get(**{"alpha_2" if len(base) == 2 else "alpha_3": base})
    return f"{entry.name.partition(' (')[0]} ({code})" if entry else code


def agree(first: str, second: str) -> bool:
    """Whether two codes can mean one language. An empty code can mean any, and regions are ignored."""
    return not first or not second or base_language(first) == base_language(second)


def language_in_name(name: str) -> str:
    """The language in a file's name, such as train.en, test-src.en.sgm or ref.zho-CN.txt."""
    parts = name.lower().split(".")[1:]
    while parts and parts[-1] in ("txt", "sgm", "sgml", "xml"):
        parts.pop()
    if not parts or any(languages_in_name(parts[-1])) or re.fullmatch("[a-z]{3}-[a-z]{3}", parts[-1]):
        return ""  # It may name two.
    return language_code(parts[-1])


def languages_in_name(name: str) -> Languages:
    """The languages in a name such as europarl-v10.de-en.tsv."""
    for first, second in re.findall(r"(?<![a-z])(?=([a-z]{2})-([a-z]{2})(?![a-z]))", name.lower()):
        if first != second and first in _common() and second in _common():
            return first, second
    return UNKNOWN


def detect_language(texts: Iterable[str]) -> str:
    """The language of the first texts, or "" if they are too short to tell."""
    sample: list[str] = []
    size = 0
    for text in texts:
        start = text[:_SAMPLED_OF_A_TEXT].encode(errors="replace").decode().strip()
        if start:
            sample.append(start)
            size += len(start)
        if size > _SAMPLED_CHARACTERS:
            break
    whole = "\n".join(sample)
    # Text in another script is no English, however short it is, so a best guess beats none.
    if len(_NOT_LATIN.findall(whole)) > max(size / 3, 3):
        return _ranked(whole)[0][0]
    if size < _FEWEST_CHARACTERS:
        return ""
    (language, probability), (second, share), (third, rest) = _ranked(whole)[:3]
    if ENGLISH not in (language, second, third) and probability > share + rest:
        probability += share + rest  # Close relatives, such as Croatian and Bosnian, share the probability.
    # A few foreign texts can outweigh many English ones.
    if language != ENGLISH and 2 * sum(len(text) for text in sample if _ranked(text)[0][0] == ENGLISH) > size:
        return ENGLISH
    return language if probability >= _SURE else ""


def chosen_language(given: str | None, texts: Iterable[str]) -> str:
    """The language that a caller gave, checked. Without one, that of the texts, or else English."""
    return parse_language(given, "language") if given else detect_language(texts) or ENGLISH


def _ranked(text: str) -> list[tuple[str, float]]:
    """Each language with its probability, the likeliest first."""
    probabilities: dict[str, float] = defaultdict(float)
    for language, probability in _identifier().rank(text):
        if language != "zxx":  # No language at all.
            probabilities[_VARIETIES.get(language, language)] += probability
    return sorted(probabilities.items(), key=lambda pair: -pair[1])


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
