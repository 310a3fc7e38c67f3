"""A user's own metric: a function of a `Sample`, or a `Metric`.

Its formula is not stored, and nobody who reads an evaluation needs it. Each text gets a jackknife
pseudo-value instead: their mean is the score, and varies between sets of texts as the score does.
"""

import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from statistics import fmean
from typing import Any

from longloom.code_digest import code_digest
from longloom.errors import InputError
from longloom.eval.metrics.definition import MetricRows, Rows, add_rows
from longloom.eval.metrics.table import DIRECTIONS, USER_SETTING, is_reserved
from longloom.plugins import Plugin, describe_failure

# MLflow holds a run's metrics beside these figures of its training and tuning.
_LOGGED_BY_RUNS = re.compile(r"(val_)?loss(_.*)?|step|lr|tokens_per_second|truncated_texts|end-penalty")


@dataclass(frozen=True)
class Sample:
    """One text to be scored, as it was written.

    For translations it is a document, or a sentence where there are no documents.

    Attributes:
        prompt: The story's prompt or the translation's source. Empty where it is not known.
        text: What the system wrote, without the prompt.
        references: The human texts for this prompt, if there are any.
    """

    prompt: str
    text: str
    references: Sequence[str] = field(default=(), hash=False)


class Metric(ABC):
    """A metric that has a direction, or that is not a mean over the texts.

    For a mean, a plain function from a `Sample` to a number is enough.

    Attributes:
        name: What it is reported under. By default, the name of the class.
        lower_is_better: With None, a comparison tests the systems but does not rank them.
        signature: Scores are compared only if it is the same. By default, it is a digest of the code and
            of the object's public attributes. Give one of your own to keep scores comparable after an edit.
    """

    name: str = ""
    lower_is_better: bool | None = None
    signature: str = ""

    @abstractmethod
    def statistics(self, sample: Sample) -> float | Sequence[float] | None:
        """A number, or equally many for each text. None leaves the text out."""

    def score(self, totals: list[float], texts: int) -> float | None:
        """The score, from the sum of each statistic over so many texts. By default, the first one's mean."""
        return totals[0] / texts


GivenMetric = str | Callable[[Sample], Any] | Metric | type[Metric]
"""One of our names, an import path, or the function, class or object itself."""


class UserMetric:
    """What a plug-in names, checked."""

    def __init__(self, plugin: Plugin) -> None:
        code = plugin.load()
        self._plugin = plugin
        if isinstance(code, type) and issubclass(code, Metric):
            code = _instance(code)
        if isinstance(code, type) or not (isinstance(code, Metric) or callable(code)):
            raise InputError(
                f"{plugin} is no metric. Name a function that takes a longloom.Sample and returns a number, "
                "or a subclass of longloom.Metric."
            )
        self.code = code
        self._statistics = code.statistics if isinstance(code, Metric) else code
        self.name = getattr(code, "name", "") or plugin.name
        if isinstance(code, partial) and plugin.module == "functools":
            self.name = Plugin.of(code.func).name
        self._check(plugin)

    def _check(self, plugin: Plugin) -> None:
        remedy = "Rename it, or give it another `name` attribute."
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w-]{0,99}", self.name):
            raise InputError(f"{plugin} is named {self.name!r}. Use only letters, digits, _ and -.")
        if is_reserved(self.name.lower()) or _LOGGED_BY_RUNS.fullmatch(self.name):
            raise InputError(
                f"{plugin} is named '{self.name}', as one of Longloom's own figures is. {remedy}"
            )
        if getattr(self.code, "lower_is_better", None) not in (True, False, None):
            raise InputError(f"{plugin}: lower_is_better must be True, False or None.")
        try:
            inspect.signature(self._statistics).bind(Sample("", ""))
        except (TypeError, ValueError) as error:
            raise InputError(f"{plugin} must take one argument, a longloom.Sample ({error}).") from None

    @property
    def digest(self) -> str:
        """A class stands for the instance that we make of it, whose attributes may fill up as it works."""
        return getattr(self.code, "signature", "") or code_digest(self._plugin.load())

    def measure(self, samples: Sequence[Sample]) -> MetricRows:
        identity = self.digest
        direction = DIRECTIONS[getattr(self.code, "lower_is_better", None)]
        found = [self._of_text(sample, number) for number, sample in enumerate(samples, 1)]
        if isinstance(self.code, Metric):
            rows = self._rows_of_formula(found)
        else:
            rows = [[own[0], 1] if own else [0.0, 0] for own in found]
        return MetricRows(rows, f"{USER_SETTING}:{identity}|better:{direction}")

    def _of_text(self, sample: Sample, number: int) -> list[float] | None:
        subject = f"text {number} ({sample.text[:60]!r})"
        found = self._call(subject, self._statistics, replace(sample, references=list(sample.references)))
        if found is None:
            return None
        is_several = isinstance(found, list | tuple) or getattr(found, "ndim", 0) == 1
        values = found if isinstance(self.code, Metric) and is_several and len(found) else [found]
        return [self._number(value, subject, self._statistics) for value in values]

    def _rows_of_formula(self, found: Sequence[list[float] | None]) -> Rows:
        measured = [own for own in found if own]
        widths = sorted({len(own) for own in measured}) or [0]
        if len(widths) > 1:
            raise InputError(
                f"The metric '{self.name}' gave {widths[0]} statistics for one text and {widths[-1]} for "
                f"another{_place(self._statistics)}. Return equally many for each."
            )
        weighted = iter(self._pseudo_values(measured))
        return [[*next(weighted), *own] if own else [0.0] * (2 + widths[0]) for own in found]

    def _pseudo_values(self, measured: Rows) -> Rows:
        """A value and a weight for each text (Tukey, 1958), moved so that their mean is the score."""
        totals, texts = add_rows(measured), len(measured)
        subject = f"the totals {totals} of {texts} text(s)"
        score = self._call(subject, self.code.score, list(totals), texts) if measured else None
        if score is None:
            return [[0.0, 0]] * texts
        score = self._number(score, subject, self.code.score)
        without = [self._score_without(own, totals, texts) for own in measured]
        if not all(map(math.isfinite, without)):
            # The score rests on one text, so that alone has any weight, and there will be no interval.
            return [[score, 1]] + [[0.0, 0]] * (texts - 1)
        mean = fmean(without)
        return [[score + (texts - 1) * (mean - value), 1] for value in without]

    def _score_without(self, own: list[float], totals: list[float], texts: int) -> float:
        """NaN where the formula has no value without this text."""
        others = [total - part for total, part in zip(totals, own, strict=True)]
        try:
            return float(self.code.score(others, texts - 1)) if texts > 1 else math.nan
        except Exception:
            return math.nan

    def _call(self, subject: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            failure = describe_failure(error)
            raise InputError(f"The metric '{self.name}' failed on {subject}. {failure}") from error

    def _number(self, value: Any, subject: str, function: object) -> float:
        try:
            number = math.nan if isinstance(value, str | bytes) else float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            number = math.nan
        if not math.isfinite(number):
            raise InputError(
                f"The metric '{self.name}' gave {value!r:.60} for {subject}{_place(function)}. "
                "Return a finite number, or None where there is nothing to measure."
            )
        return number


@cache
def _instance(kind: type[Metric]) -> Metric:
    """Made once in a process, since it may load a model."""
    try:
        return kind()
    except Exception as error:
        raise InputError(
            f"The metric {kind.__name__} cannot be made without arguments. {describe_failure(error)}. "
            "Mend the class, or name an instance of it."
        ) from error


def _place(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
