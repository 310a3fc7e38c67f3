"""A study's figures as Tables 4 and 8."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from longloom.eval.human.study import ERRORS, QUESTIONS
from longloom.eval.human.votes import OUTCOMES, unmeasured
from longloom.eval.sections import LEVELS, MISSING, Section, Table, figure, p_value, significance

_LISTED = 20
_HEADINGS = {"win": "Win", "lose": "Lose", "tie": "Tie", "kappa": "κ", "p": "p"}
_UNUSED = {
    "unanswered": "row(s) have no answer",
    "repeated": "row(s) repeat a rater's own answers, and count once",
    "revised": "row(s) give way to a later answer of the same rater",
    "rejected_by_platform": "row(s) were rejected on the platform",
    "surplus": "valid rating(s) are more than their pair needs, and are not used",
}


def human_section(figures: Mapping[str, Any]) -> Section:
    counts = figures["counts"]
    tables, reasons = [], []
    comparisons = {other: dict(found) for other, found in figures["comparisons"].items()}
    for question in QUESTIONS:
        rows = []
        for other, found in comparisons.items():
            name = f"{figures['system']} vs. {other}"
            missing = unmeasured(found[question], figures["raters"])
            # An import that an earlier release stored has a p of 1 where there was nothing to test.
            found[question] = found[question] | dict.fromkeys(missing)
            rows.append([name, str(found["pairs"]), *_cells(found[question])])
            reasons += _reasons(f"the {question} of {name}", missing)
        tables.append(Table(question.capitalize(), ["Systems", "Pairs", *_HEADINGS.values()], rows))
    rows = [
        [name, str(own["texts"]), *(figure(own[e], ".1%") for e in ERRORS)]
        for name, own in figures["errors"].items()
    ]
    tables.append(Table("Texts with an error ↓", ["System", "Texts", *map(str.capitalize, ERRORS)], rows))
    notes = [
        f"{counts['complete']} of {counts['tasks']} pairs count, having {figures['raters']} valid ratings. "
        f"{counts['rejected']} of {counts['ratings']} ratings failed their control.",
        f"Win, lose and tie are the shares of pairs for {figures['system']}, each decided by majority. "
        "κ is Fleiss' agreement between the raters: 0 is chance, and 1 is full agreement. p is from a "
        f"two-sided sign test without ties: * is p < {LEVELS[0]}, and ** is p < {LEVELS[1]}. "
        "↓ means that fewer errors are better.",
        *reasons,
    ]
    shown = {key: figures[key] for key in ("system", "counts", "errors")} | {"comparisons": comparisons}
    return Section(f"human-{figures['study']}", f"Human study {figures['study'][:6]}", shown, tables, notes)


def _cells(outcomes: Mapping[str, Any]) -> list[str]:
    p = outcomes["p"]
    test = MISSING
    if p is not None:
        test = p_value(p) + significance(p, outcomes["win"] - outcomes["lose"], lower_is_better=False)
    return [*(figure(outcomes[outcome], ".1%") for outcome in OUTCOMES), figure(outcomes["kappa"]), test]


def _reasons(subject: str, missing: Mapping[str, str]) -> list[str]:
    headings: dict[str, list[str]] = {}
    for key, reason in missing.items():
        headings.setdefault(reason, []).append(_HEADINGS[key])
    return [f"{MISSING} for {subject} ({', '.join(own)}): {reason}." for reason, own in headings.items()]


def follow_up_section(figures: Mapping[str, Any]) -> Section:
    """What whoever runs the study must act on."""
    section = Section("follow-up", "Follow-up")
    counts = figures["counts"]
    rejected = Counter((rating["rater"], rating["reason"]) for rating in figures["rejected"])
    if rejected:
        rows = [[rater, str(count), reason] for (rater, reason), count in sorted(rejected.items())]
        section.tables.append(Table("Rejected", ["Rater", "Tasks", "Because the rater"], rows))
    missing = figures["missing"]
    if missing:
        listed = ", ".join(f"{task} ({count})" for task, count in list(missing.items())[:_LISTED])
        section.notes.append(
            f"{len(missing)} task(s) need {sum(missing.values())} more rating(s): {listed}"
            + (", and others, which --json lists." if len(missing) > _LISTED else ".")
        )
    section.notes += [f"{counts[reason]} {words}." for reason, words in _UNUSED.items() if counts[reason]]
    return section
