"""`longloom.train`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from longloom.launch.api.result import Result
from longloom.launch.process_state import restoring_environment
from longloom.launch.resources import NO_CLUSTER
from longloom.plugins import Allowed, Plugin
from longloom.progress import showing, waiting
from longloom.storage.locations import absolute, path_text, with_credentials

if TYPE_CHECKING:
    from longloom.trainer.recipe import Recipe

_JSON_KEYS = ("step", "best_step", "metrics", "missing", "model", "mlflow_run")


@dataclass(repr=False)
class TrainResult(Result, os.PathLike[str]):
    """A finished run. It stands for its folder wherever a model is named, as in `longloom.load(result)`.

    Attributes:
        step: The last step.
        best_step: The step with the lowest validation loss, whose model was exported.
        metrics: The last step's training figures, and the exported model's on held-out data.
        missing: For each metric that is None, why it could not be measured.
        model: The folder of the exported model.
        mlflow_run: The run's id in MLflow, or None if it is not tracked.
        out: The run folder.
        plugins: The import paths that the recipe named. Whatever is given this result may import them.
    """

    step: int
    best_step: int
    metrics: dict[str, float | None]
    missing: dict[str, str]
    model: str
    mlflow_run: str | None
    out: str
    plugins: Sequence[Plugin] = ()

    def __fspath__(self) -> str:
        return self.out

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _JSON_KEYS}

    def table(self) -> list[Sequence[object]]:
        return [("metric", "value"), *self.metrics.items()]

    def remarks(self) -> list[str]:
        missing = [f"{name} is n/a. {reason}" for name, reason in self.missing.items()]
        return [*missing, f"The model of step {self.best_step} of {self.step} is in {self.model}."]


def train(recipe: str | os.PathLike[str], *, progress: bool = True, **keys: Any) -> TrainResult:
    """Train a model, as `longloom train` does. Called again with the same `out`, it resumes.

    The job runs on Ray unless `cluster="none"` is given. With that it runs in this process, starts sooner,
    and stops at breakpoints. In a script that the `deepspeed` launcher or `torchrun` has started, their
    processes are the workers: each must make the same call, and each gets the result.

    Args:
        recipe: A YAML file, or a bundled recipe such as "hint/roc".
        progress: Whether to show progress bars and print notices.
        **keys: Recipe keys, which override the recipe's. `data` is a corpus or its folder, and `out` the
            run's folder. `init` may be an earlier result. A section is a dict, as in
            `hint={"order_weight": 0}`, and changes only the keys in it. `task` and `objectives` take your
            own classes, or their import paths.

    Returns:
        The run's figures, and the place of its model.

    Raises:
        InputError: The recipe, the corpus or the run folder is wrong. The message gives the remedy.
        RunError: The training failed or was stopped by SIGTERM. The same call goes on from the last
            checkpoint.
    """
    with showing(progress), restoring_environment():
        with waiting("Loading the libraries"):
            from longloom.data_shards.corpus import Corpus
            from longloom.trainer.recipe_files import load_recipe

        if isinstance(keys.get("data"), Corpus):  # As a path, it would lose a web server's login.
            keys["data"] = with_credentials(keys["data"].path)
        return train_recipe(load_recipe(path_text(recipe, "recipe"), keys=keys))


@restoring_environment()
def train_recipe(recipe: "Recipe") -> TrainResult:
    """Under the launcher that has started this process, if one has, and else where `cluster` says."""
    with waiting("Loading the libraries"):
        from longloom.launch.distributed import in_process, launched
        from longloom.launch.ray import training

    if launched.is_launched():
        summary = launched.train(recipe)
    elif recipe.cluster == NO_CLUSTER:
        summary = in_process.train(recipe)
    else:
        summary = training.train(recipe)
    return TrainResult(**summary, out=str(absolute(recipe.out)), plugins=recipe.plugins)


def plugins_for(model: object, named: Allowed) -> list[object]:
    """The code that a model may import: what is named for it now, and what was named when `train` made it."""
    is_single = isinstance(named, str) or not isinstance(named, Iterable)
    plugins: list[object] = [named] if is_single else list(named)
    return [*plugins, *model.plugins] if isinstance(model, TrainResult) else plugins
