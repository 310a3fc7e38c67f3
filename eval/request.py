"""What an evaluation is asked to do, and what it finds."""

import hashlib
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, Protocol, Self, cast

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.errors import InputError, RunError
from longloom.data_shards.locations import Location
from longloom.data_shards.stored import write_text
from longloom.data_shards.stream import HeldOut
from longloom.eval.jackknife import interval_between_texts
from longloom.eval.metrics.families import Rows
from longloom.eval.rescoring import recover_statistics
from longloom.eval.scoring import Scores
from longloom.trainer.lease import check_leases
from longloom.trainer.models.card import Card
from longloom.trainer.recipe import ASPECTS, Recipe, check_bounds
from longloom.trainer.run_folder import EVALUATION_FORMAT, RunFolder
from longloom.trainer.tasks.task import task_class

log = logging.getLogger(__name__)

_WARNINGS = {
    "misspelt_references": "The vocabulary cannot spell %d reference(s) exactly, which flatters bpb.",
    **{f"cut_for_{name}": f"The {name} judge read only the start of %d text(s)." for name in ASPECTS},
}


class Evaluator(Protocol):
    """Takes measurements of records, in any process and any order, and then sums them all up."""

    def measure(self, indices: Sequence[int]) -> Sequence[Any]: ...

    def summarise(self, found: Sequence[Any]) -> "Findings": ...


@dataclass(frozen=True, kw_only=True)
class Request(ABC):
    """Each kind of model has a subclass, which adds the settings of its own."""

    model: Location
    step: int
    corpus: Corpus
    split: str
    limit: int | None
    metrics: list[str]
    batch: int = 32
    device: str = "auto"
    precision: str = "auto"

    own_keys: ClassVar[tuple[str, ...]]
    """The fields that the subclass adds. A recipe and a model's card have them under the same names."""

    @abstractmethod
    def changed(self, options: Mapping[str, Any]) -> Self:
        """With a command's options applied, and the metrics checked and in their standard spelling."""

    @abstractmethod
    def evaluator(self) -> Evaluator: ...

    @abstractmethod
    def check_model(self) -> None:
        """Raise what loading would raise, and warn of a corpus that does not suit the model."""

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

    def tune(self, recipe: Recipe, evaluate: Callable[["Request"], "Findings"]) -> dict[str, float]:
        """Settle what an exported model must learn from validation data, and return its figures then."""
        return {}

    @property
    def size(self) -> int:
        available = sum(shard.count for shard in self.corpus.shards(self.split))
        return min(available, self.limit or available)

    def check(self) -> None:
        """Find bad input before any cluster starts."""
        task_class(Card.read(self.model).task, self.corpus)
        check_split(self.corpus, self.split)
        for shard in HeldOut(self.corpus, self.split, self.limit).shards_reached():
            self.corpus.open(shard)
        self.check_model()
        self.check_hardware()

    def check_hardware(self) -> None:
        check_bounds(Recipe(device=self.device, precision=self.precision))

    def check_step(self) -> None:
        """For an evaluator that has just loaded the model."""
        if Card.read(self.model).step != self.step:
            raise RunError(
                f"{self.model} is no longer the model of step {self.step}: its run is still training. "
                "Evaluate a copy, or wait for the run to end."
            )

    def shares(self, actors: int = 1) -> list[range]:
        """The records' indices, a batch at a time, in batches small enough for every actor to get one."""
        batch = max(1, min(self.batch, self.size // actors))
        return [range(start, min(start + batch, self.size)) for start in range(0, self.size, batch)]

    def settings(self) -> dict[str, Any]:
        """All that the figures depend on, apart from the model."""
        own = {key: getattr(self, key) for key in self.setting_keys}
        return {
            "corpus": self.corpus.fingerprint,
            "split": self.split,
            "records": self.size,
            "metrics": self.metrics,
            **{key: asdict(cast(Any, value)) if is_dataclass(value) else value for key, value in own.items()},
        }


def check_split(corpus: Corpus, split: str) -> None:
    if not any(shard.count for shard in corpus.shards(split)):
        raise InputError(f"The {split} split of {corpus.path} is empty. Choose another --split.")


def refuse_options(options: Mapping[str, Any], known: Sequence[str], card: type[Card]) -> dict[str, Any]:
    """The options that are given. One that would have no effect on this kind of model is an error."""
    given = {name: value for name, value in options.items() if value is not None}
    if others := [name for name in given if name not in known]:
        raise InputError(
            f"--{others[0].replace('_', '-')} does not apply to a model for {card.purpose}. Drop it."
        )
    return given


def evaluate_here(request: Request, report: Callable[[float], None] = lambda done: None) -> "Findings":
    """The whole evaluation in this process."""
    evaluator, found = request.evaluator(), list[Any]()
    for share in request.shares():
        found += evaluator.measure(share)
        report(len(found))
    return evaluator.summarise(found).with_warnings()


def digest(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]


def digest_of_texts(records: Iterable[object]) -> str:
    """Names a test set by its texts and their order, whichever corpus holds them."""
    return hashlib.sha256(json.dumps(list(records)).encode()).hexdigest()[:16]


@dataclass
class Findings:
    step: int
    settings: dict[str, Any]
    metrics: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)
    statistics: dict[str, Rows] = field(default_factory=dict)
    """Each metric's row for each text, from which intervals and paired tests are made."""
    test_set: str = ""
    """A digest of the evaluated records' text. Empty if the evaluation was stored without one."""

    @classmethod
    def read(cls, run: RunFolder, name: str) -> "Findings":
        """A stored evaluation, with its samples. One without statistics gets those that its samples give."""
        path, samples = run.evaluations / f"{name}.json", run.samples / f"{name}.jsonl"
        stored = EVALUATION_FORMAT.read(path)
        try:
            findings = cls(**{key.name: stored[key.name] for key in fields(cls) if key.name in stored})
        except TypeError as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
        try:
            if samples.exists():  # As bytes, whose lines do not end at a U+2028 in a text.
                findings.samples = [json.loads(line) for line in samples.read_bytes().splitlines()]
            if findings.samples and "statistics" not in stored:
                findings._recover_statistics()
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{samples} is damaged ({error}). Restore it from a copy.") from None
        return findings

    def _recover_statistics(self) -> None:
        self.statistics = recover_statistics(self.samples, self.metrics, self.signatures)
        for name, rows in self.statistics.items():
            if name not in self.intervals and (
                bounds := interval_between_texts(name, [self.metrics[name]], [rows])
            ):
                self.intervals[name] = bounds

    def add(self, scores: Scores) -> None:
        self.metrics |= scores.metrics
        self.signatures |= scores.signatures
        self.intervals |= scores.intervals
        self.counts |= scores.counts
        self.statistics |= scores.statistics

    def figures(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("samples", "statistics")}

    def with_warnings(self) -> "Findings":
        """For the process that faces the user. Nobody sees what an actor logs."""
        for count, warning in _WARNINGS.items():
            if self.counts.get(count):
                log.warning(warning, self.counts[count])
        return self

    def write_samples(self, path: Location) -> None:
        """As JSON Lines that `score` reads."""
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in self.samples))

    def store(self, run: RunFolder, label: str = "") -> str:
        """Add them to a run's record, and return their name there. A label sets them apart from its own."""
        check_leases(run.path)
        name = f"step-{self.step:08d}" + (f"-{label}-{digest(self.settings)}" if label else "")
        if self.samples:
            self.write_samples(run.samples / f"{name}.jsonl")
        run.evaluations.mkdir(parents=True, exist_ok=True)
        content = {"label": label, **self.figures(), "statistics": self.statistics}
        EVALUATION_FORMAT.write(run.evaluations / f"{name}.json", content)
        return name
