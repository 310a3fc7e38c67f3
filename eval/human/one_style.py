"""Texts as raters see them. Case, spacing, names or quotes would tell one system from another."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import ENGLISH
from longloom.data_shards.text.sentences import join_sentences, split_sentences
from longloom.eval.styles import with_straight_quotes

log = logging.getLogger(__name__)


def in_one_style(columns: Sequence[Sequence[str]], language: str = ENGLISH) -> list[list[str]]:
    """Each column is one writer's texts. All become prose, and lose what any one of them lacks."""
    stories = [[split_sentences(text, language) for text in column] for column in columns]
    styles = [Conventions.detect(own, language) for own in stories]
    poorest = Conventions(
        any(s.lower_case for s in styles), any(s.placeholders for s in styles), language=language
    )
    if any(replace(style, spaced_punctuation=False) != poorest for style in styles):
        log.warning("Only some of the texts have %s, so all lose what those lack.", poorest.describe())

    def shown(story: list[str], style: Conventions) -> str:
        lacking = Conventions(
            poorest.lower_case, poorest.placeholders and not style.placeholders, language=language
        )
        back = replace(style, lower_case=poorest.lower_case, placeholders=True)
        sentences = [back.undo(text, {}) for text in lacking.restyle(story)[0]]
        return with_straight_quotes(join_sentences(sentences, language), language)

    return [[shown(story, style) for story in own] for own, style in zip(stories, styles, strict=True)]
