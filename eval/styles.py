"""Bringing stories and their references into one style, so that only their words can differ.

Lower case, spaced punctuation and placeholders lose information, and cannot be undone exactly. So a trait
that any side has is given to all the others.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from longloom.data_shards.conventions import Conventions
from longloom.data_shards.names import PLACEHOLDER
from longloom.data_shards.sentences import split_sentences

_TRAITS = {"lower_case": "lower", "spaced_punctuation": "spaced", "placeholders": "placeholders"}
_SAMPLED_TEXTS, _SAMPLED_CHARACTERS = 500, 2000
_FINAL_STOP = re.compile(r"""[.?!][ "'”’`)]{0,8}$""")
_WORD = re.compile(r"[^\W\d_]{2}")
_CURLY_FORMS = {"'": "‘’", '"': "“”"}
_STRAIGHT = str.maketrans("‘’“”", "''\"\"")


@dataclass(frozen=True)
class Styled:
    style: Conventions
    texts: list[str]
    references: list[list[str]]
    prompts: list[str]


def in_one_style(
    texts: Sequence[str],
    references: Sequence[Sequence[str]],
    prompts: Sequence[str],
    written_in: Conventions | None = None,
) -> Styled:
    """`written_in` is the style of the texts, where it is known."""
    own = written_in or style_of(texts)
    # Each text's first references may come from another file than its second ones, in another style.
    streams = [list(stream) for stream in zip_longest(*references, fillvalue="")]
    their_styles = [style_of(stream) for stream in streams]
    style = common_style([own, *their_styles])
    texts = restyled(texts, own, style)
    streams = [restyled(stream, theirs, style) for stream, theirs in zip(streams, their_styles, strict=True)]
    if any(_have_other_quotes(texts, stream) for stream in streams):
        texts = [text.translate(_STRAIGHT) for text in texts]
        streams = [[reference.translate(_STRAIGHT) for reference in stream] for stream in streams]
    regrouped = [[stream[index] for stream in streams[: len(each)]] for index, each in enumerate(references)]
    return Styled(style, list(texts), regrouped, restyled(prompts, style_of(prompts), style))


def style_of(texts: Sequence[str]) -> Conventions:
    """Only whole sentences show a style's case and spacing. A few bare words count as prose."""
    filled = [text for text in texts if text.strip()]
    sample = filled[:: len(filled) // _SAMPLED_TEXTS + 1]
    stories = [split_sentences(text[:_SAMPLED_CHARACTERS]) for text in sample]
    whole = [[sentence for sentence in story if _is_whole(sentence)] for story in stories]
    return replace(Conventions.detect(whole), placeholders=Conventions.detect(stories).placeholders)


def _is_whole(sentence: str) -> bool:
    return bool(_FINAL_STOP.search(sentence) and _WORD.search(PLACEHOLDER.sub("", sentence)))


def common_style(styles: Iterable[Conventions]) -> Conventions:
    found = list(styles)
    return Conventions(
        lower_case=any(style.lower_case for style in found),
        placeholders=any(style.placeholders for style in found),
        spaced_punctuation=any(style.spaced_punctuation for style in found),
    )


def style_name(style: Conventions) -> str:
    """For a signature."""
    return "+".join(name for trait, name in _TRAITS.items() if getattr(style, trait)) or "prose"


def restyled(texts: Sequence[str], own: Conventions, style: Conventions) -> list[str]:
    """Texts that have the style already stay as they are, since tokenizers differ in their details."""
    lacking = Conventions(
        lower_case=style.lower_case and not own.lower_case,
        placeholders=style.placeholders and not own.placeholders,
        spaced_punctuation=style.spaced_punctuation and not own.spaced_punctuation,
    )
    if lacking == Conventions():
        return list(texts)
    return [" ".join(lacking.restyle(split_sentences(text))[0]) for text in texts]


def _have_other_quotes(texts: Sequence[str], references: Sequence[str]) -> bool:
    """Whether one side's quotes or apostrophes are mostly curly, and the other's mostly straight."""
    forms = [{_usual_form(mark, texts), _usual_form(mark, references)} for mark in _CURLY_FORMS]
    return {"curly", "straight"} in forms


def _usual_form(mark: str, texts: Sequence[str]) -> str | None:
    curly = sum(text.count(form) for text in texts for form in _CURLY_FORMS[mark])
    straight = sum(text.count(mark) for text in texts)
    if curly > straight:
        return "curly"
    return "straight" if straight else None
