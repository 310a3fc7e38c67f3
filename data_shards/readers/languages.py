"""Language codes in options, file names and headers."""

import re
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.text import plain_name

Languages = tuple[str, str]
UNKNOWN: Languages = ("", "")

# ISO 639-1.
_CODES = frozenset(
    re.findall(
        "[a-z]{2}",
        """aa ab ae af ak am an ar as av ay az ba be bg bi bm bn bo br bs ca ce ch co cr cs cu cv cy da de dv
        dz ee el en eo es et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi ho hr ht hu hy hz ia id ie ig
        ii ik io is it iu ja jv ka kg ki kj kk kl km kn ko kr ks ku kv kw ky la lb lg li ln lo lt lu lv mg mh
        mi mk ml mn mr ms mt my na nb nd ne ng nl nn no nr nv ny oc oj om or os pa pi pl ps pt qu rm rn ro ru
        rw sa sc sd se sg si sk sl sm sn so sq sr ss st su sv sw ta te tg th ti tk tl tn to tr ts tt tw ty ug
        uk ur uz ve vi vo wa wo xh yi yo za zh zu""",
    )
)
_NAMES = {
    **{"arabic": "ar", "chinese": "zh", "czech": "cs", "dutch": "nl", "english": "en", "finnish": "fi"},
    **{"french": "fr", "german": "de", "hindi": "hi", "italian": "it", "japanese": "ja", "korean": "ko"},
    **{"polish": "pl", "portuguese": "pt", "russian": "ru", "spanish": "es", "turkish": "tr"},
}


def parse_languages(text: str) -> Languages:
    if found := re.fullmatch(r"(\w+)-(\w+)", text.strip().lower()):
        return found[1], found[2]
    raise InputError(f"--languages '{text}' is not a source and a target. Write it like en-de or en-pt_br.")


def language_code(text: str) -> str:
    """The text in lower case if it is a language's code, with or without a region, or else ""."""
    found = re.fullmatch(r"([a-z]{2})(?:[_-][a-z]{2,4})?", text.strip().lower())
    return found[0].replace("-", "_") if found and found[1] in _CODES else ""


def language_in_header(cell: str) -> str:
    return _NAMES.get(cell.lower()) or language_code(cell)


def agree(first: str, second: str) -> bool:
    """Whether two codes can mean one language. An empty code can mean any, and regions are ignored."""
    return (
        not first or not second or len({re.split("[_-]", code.lower())[0] for code in (first, second)}) == 1
    )


def language_of(path: Path) -> str:
    """The language in a name such as train.en, train.en.gz or test-src.en.sgm."""
    parts = plain_name(path).lower().split(".")[1:]
    while parts and parts[-1] in ("txt", "sgm", "sgml", "xml"):
        parts.pop()
    return language_code(parts[-1]) if parts and not any(pair_in(parts[-1])) else ""


def pair_in(name: str) -> Languages:
    """The languages in a name such as europarl-v10.de-en.tsv."""
    for first, second in re.findall(r"(?<![a-z])(?=([a-z]{2})-([a-z]{2})(?![a-z]))", name.lower()):
        if first != second and {first, second} <= _CODES:
            return first, second
    return UNKNOWN
