"""Bringing stories and their references into one style, so that only their words can differ.

Lower case, spaced punctuation and placeholders lose information, and cannot be undone exactly. So a trait
that any side has is given to all the others.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import ENGLISH, base_language, is_english
from longloom.data_shards.text.names import PLACEHOLDER
from longloom.data_shards.text.sentences import ends_sentence, join_sentences, split_sentences

_TRAITS = {"lower_case": "lower", "spaced_punctuation": "spaced", "placeholders": "placeholders"}
_SAMPLED_TEXTS, _SAMPLED_CHARACTERS = 500, 2000
_FINAL_STOP = re.compile(r"""[.?!][ "'”’`)]{0,8}$""")
_WORD = re.compile(r"[^\W\d_]{2}")
# The forms of single quotes, and those of double ones. The straight form is first.
_QUOTES = ("'", "‘’"), ('"', "“”")
_QUOTES_ELSEWHERE = ("'", "‘’‚", "‹›", "『』"), ('"', "“”„", "«»", "「」")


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
    language: str,
    written_in: Conventions | None = None,
) -> Styled:
    """`written_in` is the style of the texts, where it is known."""
    own = replace(written_in or style_of(texts, language), language=language)
    # Each text's first references may come from another file than its second ones, in another style.
    streams = [list(stream) for stream in zip_longest(*references, fillvalue="")]
    their_styles = [style_of(stream, language) for stream in streams]
    style = common_style([own, *their_styles])
    texts = restyled(texts, own, style)
    streams = [restyled(stream, theirs, style) for stream, theirs in zip(streams, their_styles, strict=True)]
    if any(_have_other_quotes(texts, stream, language) for stream in streams):
        texts = [with_straight_quotes(text, language) for text in texts]
        streams = [[with_straight_quotes(reference, language) for reference in stream] for stream in streams]
    regrouped = [[stream[index] for stream in streams[: len(each)]] for index, each in enumerate(references)]
    return Styled(style, list(texts), regrouped, restyled(prompts, style_of(prompts, language), style))


def style_of(texts: Sequence[str], language: str = ENGLISH) -> Conventions:
    """Only whole sentences show a style's case and spacing. A few bare words count as prose."""
    filled = [text for text in texts if text.strip()]
    sample = filled[:: len(filled) // _SAMPLED_TEXTS + 1]
    stories = [split_sentences(text[:_SAMPLED_CHARACTERS], language) for text in sample]
    whole = [[sentence for sentence in story if _is_whole(sentence, language)] for story in stories]
    return replace(Conventions.detect(whole, language), placeholders=Conventions.detect(stories).placeholders)


def _is_whole(sentence: str, language: str) -> bool:
    has_stop = _FINAL_STOP.search(sentence) if is_english(language) else ends_sentence(sentence)
    return bool(has_stop and _WORD.search(PLACEHOLDER.sub("", sentence)))


def common_style(styles: Iterable[Conventions]) -> Conventions:
    """Of styles in one language."""
    found = list(styles)
    return Conventions(
        lower_case=any(style.lower_case for style in found),
        placeholders=any(style.placeholders for style in found),
        spaced_punctuation=any(style.spaced_punctuation for style in found),
        language=found[0].language,
    )


def style_name(style: Conventions) -> str:
    """For a signature."""
    return "+".join(name for trait, name in _TRAITS.items() if getattr(style, trait)) or "prose"


def language_setting(language: str) -> str:
    """A part of a signature. One that names no language is of English text."""
    return "" if is_english(language) else f"|language:{base_language(language)}"


def restyled(texts: Sequence[str], own: Conventions, style: Conventions) -> list[str]:
    """Texts that have the style already stay as they are, since tokenizers differ in their details."""
    lacking = Conventions(
        lower_case=style.lower_case and not own.lower_case,
        placeholders=style.placeholders and not own.placeholders,
        spaced_punctuation=style.spaced_punctuation and not own.spaced_punctuation,
        language=style.language,
    )
    if lacking == Conventions(language=style.language):
        return list(texts)
    stories = (split_sentences(text, style.language) for text in texts)
    return [join_sentences(lacking.restyle(story)[0], style.language) for story in stories]


def with_straight_quotes(text: str, language: str) -> str:
    for straight, *others in _quotes(language):
        text = text.translate(dict.fromkeys(map(ord, "".join(others)), straight))
    return text


def _quotes(language: str) -> Sequence[Sequence[str]]:
    return _QUOTES if is_english(language) else _QUOTES_ELSEWHERE


def _have_other_quotes(texts: Sequence[str], references: Sequence[str], language: str) -> bool:
    """Whether the two sides mostly write their quotes or their apostrophes in different forms."""
    forms = [{_usual_form(kind, texts), _usual_form(kind, references)} - {None} for kind in _quotes(language)]
    return any(len(found) > 1 for found in forms)


def _usual_form(forms: Sequence[str], texts: Sequence[str]) -> str | None:
    counts = {form: sum(text.count(mark) for text in texts for mark in form) for form in forms}
    return max(forms, key=counts.__getitem__) if any(counts.values()) else None
