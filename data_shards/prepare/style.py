"""The style that is asked of a corpus of stories or books, and its language."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from longloom.data_shards.prepare.arguments import as_path, is_path
from longloom.data_shards.sources.files import File
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import (
    ENGLISH,
    agree,
    detect_language,
    is_english,
    language_name,
    parse_language,
)
from longloom.errors import InputError

log = logging.getLogger(__name__)

Input = TypeVar("Input")

_LONGEST_NAME = 40
_SAMPLED_FILES = 20
_FEWEST_CHARACTERS = 2000  # In less, one language can be taken for its neighbour.


def asked_style(paper_style: bool, male_names: Any, female_names: Any) -> Conventions:
    """Each list of names is a file, the names themselves, or None."""
    return Conventions(
        lower_case=paper_style,
        spaced_punctuation=paper_style,
        placeholders=male_names is not None or female_names is not None,
        male_names=() if male_names is None else read_names(male_names, "male_names"),
        female_names=() if female_names is None else read_names(female_names, "female_names"),
    )


def read_names(given: Any, option: str = "names") -> tuple[str, ...]:
    """Sorted. A file has one name a line, and its lines that start with # are comments."""
    if isinstance(given, Iterable) and not is_path(given):
        place = option
        unit = "item"
        advice = "Give a list of names."
        lines = iter(given)
    else:
        file = File(as_path(given, option))
        place = str(file)
        unit = "line"
        advice = "Give one name a line."
        lines = file.lines()
    names = set()
    for number, line in enumerate(lines, 1):
        name = str(line).strip().strip(",;\t").strip('"')
        if not name or name.startswith("#"):
            continue
        if not isinstance(line, str) or re.search(r"[\d,;\t]", name) or len(name) > _LONGEST_NAME:
            raise InputError(f"{place}, {unit} {number}: '{name[:_LONGEST_NAME]}' is not a name. {advice}")
        names.add(name.title() if name.islower() or name.isupper() else name)
    if not names:
        raise InputError(f"{place} holds no names. {advice}")
    return tuple(sorted(names))


def in_language(
    style: Conventions | None,
    given: str | None,
    inputs: Sequence[tuple[File, Input]],
    first_texts: Callable[[Input], Iterable[str]],
) -> Conventions:
    """The style with its language: the one given, or that of the files' names, or that of their text."""
    style = style or Conventions()
    if given is not None:
        style = replace(style, language=parse_language(given))
    elif is_english(style.language):
        sampled = inputs[:: max(1, len(inputs) // _SAMPLED_FILES)]
        style = replace(style, language=_found({file: list(first_texts(each)) for file, each in sampled}))
    style.check()
    return style


def _found(samples: dict[File, list[str]]) -> str:
    stated: dict[File, str] = {}
    for file, texts in samples.items():
        detected = detect_language(texts)
        # Many a suffix is a language's code by chance.
        if file.language and detected != ENGLISH:
            stated[file] = file.language
            if not agree(detected, file.language):
                log.warning(f"{file} reads like {language_name(detected)}, unlike its name. See --language.")
        elif detected and sum(map(len, texts)) >= _FEWEST_CHARACTERS:
            stated[file] = detected
    if not stated:
        language = detect_language(text for texts in samples.values() for text in texts)
        reason = "by the text" if language else "as the text is too short or too mixed to tell"
        log.info(
            f"The language is taken to be {language_name(language or ENGLISH)}, {reason}. See --language."
        )
        return language or ENGLISH
    (first, language), *others = stated.items()
    for file, other in others:
        if not agree(language, other):
            raise InputError(
                f"{first} seems to be in {language_name(language)}, and {file} in {language_name(other)}. A "
                "corpus has one language, by which its sentences are split. Prepare each alone, or give "
                "--language."
            )
    reason = f"the name of {first}" if language == first.language else "the text"
    log.info(f"The language is {language_name(language)}, by {reason}. --language names another.")
    return language
