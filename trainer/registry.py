"""Longloom's own tasks and objectives by name. They are imported as a user's are, when asked for."""

from pkgutil import resolve_name
from typing import Any

_PACKAGE = "longloom.trainer.tasks"

FINE_TUNE = "fine-tune-translator"
TASKS = {
    "hint": "hint.task:HintTask",
    "multi-task": "baselines.multi_task:MultiTask",
    "denoising": "baselines.denoising:DenoisingTask",
    "plan-and-write": "baselines.plan_and_write:PlanAndWriteTask",
    "judge": "judge.task:JudgeTask",
    "grammar": "judge.grammar:GrammarTask",
    "big-bird": "translation.task:BigBirdTask",
    "left-to-right": "translation.task:TranslationTask",
    FINE_TUNE: "pretrained_translation.task:FineTuneTask",
}
_BASES = TASKS | {"text": "hint.text_task:TextTask", "task": "task:Task"}
"""What a user's task may build on. Its model's card names the base, so it is read without the user's code."""
OBJECTIVES = {"repetition": f"{_PACKAGE}.hint.repetition:Repetition"}


def built_in_task(name: str) -> Any:
    """Raises `KeyError` for any other name."""
    return resolve_name(f"{_PACKAGE}.{_BASES[name]}")


def base_of(task: type) -> str:
    """The name of the nearest of Longloom's classes that a task is, or derives from."""
    names = {f"{_PACKAGE}.{path}": name for name, path in _BASES.items()}
    paths = (f"{ancestor.__module__}:{ancestor.__name__}" for ancestor in task.__mro__)
    return next(names[path] for path in paths if path in names)
