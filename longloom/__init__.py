"""Longloom: train and judge long-text generation models.

The names below are the public API. Each is imported on first use, so `import longloom` is instant.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from longloom.errors import InputError, RunError
from longloom.version import VERSION

if TYPE_CHECKING:
    from longloom.data_shards.corpus import Corpus
    from longloom.eval.metrics.custom import Metric, Sample
    from longloom.keys import key
    from longloom.launch.api.compare import compare
    from longloom.launch.api.contrast import contrast
    from longloom.launch.api.evaluate import evaluate
    from longloom.launch.api.load import load
    from longloom.launch.api.prepare import prepare
    from longloom.launch.api.score import score
    from longloom.launch.api.train import train
    from longloom.trainer.decoding.rules.draft import Draft
    from longloom.trainer.tasks.hint.text_task import TextTask
    from longloom.trainer.tasks.objective import Objective, Predictions, TaskModel
    from longloom.trainer.tasks.task import Task

# With its telemetry on, the hub's client calls its server even to load a model that is cached.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = VERSION

_HOMES = {
    "prepare": "launch.api.prepare",
    "train": "launch.api.train",
    "evaluate": "launch.api.evaluate",
    "score": "launch.api.score",
    "contrast": "launch.api.contrast",
    "compare": "launch.api.compare",
    "load": "launch.api.load",
    "Corpus": "data_shards.corpus",
    "Task": "trainer.tasks.task",
    "TextTask": "trainer.tasks.hint.text_task",
    "TaskModel": "trainer.tasks.objective",
    "Objective": "trainer.tasks.objective",
    "Predictions": "trainer.tasks.objective",
    "Draft": "trainer.decoding.rules.draft",
    "key": "keys",
    "Metric": "eval.metrics.custom",
    "Sample": "eval.metrics.custom",
}
__all__ = [
    "Corpus",
    "Draft",
    "InputError",
    "Metric",
    "Objective",
    "Predictions",
    "RunError",
    "Sample",
    "Task",
    "TaskModel",
    "TextTask",
    "__version__",
    "compare",
    "contrast",
    "evaluate",
    "key",
    "load",
    "prepare",
    "score",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'longloom' has no attribute {name!r}")
    return getattr(import_module(f"longloom.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
