"""What every story reader yields, and how a story is found among named fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from longloom.data_shards.errors import suggest

# In order of preference.
PROMPT_FIELDS = ("prompt", "wpsource", "source", "input", "context", "beginning")
STORY_FIELDS = ("story", "sentences", "wptarget", "target", "text", "continuation", "completion", "output")

_ENDS_SENTENCE = re.compile(r"""[.?!…。？！][\s"'”’»`)\]_*]*$""")


@dataclass(frozen=True)
class Story:
    """`prompt` is None where the first sentence serves as one. `text` is prose, or ready sentences."""

    prompt: str | None
    text: str | list[str]


@dataclass(frozen=True)
class Reading:
    """The user's word on how to read story files. What is left out is detected."""

    format: str | None = None
    encoding: str | None = None
    prompt_column: str | None = None
    story_columns: Sequence[str] = ()


@dataclass(frozen=True)
class Columns:
    """Positions of fields. One story column holds prose, and several hold a sentence each."""

    prompt: int | None
    story: tuple[int, ...]

    def pick(self, cells: Sequence[str]) -> Story:
        def cell(index: int) -> str:
            return cells[index] if index < len(cells) else ""

        text = [cell(index) for index in self.story]
        return Story(None if self.prompt is None else cell(self.prompt), text if len(text) > 1 else text[0])


def field_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_columns(names: Sequence[str], reading: Reading) -> Columns | None:
    """The columns that the user named, or else those with well-known names. None if they are not there."""
    keys = [field_key(name) for name in names]
    chosen = [field_key(name) for name in reading.story_columns]
    prompts = [field_key(reading.prompt_column)] if reading.prompt_column else PROMPT_FIELDS
    if not chosen:
        numbered = {int(match[1]): key for key in keys if (match := re.fullmatch(r"sentence(\d{1,4})", key))}
        known = [key for key in STORY_FIELDS if key in keys and key not in prompts]
        chosen = [numbered[number] for number in sorted(numbered)] or known[:1]
    if not chosen or not set(chosen) <= set(keys):
        return None
    if reading.prompt_column:
        if prompts[0] not in keys:
            return None
        story = tuple(keys.index(key) for key in chosen if key != prompts[0])
        return Columns(keys.index(prompts[0]), story) if story else None
    # Beside `text`, `source` says where the text came from.
    usable = [key for key in prompts if key != "source" or chosen == ["target"]]
    prompt = next((keys.index(key) for key in usable if key in keys and key not in chosen), None)
    return Columns(prompt, tuple(map(keys.index, chosen)))


def explain_missing(names: Sequence[str], reading: Reading, noun: str) -> str:
    """Why `find_columns` found nothing, and the remedy."""
    shown = [name.strip()[:30] for name in names[:12]]
    for name in filter(None, [reading.prompt_column, *reading.story_columns]):
        if field_key(name) not in map(field_key, names):
            return f"there is no {noun} '{name}'. {suggest(name, shown)}"
    return (
        f"no {noun} is called story, text, sentences or sentence1 (found: {', '.join(shown)}). "
        "Name the right ones with --story-column and --prompt-column."
    )


def ends_sentence(text: str) -> bool:
    return bool(_ENDS_SENTENCE.search(text.rstrip()[-40:]))
