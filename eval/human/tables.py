"""A study's figures as Tables 4 and 8."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from longloom.eval.human.study import ERRORS, QUESTIONS
from longloom.eval.human.votes import OUTCOMES
from longloom.eval.report.section import Section, Table, figure, p_value, stars

_LISTED = 20
_UNUSED = {
    "unanswered": "row(s) have no answer",
    "repeated": "row(s) repeat a rater's own answers, and count once",
    "revised": "row(s) give way to a later answer of the same rater",
    "rejected_by_platform": "row(s) were rejected on the platform",
    "surplus": "valid rating(s) are more than their pair needs, and are not used",
}


def human_section(figures: Mapping[str, Any]) -> Section:
    tables, counts = [], figures["counts"]
    for question in QUESTIONS:
        rows = []
        for other, found in figures["comparisons"].items():
            own, name = found[question], f"{figures['system']} vs. {other}"
            rates = (figure(own[outcome], ".1%") for outcome in OUTCOMES)
            rows.append(
                [name, str(found["pairs"]), *rates, figure(own["kappa"]), p_value(own["p"]) + stars(own["p"])]
            )
        tables.append(
            Table(question.capitalize(), ["Systems", "Pairs", "Win", "Lose", "Tie", "κ", "p"], rows)
        )
    rows = [
        [name, str(own["texts"]), *(figure(own[e], ".1%") for e in ERRORS)]
        for name, own in figures["errors"].items()
    ]
    tables.append(Table("Texts with an error ↓", ["System", "Texts", *map(str.capitalize, ERRORS)], rows))
    notes = [
        f"{counts['complete']} of {counts['tasks']} pairs count, having {figures['raters']} valid ratings. "
        f"{counts['rejected']} of {counts['ratings']} ratings failed their control.",
        "Each pair is decided by majority. κ is Fleiss', and p is from a two-sided sign test without ties.",
    ]
    shown = {key: figures[key] for key in ("system", "counts", "comparisons", "errors")}
    return Section(f"human-{figures['study']}", f"Human study {figures['study'][:6]}", shown, tables, notes)


def follow_up_section(figures: Mapping[str, Any]) -> Section:
    """What whoever runs the study must act on."""
    section, counts = Section("follow-up", "Follow-up"), figures["counts"]
    if rejected := Counter((rating["rater"], rating["reason"]) for rating in figures["rejected"]):
        rows = [[rater, str(count), reason] for (rater, reason), count in sorted(rejected.items())]
        section.tables.append(Table("Rejected", ["Rater", "Tasks", "Because the rater"], rows))
    if missing := figures["missing"]:
        listed = ", ".join(f"{task} ({count})" for task, count in list(missing.items())[:_LISTED])
        section.notes.append(
            f"{len(missing)} task(s) need {sum(missing.values())} more rating(s): {listed}"
            + (", and others, which --json lists." if len(missing) > _LISTED else ".")
        )
    section.notes += [f"{counts[reason]} {words}." for reason, words in _UNUSED.items() if counts[reason]]
    return section
