"""Scoring a contrastive test: the share of groups in which the right translation has the highest score."""

import logging
import math
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Protocol

from longloom.errors import InputError, RunError
from longloom.eval.analyses import CONTRAST, Analysis
from longloom.eval.contrast.groups import SEPARATOR, ContrastiveTest, Group
from longloom.eval.findings import digest

log = logging.getLogger(__name__)

_GROUPS_IN_A_CALL = 64
_ROUNDING = 1e-4  # Two candidates of the same tokens may differ by this much, in two places of a batch.

_WARNINGS = {
    "with_less_context": "%d of %d groups have less context than that in the files.",
    "context_cut": "%d of %d groups overflow the model's window, so it read less of their context.",
    "too_long": "%d of %d groups overflow the model's window even without context, and count as wrong.",
}


class Scorer(Protocol):
    """A translator, as a test needs it. A source or a target is its context and then the tested sentence."""

    @property
    def settings(self) -> str:
        """For the signature: `score:`, which says what a candidate's score is, and all else that moves it."""

    @property
    def own_context(self) -> int:
        """The sentences of context with which it translates."""

    @property
    def most_context(self) -> int | None: ...

    def fits(self, source: Sequence[str], target: Sequence[str]) -> bool: ...

    def scores(self, sources: Sequence[Sequence[str]], targets: Sequence[Sequence[str]]) -> list[float]: ...


def usable_contexts(wanted: Sequence[int], test: ContrastiveTest, scorer: Scorer) -> list[int]:
    """Each lowered, with a warning, to what the files and the model have. With none wanted, the model's."""
    if not wanted:
        return [min(scorer.own_context, test.context)]
    most = test.context
    reason = f"The test has at most {most} sentence(s) of context"
    if scorer.most_context is not None and scorer.most_context < most:
        most = scorer.most_context
        reason = f"The model was trained with at most {most} sentence(s) of context"
    for context in wanted:
        if context > most:
            log.warning("%s, so --context %d is scored as %d.", reason, context, most)
    return list(dict.fromkeys(min(context, most) for context in wanted))


def check_contexts(wanted: Sequence[int], test: ContrastiveTest) -> None:
    if any(wanted) and not test.context:
        raise InputError(
            f"The test's lines have no context. Put {SEPARATOR} after each sentence of context, or give "
            "--context 0."
        )


def score_test(
    scorer: Scorer,
    test: ContrastiveTest,
    context: int,
    step: int,
    report: Callable[[float], None] = lambda groups: None,
) -> Analysis:
    """Its `margins` have, for each group, the right translation's score minus the best wrong one's."""
    asked = [group.with_context(context) for group in test.groups]
    fitting = [_fitting(group, scorer) for group in asked]
    margins: list[float | None] = []
    for first in range(0, len(fitting), _GROUPS_IN_A_CALL):
        margins += _margins(fitting[first : first + _GROUPS_IN_A_CALL], scorer)
        report(len(margins))
    wins = [int(margin is not None and margin > _ROUNDING) for margin in margins]
    counts = {
        "groups": len(asked),
        "ties": sum(margin is not None and abs(margin) <= _ROUNDING for margin in margins),
        "with_less_context": sum(group.context < context for group in asked),
        "context_cut": sum(own not in (None, group) for group, own in zip(asked, fitting, strict=True)),
        "too_long": fitting.count(None),
    }
    for count, warning in _WARNINGS.items():
        if counts[count]:
            log.warning(f"With --context {context}: {warning}", counts[count], len(asked))
    signature = f"accuracy|{settings_of_test(test.digest, len(asked))}|context:{context}|{scorer.settings}"
    return Analysis(
        kind=CONTRAST,
        step=step,
        label=f"contrast-{len(asked)}-context-{context}-{digest(signature)}",
        subject=test.digest,
        metrics={"accuracy": sum(wins) / len(wins)},
        content={
            "signature": signature,
            "context": context,
            "counts": counts,
            "wins": wins,
            "margins": margins,
        },
    )


def settings_of_test(mark: str, groups: int) -> str:
    """The part of a signature in which two accuracies must agree to be compared."""
    return f"test:{mark[:12]}|groups:{groups}|tie:wrong"


def _fitting(group: Group, scorer: Scorer) -> Group | None:
    """With the most context that leaves room for every candidate, so that all are given the same."""
    shorter = map(group.with_context, range(group.context, -1, -1))
    return next((own for own in shorter if all(starmap(scorer.fits, own.pairs()))), None)


def _margins(groups: Sequence[Group | None], scorer: Scorer) -> list[float | None]:
    pairs = list(dict.fromkeys(pair for group in groups if group for pair in group.pairs()))
    values = scorer.scores([source for source, _ in pairs], [target for _, target in pairs]) if pairs else []
    if not all(map(math.isfinite, values)):
        raise RunError("The model gave a score that is no finite number. Try --precision fp32.")
    scores = dict(zip(pairs, values, strict=True))

    def margin(group: Group) -> float:
        right, *wrong = (scores[pair] for pair in group.pairs())
        return right - max(wrong)

    return [margin(group) if group else None for group in groups]
