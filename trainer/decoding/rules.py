"""Decoding rules: a user's functions that change the logits before each token is drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from longloom.errors import InputError
from longloom.plugins import describe_failure, required_plugin


@dataclass(frozen=True)
class Draft:
    """A story that is being written, as a decoding rule sees it.

    A rule is a function `rule(logits, drafts)`, which returns the logits changed. They are [stories,
    vocabulary], with a row for each draft. Minus infinity forbids a token. Temperature and top-p come after.
    """

    tokens: Sequence[int]
    """The ids written so far, with the markers after each sentence."""
    source: Sequence[int]
    """The prompt's ids."""
    end_of_sentence: int
    """The id of the marker that ends a sentence."""
    end_of_story: int
    """The id of the token that ends the text."""
    decode: Callable[[Sequence[int]], str]
    """Turns ids into text."""
    encode: Callable[[str], list[int]]
    """Turns text into ids."""


def _made(path: str) -> Callable[[Tensor, Sequence[Draft]], Tensor]:
    rule = required_plugin(path, (), "The model's sampling").load()
    try:
        rule = rule() if isinstance(rule, type) else rule
    except TypeError as error:
        raise InputError(
            f"The rule {path} cannot be made without arguments ({error}). Name an instance."
        ) from None
    if not callable(rule):
        raise InputError(f"{path} is no decoding rule. Name a function of (logits, drafts).")
    return rule


class Rules:
    def __init__(self, paths: Sequence[str]) -> None:
        """A class is made an instance, with no arguments."""
        self._rules = [(path, _made(path)) for path in paths]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def apply(self, logits: Tensor, drafts: Sequence[Draft]) -> Tensor:
        """What is forbidden stays so."""
        for path, rule in self._rules:
            forbidden = logits.isneginf()
            try:
                logits = rule(logits, drafts)
            except Exception as error:
                raise InputError(f"The decoding rule {path} failed: {describe_failure(error)}") from error
            if not isinstance(logits, Tensor) or logits.shape != forbidden.shape:
                raise InputError(
                    f"The decoding rule {path} must return logits of the shape that it is given."
                )
            logits = logits.masked_fill(forbidden, -torch.inf)
            if not logits.amax(-1).isfinite().all():
                raise InputError(
                    f"The decoding rule {path} forbids every token, or gives one a logit of NaN or infinity."
                )
        return logits
