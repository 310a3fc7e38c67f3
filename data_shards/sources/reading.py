"""What the user says about how to read a file. What is left out is detected."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from longloom.data_shards.text.languages import UNKNOWN, Languages
from longloom.errors import InputError, suggest

MARKS = ("auto", "empty", "d", "none")
CHECKS = ("pieces", "escapes", "mojibake", "misalignment", "losses", "small-train")

Chosen = Mapping[str, tuple[str, ...]]
"""For a part of a record, such as the story, the names or numbers of its columns."""


@dataclass(frozen=True)
class Reading:
    format: str | None = None
    encoding: str | None = None
    columns: Chosen = field(default_factory=dict)
    separator: str | None = None
    """The line between two stories."""
    marks: str = "auto"
    """What parts documents."""
    empty_segments: bool = False
    """Whether a line that is empty in one file only is known to be a segment, and no misplaced break."""
    languages: Languages = UNKNOWN
    undo: bool = False
    """Whether to join subword pieces and decode escapes."""
    allow: Collection[str] = ()
    """The checks that do not stop the work."""
    format_option: str = "--format"
    """For messages."""
    told: set[str] = field(default_factory=set, compare=False)
    """What the user has been told about these files."""

    def __post_init__(self) -> None:
        check_choice("--marks", self.marks, MARKS)
        for check in self.allow:
            check_choice("--allow", check, CHECKS)

    def stop_unless_allowed(self, check: str, finding: str) -> None:
        if check not in self.allow:
            raise InputError(f"{finding} If that is meant, give --allow {check}.")


def check_choice(option: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"Unknown {option} '{value}'. {suggest(value, choices)}")


def parse_columns(text: str | None, parts: Sequence[str], in_order: Sequence[str]) -> Chosen:
    """From `prompt=cue,story=tale`, or from `cue,tale`, whose names go to the parts `in_order`.

    A single name is that of the first of `parts`, and further names go to the last of `in_order`.
    """
    items = [item.strip() for item in text.split(",")] if text else []
    chosen: dict[str, tuple[str, ...]] = {}
    for index, item in enumerate(items):
        part, is_named, name = map(str.strip, item.partition("="))
        if not is_named:
            part = in_order[min(index, len(in_order) - 1)] if len(items) > 1 else parts[0]
            name = item
        if not name or bool(is_named) != ("=" in items[0]):
            raise InputError(f"--columns '{text}' is not a list of columns. Write it like {parts[0]}=NAME.")
        check_choice("part in --columns", part, parts)
        chosen[part] = (*chosen.get(part, ()), name)
    return chosen
