"""From ratings to a study's figures: controls, majority votes, agreement and the sign test."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import bdtr

from longloom.eval.human.answers import PairAnswer, Rating
from longloom.eval.human.study import ERRORS, HUMAN, QUESTIONS, HumanStudy, RatingTask

OUTCOMES = ("win", "lose", "tie")

_Rated = tuple[RatingTask, list[PairAnswer]]


def fleiss_kappa(counts: Sequence[Sequence[int]]) -> float | None:
    """`counts[i][j]` raters put item i in class j. None with one rater, or if all votes are for one class."""
    table = np.array(counts, dtype=float)
    raters = table[0].sum() if len(table) else 0
    if raters < 2:
        return None
    observed = ((table * (table - 1)).sum(1) / (raters * (raters - 1))).mean()
    expected = ((table.sum(0) / table.sum()) ** 2).sum()
    return float((observed - expected) / (1 - expected)) if expected < 1 else None


def sign_test(wins: int, losses: int) -> float | None:
    """Two-sided and exact. Ties play no part, so with ties alone there is nothing to test."""
    if not wins + losses:
        return None
    return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))


def unmeasured(outcomes: Mapping[str, float | None], raters: int) -> dict[str, str]:
    """Why each of one question's figures that is missing could not be measured."""
    if outcomes["tie"] is None:
        return dict.fromkeys(outcomes, "no pair has all its valid ratings")
    reasons = {}
    if outcomes["kappa"] is None:
        reasons["kappa"] = "agreement takes two raters or more" if raters < 2 else "all votes are alike"
    if outcomes["tie"] == 1:
        reasons["p"] = "every pair is a tie, which the sign test leaves out"
    return reasons


def control_fault(task: RatingTask, rating: Rating) -> str | None:
    verdict = rating.verdicts[task.control]
    human = task.pairs[task.control].writers.index(HUMAN)
    if verdict.better["coherence"] != human:
        return "did not find the human text more coherent"
    return None if verdict.errors[1 - human] else "marked no error in the perturbed text"


def tally(study: HumanStudy, ratings: Sequence[Rating]) -> dict[str, Any]:
    """A pair counts once it has all its valid ratings. Of more, the first are taken."""
    tasks = {task.id: task for task in study.tasks}
    valid: dict[str, list[PairAnswer]] = defaultdict(list)
    rejected = []
    for rating in ratings:
        task = tasks[rating.task]
        fault = control_fault(task, rating)
        if fault:
            rejected.append({"task": task.id, "rater": rating.rater, "reason": fault})
        else:
            valid[task.id].append(rating.verdicts[1 - task.control])
    rated = [(t, valid[t.id][: study.raters]) for t in study.tasks if len(valid[t.id]) >= study.raters]
    first, *others = study.systems
    comparisons: dict[str, dict[str, Any]] = {}
    for other in others:
        own = [(task, verdicts) for task, verdicts in rated if other in task.compared.writers]
        comparisons[other] = {"pairs": len(own), **{q: _outcomes(own, first, q) for q in QUESTIONS}}
    return {
        "study": study.id,
        "system": first,
        "raters": study.raters,
        "counts": {
            "tasks": len(tasks),
            "complete": len(rated),
            "ratings": len(ratings),
            "rejected": len(rejected),
            "surplus": sum(max(0, len(own) - study.raters) for own in valid.values()),
        },
        "comparisons": comparisons,
        "unmeasured": {
            other: {q: unmeasured(own[q], study.raters) for q in QUESTIONS}
            for other, own in comparisons.items()
        },
        "errors": {name: _errors(rated, name) for name in study.systems},
        "rejected": rejected,
        "missing": {id: study.raters - len(valid[id]) for id in tasks if len(valid[id]) < study.raters},
    }


def _outcomes(rated: Sequence[_Rated], system: str, question: str) -> dict[str, Any]:
    counts = []
    decided: Counter[str] = Counter()
    for task, verdicts in rated:
        side = task.compared.writers.index(system)
        choices = [v.better[question] for v in verdicts]
        votes = [choices.count(choice) for choice in (side, 1 - side, None)]
        counts.append(votes)
        decided[OUTCOMES[int(np.argmax(votes))] if 2 * max(votes) > len(choices) else "tie"] += 1
    rates = {outcome: decided[outcome] / len(rated) if rated else None for outcome in OUTCOMES}
    return rates | {"kappa": fleiss_kappa(counts), "p": sign_test(decided["win"], decided["lose"])}


def _errors(rated: Sequence[_Rated], system: str) -> dict[str, Any]:
    """A text has an error if most of its raters mark it."""
    marks = [
        [verdict.errors[task.compared.writers.index(system)] for verdict in verdicts]
        for task, verdicts in rated
        if system in task.compared.writers
    ]
    found = {e: sum(2 * sum(e in own for own in text) > len(text) for text in marks) for e in ERRORS}
    return {"texts": len(marks), **{e: count / len(marks) if marks else None for e, count in found.items()}}
