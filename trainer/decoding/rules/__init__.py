"""Decoding rules, which change the logits before each token is drawn, or review each sentence."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from longloom.errors import InputError
from longloom.plugins import describe_failure, is_import_path, required_plugin
from longloom.trainer.decoding.rules.draft import Draft
from longloom.trainer.rule_names import built_in_rule

DEFAULT_TRIES = 4


def _made(path: str) -> Any:
    if not is_import_path(path):
        return built_in_rule(path)
    rule = required_plugin(path, (), "The model's sampling").load()
    try:
        rule = rule() if isinstance(rule, type) else rule
    except TypeError as error:
        raise InputError(
            f"The rule {path} cannot be made without arguments ({error}). Name an instance."
        ) from None
    if not callable(rule) and not hasattr(rule, "review"):
        raise InputError(
            f"{path} is no decoding rule. Name a function of (logits, drafts), or an object with a method "
            "review(drafts)."
        )
    return rule


def _tries(name: str, rule: Any) -> int:
    tries = getattr(rule, "tries", DEFAULT_TRIES)
    if not isinstance(tries, int) or tries < 1:
        raise InputError(f"The decoding rule {name} has tries={tries!r}. Give a whole number of at least 1.")
    return tries


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The decoding rule {name} failed: {describe_failure(error)}") from error


def _guarded(name: str, rule: Any, logits: Tensor, drafts: Sequence[Draft]) -> Tensor:
    """A user's rule. What is forbidden stays so."""
    forbidden = logits.isneginf()
    with _blaming(name):
        logits = rule(logits, drafts)
    if not isinstance(logits, Tensor) or logits.shape != forbidden.shape:
        raise InputError(f"The decoding rule {name} must return logits of the shape that it is given.")
    return logits.masked_fill(forbidden, -torch.inf)


class Rules:
    def __init__(self, names: Sequence[str]) -> None:
        """A class is made an instance, with no arguments."""
        rules = [(name, _made(name)) for name in names]
        self._on_logits = [(name, rule) for name, rule in rules if callable(rule)]
        # As in `transformers`, the unlikely tokens are cut off once all penalties are in.
        self._on_logits.sort(key=lambda named: getattr(named[1], "comes_last", False))
        self.read_teacher = any(getattr(rule, "reads_teacher", False) for _, rule in rules)
        self._reviewers = [(name, rule) for name, rule in rules if hasattr(rule, "review")]
        self.tries = max((_tries(name, rule) for name, rule in self._reviewers), default=0)
        """The most draws of a sentence. 0 if no rule reviews."""

    @property
    def change_logits(self) -> bool:
        return bool(self._on_logits)

    def apply(self, logits: Tensor, drafts: Sequence[Draft]) -> Tensor:
        for name, rule in self._on_logits:
            logits = _guarded(name, rule, logits, drafts) if is_import_path(name) else rule(logits, drafts)
            if not logits.amax(-1).isfinite().all():
                raise InputError(
                    f"The decoding rule {name} forbids every token, or gives one a logit of NaN or infinity."
                )
        return logits

    def review(self, drafts: Sequence[Draft]) -> list[float]:
        """The fault of each draft's newest sentence, summed over the rules."""
        totals = [0.0] * len(drafts)
        for name, rule in self._reviewers:
            # The story model's precision is not that of a model which a rule runs.
            with _blaming(name), torch.autocast(drafts[0].device.type, enabled=False):
                found = rule.review(drafts)
            try:
                faults = [float(fault) for fault in found]
            except (TypeError, ValueError):
                faults = []
            if len(faults) != len(drafts) or not all(fault >= 0 for fault in faults):
                raise InputError(
                    f"The review of the rule {name} must return a number of 0 or more for each draft."
                )
            totals = [total + fault for total, fault in zip(totals, faults, strict=True)]
        return totals
