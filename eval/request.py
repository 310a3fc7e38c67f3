"""What an evaluation is asked to do, and what it finds."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.errors import InputError
from longloom.data_shards.stored import write_text
from longloom.data_shards.stream import HeldOut
from longloom.data_shards.teacher import fetch_teacher
from longloom.eval.scoring import MODEL_METRICS, check_metrics, needs_teacher
from longloom.trainer.models.hint_files import check_hint
from longloom.trainer.recipe import Recipe, Sampling, check_bounds
from longloom.trainer.run_folder import EVALUATION_FORMAT, RunFolder


def checked_metrics(names: Sequence[str], teacher: str) -> list[str]:
    """The names in their standard spelling. The teacher is fetched now if one of them needs it."""
    metrics = check_metrics(names, also=MODEL_METRICS)
    if not metrics:
        raise InputError("No metric is named. Give some, such as ppl,b-1.")
    if any(needs_teacher(name) or name == "similarity-r" for name in metrics):
        fetch_teacher(teacher)
    return metrics


@dataclass(frozen=True)
class Request:
    model: Path
    step: int
    corpus: Corpus
    split: str
    limit: int | None
    metrics: list[str]
    sampling: Sampling
    teacher: str
    batch: int = 32
    device: str = "auto"
    precision: str = "auto"

    @property
    def size(self) -> int:
        available = sum(shard.count for shard in self.corpus.shards(self.split))
        return min(available, self.limit or available)

    @property
    def text_metrics(self) -> list[str]:
        """Those for which the model has to write."""
        return [name for name in self.metrics if name not in MODEL_METRICS]

    def check(self) -> None:
        """Find bad input before any cluster starts."""
        if not self.size:
            raise InputError(
                f"The {self.split} split of {self.corpus.path} is empty. Choose another --split."
            )
        for shard in HeldOut(self.corpus, self.split, self.limit).shards_reached():
            self.corpus.open(shard)
        check_hint(self.model)
        check_bounds(Recipe(device=self.device, precision=self.precision))

    def shares(self, actors: int = 1) -> list[range]:
        """The records' indices, a batch at a time, in batches small enough for every actor to get one."""
        batch = max(1, min(self.batch, self.size // actors))
        return [range(start, min(start + batch, self.size)) for start in range(0, self.size, batch)]

    def settings(self) -> dict[str, Any]:
        """All that the figures depend on, apart from the model."""
        return {
            "corpus": self.corpus.fingerprint,
            "split": self.split,
            "records": self.size,
            "metrics": self.metrics,
            "sampling": asdict(self.sampling),
            "teacher": self.teacher,
        }


def digest(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]


@dataclass
class Findings:
    step: int
    settings: dict[str, Any]
    metrics: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    stories: list[dict[str, Any]] = field(default_factory=list)

    def figures(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "stories"}

    def write_stories(self, path: Path) -> None:
        """As JSON Lines that `score` reads."""
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, "".join(json.dumps(story, ensure_ascii=False) + "\n" for story in self.stories))

    def store(self, run: RunFolder, label: str = "") -> None:
        """Add them to a run's record. A label sets them apart from the run's own evaluations."""
        name = f"step-{self.step:08d}" + (f"-{label}-{digest(self.settings)}" if label else "")
        if self.stories:
            self.write_stories(run.samples / f"{name}.jsonl")
        run.evaluations.mkdir(exist_ok=True)
        EVALUATION_FORMAT.write(run.evaluations / f"{name}.json", {"label": label, **self.figures()})
