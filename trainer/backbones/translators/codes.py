"""From the languages that a user names to a model's own codes, such as de_DE, deu_Latn or __de__."""

from collections.abc import Collection

from longloom.data_shards.text.languages import base_language, language_code, language_name
from longloom.errors import InputError

# NLLB and Marian name the standard variety of these languages, where people name the language.
_STANDARD_VARIETIES = {
    **{"als": "sq", "arb": "ar", "ayr": "ay", "azj": "az", "cmn": "zh", "ekk": "et", "fuv": "ff"},
    **{"gaz": "om", "khk": "mn", "kmr": "ku", "knc": "kr", "lvs": "lv", "npi": "ne", "ory": "or"},
    **{"pbt": "ps", "pes": "fa", "plt": "mg", "quy": "qu", "swh": "sw", "uzn": "uz", "ydd": "yi"},
    **{"zsm": "ms"},
}


def split_pair(languages: str) -> tuple[str, str]:
    if not isinstance(languages, str):
        raise InputError(f'languages is {languages!r}. Give one string, such as "en-de".')
    sides = languages.strip().split("-")
    if len(sides) != 2 or not all(sides):
        raise InputError(
            f"--languages '{languages}' is not a source and a target. Write it like en-de or en-pt_br."
        )
    return sides[0], sides[1]


def plain(code: str) -> str:
    """Longloom's code for a model's, without region or script. Empty if it is no single language."""
    known = base_language(language_code(code.partition("_")[0], rare=True))
    return "" if known in ("mul", "und") else _STANDARD_VARIETIES.get(known, known)


def english_name(code: str) -> str:
    return language_name(code).partition(" (")[0]


def own_code(given: str, codes: Collection[str]) -> str:
    """The one of a model's codes that is given exactly, or else is its only one for that language."""
    exact = [code for code in codes if code.lower() == given.lower()]
    matches = exact or sorted(code for code in codes if plain(given) and plain(code) == plain(given))
    variety = given.lower().partition("_")[2]
    of_variety = [code for code in matches if code.lower().partition("_")[2] == variety]
    # A model's only region will do, but not its only script: that would be another alphabet than was asked.
    if variety and (of_variety or len(variety) == len("latn")):
        matches = of_variety or [code for code in matches if len(code.partition("_")[2]) != len("latn")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"'{given}' may be the model's {' or '.join(matches)}. Give one of those in --languages."
        )
    raise InputError(
        f"The model has no language '{given}'. Give --languages one of its own: {', '.join(sorted(codes))}."
    )
