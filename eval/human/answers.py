"""Reading ratings: the page's saved answers, a filled-in `tasks.csv`, or a crowd platform's results."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.readers.named_columns import read_named
from longloom.eval.human.sheets import ANSWERS
from longloom.eval.human.study import ERRORS, QUESTIONS, Study

_NAMES = {
    "task": ("task", "Input.task"),
    "rater": ("WorkerId", "_worker_id", "rater", "Answer.rater"),
    **{name: (f"Answer.{name}", name) for name in ANSWERS},
}
_CHOICES = {"a": 0, "b": 1, "tie": None, "neither": None}


@dataclass(frozen=True)
class Verdict:
    """On one pair."""

    better: dict[str, int | None]
    """By question: 0 for text A, 1 for text B, None for a tie."""
    errors: list[list[str]]
    """Of each text."""


@dataclass(frozen=True)
class Rating:
    task: str
    rater: str
    verdicts: list[Verdict]
    place: str = field(compare=False)


def read_ratings(
    study: Study, files: Sequence[Path], encoding: str | None
) -> tuple[list[Rating], Counter[str]]:
    """In the files' order, with the numbers of the rows that add none."""
    known, skipped = {task.id for task in study.tasks}, Counter[str]()
    ratings: dict[tuple[str, str], Rating] = {}
    for file in files:
        if (rows := read_named(file, _NAMES, ("task", *ANSWERS), encoding)) is None:
            raise InputError(
                f"{file} has no header with the columns task, {', '.join(ANSWERS)}. "
                "Give the answers that the page saved, or tasks.csv filled in."
            )
        for line, cells in rows:
            place, task = f"{file}, line {line},", cells["task"].lower()
            if not any(cells[name] for name in ANSWERS):
                skipped["unanswered"] += 1
                continue
            if task not in known:
                raise InputError(
                    f"{place} is for the task '{task[:40]}', which this study lacks. Check the key."
                )
            verdicts = [_verdict(cells, number, place) for number in (1, 2)]
            rating = Rating(task, cells.get("rater") or file.stem, verdicts, place)
            if (earlier := ratings.setdefault((task, rating.rater.casefold()), rating)).verdicts != verdicts:
                raise InputError(
                    f"{earlier.place} and {place} differ, and both are by '{rating.rater}' on {task}. "
                    "Keep one, or name two raters in the column rater."
                )
            skipped["repeated"] += earlier is not rating
    return list(ratings.values()), skipped


def _verdict(cells: Mapping[str, str], number: int, place: str) -> Verdict:
    better, errors = {}, []
    for question in QUESTIONS:
        if (choice := cells[name := f"{question}_{number}"].lower()) not in _CHOICES:
            raise InputError(f"{place} has '{choice[:40]}' for {name}. Write A, B or tie, or delete the row.")
        better[question] = _CHOICES[choice]
    for name in (f"errors_{number}a", f"errors_{number}b"):
        words = set(re.findall(r"[^\s,;|/+]+", cells[name].lower())) - {"none", "-", "{}", "wrong"}
        for word in words - set(ERRORS):
            raise InputError(f"{place} has '{word[:40]}' among {name}. {suggest(word, ERRORS)}")
        errors.append(sorted(words))
    return Verdict(better, errors)
