"""What an evaluation is asked to do."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol, Self, cast

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import agree, language_name
from longloom.errors import InputError, RunError
from longloom.eval.findings import Findings, digest
from longloom.plugins import Plugin
from longloom.storage.locations import Location
from longloom.trainer.recipe import Recipe, with_options
from longloom.trainer.record.card import Card
from longloom.trainer.record.overlap import PREPARE_TOGETHER, Overlap, check_split
from longloom.trainer.tasks.task import check_corpus_kind

log = logging.getLogger(__name__)


class Evaluator(Protocol):
    """Takes measurements of records, in any process and any order, and then sums them all up."""

    def measure(self, indices: Sequence[int]) -> Sequence[Any]: ...

    def summarise(self, found: Sequence[Any]) -> Findings: ...


@dataclass(frozen=True, kw_only=True)
class Request(ABC):
    """Each kind of model has a subclass, which adds the settings of its own."""

    model: Location
    step: int
    corpus: Corpus
    split: str
    limit: int | None
    metrics: list[str]
    task: str
    keys: dict[str, Any] = field(default_factory=dict)
    """Those of a user's task."""
    batch: int = 32
    device: str = "auto"
    precision: str = "auto"
    leave_out: Literal["never", "always", "if-too-many"] = "never"
    """When the records that the model was trained on are left out. With "never", too many are refused."""

    own_keys: ClassVar[tuple[str, ...]]
    """The fields that the subclass adds. A recipe and a model's card have them under the same names."""

    @abstractmethod
    def changed(self, options: Mapping[str, Any]) -> Self:
        """With a command's options applied, and the metrics checked and in their standard spelling."""

    @abstractmethod
    def evaluator(self) -> Evaluator: ...

    @abstractmethod
    def check_model(self) -> None:
        """Raise what loading would raise, and object to a corpus that does not suit the model."""

    @property
    def plugins(self) -> list[Plugin]:
        """What the user has allowed the model to import."""
        return [self.task] if isinstance(self.task, Plugin) else []

    @property
    def setting_keys(self) -> tuple[str, ...]:
        """Those of `own_keys` that every evaluation's settings hold as they are."""
        return self.own_keys

    @property
    def writes(self) -> bool:
        """Whether the model will produce texts."""
        return True

    def check_tuning(self, recipe: Recipe) -> None:  # noqa: B027  (Most models have nothing to tune.)
        """Raise, before training, what `tune` would raise after it."""

    def tune(self, recipe: Recipe, evaluate: Callable[["Request"], Findings]) -> dict[str, float | None]:
        """Settle what an exported model must learn from validation data, and return its figures then."""
        return {}

    @cached_property
    def overlap(self) -> Overlap:
        return Overlap.find(self.model, self.corpus, self.split, self.limit)

    @cached_property
    def indices(self) -> Sequence[int]:
        """Of the records to evaluate. Each keeps its index in the split, and so its random draws."""
        overlap, every = self.overlap, range(self.overlap.records)
        is_whole = self.leave_out == "never" or (self.leave_out == "if-too-many" and not overlap.is_too_large)
        if is_whole and overlap.is_too_large:
            raise InputError(
                f"{overlap} Figures on them would flatter it. `longloom evaluate --leave-out-trained` scores "
                f"only the others, and marks the figures. {PREPARE_TOGETHER}"
            )
        if is_whole or not overlap.trained_on:
            return every
        if overlap.is_total:
            raise InputError(f"{overlap} So none is left to score. {PREPARE_TOGETHER}")
        return sorted(set(every) - set(overlap.trained_on))

    @property
    def size(self) -> int:
        return len(self.indices)

    @property
    def left_out(self) -> int:
        return self.overlap.records - self.size

    def marked(self, findings: Findings) -> Findings:
        """With the records that the model was trained on counted, for the process that faces the user."""
        findings.counts |= self.overlap.counts()
        if self.left_out:
            findings.counts |= {"trained_on": 0, "left_out_as_trained_on": self.left_out}
            for name in findings.signatures:
                findings.signatures[name] += f"|left_out:{self.left_out}"
        return findings.with_warnings()

    def check(self) -> None:
        """Find bad input before any cluster starts."""
        check_corpus_kind(self.task, self.corpus)
        check_split(self.corpus, self.split)
        for shard in HeldOut(self.corpus, self.split, self.limit).shards_reached():
            self.corpus.open(shard)
        self.check_model()
        self.check_hardware()
        if self.left_out:
            log.info("%s They are left out.", self.overlap)

    def check_hardware(self) -> None:
        with_options(Recipe(), device=self.device, precision=self.precision)

    def check_step(self) -> None:
        """For an evaluator that has just loaded the model."""
        if Card.read(self.model).step != self.step:
            raise RunError(
                f"{self.model} is no longer the model of step {self.step}: its run is still training. "
                "Evaluate a copy, or wait for the run to end."
            )

    def shares(self, actors: int = 1) -> list[Sequence[int]]:
        """The records' indices, a batch at a time, in batches small enough for every actor to get one."""
        batch = max(1, min(self.batch, self.size // actors))
        return [self.indices[start : start + batch] for start in range(0, self.size, batch)]

    def settings(self) -> dict[str, Any]:
        """All that the figures depend on, apart from the model."""
        own = {key: getattr(self, key) for key in self.setting_keys}
        return {
            "corpus": self.corpus.fingerprint,
            "split": self.split,
            "records": self.size,
            **({"left_out": digest(self.overlap.trained_on)} if self.left_out else {}),
            "metrics": self.metrics,
            **{
                key: cast(Any, value).settings() if is_dataclass(value) else value
                for key, value in own.items()
            },
        }


def warn_of_other_style(corpus: Corpus, *trained_on: Conventions) -> None:
    """The figures are true of that text, but a model reads its own language and style better."""
    language = corpus.conventions.language
    for other in {
        conventions.language for conventions in trained_on if not agree(conventions.language, language)
    }:
        log.warning(
            "The model was trained on %s, and %s is in %s.",
            language_name(other),
            corpus.path,
            language_name(language),
        )
    if any(corpus.conventions.describe() != conventions.describe() for conventions in trained_on):
        log.warning("%s is not in the style of the model's own corpus (case, spacing or names).", corpus.path)


def refuse_options(options: Mapping[str, Any], known: Sequence[str], card: type[Card]) -> dict[str, Any]:
    """The options that are given. One that would have no effect on this kind of model is an error."""
    given = {name: value for name, value in options.items() if value is not None}
    others = [name for name in given if name not in known]
    if others:
        raise InputError(
            f"--{others[0].replace('_', '-')} does not apply to a model for {card.purpose}. Drop it."
        )
    return given


def evaluate_here(request: Request, report: Callable[[float], None] = lambda done: None) -> Findings:
    """The whole evaluation in this process."""
    evaluator, found = request.evaluator(), list[Any]()
    for share in request.shares():
        found += evaluator.measure(share)
        report(len(found))
    return request.marked(evaluator.summarise(found))
