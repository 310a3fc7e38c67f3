"""Reading ratings: the page's saved answers, a filled-in `tasks.csv`, or a crowd platform's results."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from longloom.data_shards.sources.columns import NamedSchema, read_fields
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import table_format
from longloom.data_shards.sources.ledger import Ledger
from longloom.errors import InputError, suggest
from longloom.eval.human.sheets import ANSWERS, ANSWERS_FORMAT
from longloom.eval.human.study import ERRORS, QUESTIONS, HumanStudy

_NAMES = {
    "task": ("task", "Input.task"),
    "rater": ("WorkerId", "_worker_id", "rater", "Answer.rater"),
    "answered": ("answered",),
    "browser": ("browser_id",),
    "version": ("format_version",),
    "status": ("AssignmentStatus",),
    **{name: (f"Answer.{name}", name) for name in ANSWERS},
}
SKIPPED = "unanswered", "repeated", "revised", "rejected_by_platform"
_CHOICES = {"a": 0, "b": 1, "tie": None, "neither": None}


@dataclass(frozen=True)
class PairAnswer:
    """On one pair."""

    better: dict[str, int | None]
    """By question: 0 for text A, 1 for text B, None for a tie."""
    errors: list[list[str]]
    """Of each text."""


@dataclass(frozen=True)
class Rating:
    task: str
    rater: str
    verdicts: list[PairAnswer]
    answered: str
    """When, in ISO 8601, if the page saved it."""
    browser: str
    """The page's random id for this name in one browser, if the page saved it."""
    place: str


def read_ratings(study: HumanStudy, files: Sequence[File]) -> tuple[list[Rating], Counter[str]]:
    """In the order of their times, or else of the files, with the numbers of the rows that add none."""
    known = {task.id for task in study.tasks}
    skipped: Counter[str] = Counter()
    rows: dict[tuple[str, str], list[Rating]] = {}
    for file in files:
        for rating in _read(file, skipped):
            if rating.task not in known:
                raise InputError(
                    f"{rating.place} is for the task '{rating.task[:40]}', which this study lacks. "
                    "Check the key."
                )
            rows.setdefault((rating.task, rating.rater.casefold()), []).append(rating)
    ratings = [_last_word(own, skipped) for own in rows.values()]
    if all(rating.answered for rating in ratings):
        ratings.sort(key=lambda rating: rating.answered)
    return ratings, skipped


def _last_word(rows: Sequence[Rating], skipped: Counter[str]) -> Rating:
    """Of one name's rows on one task, the first that holds the latest answers."""
    for one, other in combinations(rows, 2):
        _check_one_rater(one, other)
    latest = max(rows, key=lambda row: row.answered)
    agreeing = [row for row in rows if row.verdicts == latest.verdicts]
    skipped["repeated"] += len(agreeing) - 1
    skipped["revised"] += len(rows) - len(agreeing)
    return agreeing[0]


def _check_one_rater(one: Rating, other: Rating) -> None:
    """Only one of the two will count, which must not cost a second person's rating."""
    if one.browser and other.browser and one.browser != other.browser:
        raise InputError(
            f"{one.place} and {other.place} are both by '{other.rater}' on {other.task}, but from two "
            "browsers. If they are two people, give one of them another name in the column rater. If they "
            "are one, empty the column browser_id in that rater's files, and the later answer counts."
        )
    is_ordered = one.answered and other.answered and one.answered != other.answered
    if one.verdicts != other.verdicts and not is_ordered:
        raise InputError(
            f"{one.place} and {other.place} differ, and both are by '{other.rater}' on {other.task}. "
            "Keep one, or name two raters in the column rater."
        )


def _read(file: File, skipped: Counter[str]) -> Iterator[Rating]:
    remedy = "It needs the column task. Give the answers that the page saved, or tasks.csv filled in."
    schema = NamedSchema(file, _NAMES, ["task"], remedy)
    schema.tells_columns = False  # A platform's results have dozens of other columns.
    found = read_fields(table_format(file), schema, Ledger())
    rows = [
        (each.line, {part: each.label(part) for part in each.columns}) for each in found if any(each.values)
    ]
    for version in {cells.get("version", "") for _, cells in rows} - {""}:
        ANSWERS_FORMAT.check_version(file.place, int(version) if version.isdecimal() else version)
    lacking = [name for name in ANSWERS if rows and name not in rows[0][1]]
    if lacking:
        raise InputError(f"{file} has no column {', '.join(lacking)}. Add it, empty if nobody ticked it.")
    named = {cells["rater"] for _, cells in rows if cells.get("rater")}
    for line, cells in rows:
        place = f"{file}, line {line},"
        if not any(cells[name] for name in ANSWERS):
            skipped["unanswered"] += 1
        elif cells.get("status", "").lower() == "rejected":
            skipped["rejected_by_platform"] += 1
        elif not cells.get("rater") and len(named) != 1:
            raise InputError(f"{place} names no rater. Write who rated it in a column named rater.")
        else:
            rater = cells["rater"] or min(named)
            verdicts = [_verdict(cells, n, place) for n in (1, 2)]
            answered, browser = cells.get("answered", ""), cells.get("browser", "")
            yield Rating(cells["task"].lower(), rater, verdicts, answered, browser, place)


def _verdict(cells: Mapping[str, str], number: int, place: str) -> PairAnswer:
    better, errors = {}, []
    for question in QUESTIONS:
        name = f"{question}_{number}"
        choice = cells[name].lower()
        if choice not in _CHOICES:
            raise InputError(f"{place} has '{choice[:40]}' for {name}. Write A, B or tie, or delete the row.")
        better[question] = _CHOICES[choice]
    for name in (f"errors_{number}a", f"errors_{number}b"):
        plain = re.sub(r"\bwrong[ _](?=order)|(?<=other)s\b|\bn/a\b|\bnone\b", "", cells[name].lower())
        words = set(re.findall(r"""[^-\s,;|/+"'\[\]{}]+""", plain))
        for word in words - set(ERRORS):
            raise InputError(f"{place} has '{word[:40]}' among {name}. {suggest(word, ERRORS)}")
        errors.append(sorted(words))
    return PairAnswer(better, errors)
