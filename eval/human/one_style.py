"""Texts as raters see them. Case, spacing, names or quotes would tell one system from another."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from longloom.data_shards.conventions import Conventions
from longloom.data_shards.sentences import split_sentences

log = logging.getLogger(__name__)

_STRAIGHT = str.maketrans("“”‘’", "\"\"''")


def in_one_style(columns: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each column is one writer's texts. All become prose, and lose what any one of them lacks."""
    stories = [[split_sentences(text) for text in column] for column in columns]
    styles = [Conventions.detect(own) for own in stories]
    poorest = Conventions(any(s.lower_case for s in styles), any(s.placeholders for s in styles))
    if any(replace(style, spaced_punctuation=False) != poorest for style in styles):
        log.warning("Only some of the texts have %s, so all lose what those lack.", poorest.describe())

    def shown(story: list[str], style: Conventions) -> str:
        lacking = Conventions(poorest.lower_case, poorest.placeholders and not style.placeholders)
        back = replace(style, lower_case=poorest.lower_case, placeholders=True)
        return " ".join(back.undo(text, {}) for text in lacking.restyle(story)[0]).translate(_STRAIGHT)

    return [[shown(story, style) for story in own] for own, style in zip(stories, styles, strict=True)]
