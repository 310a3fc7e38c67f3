"""Training in real Ray workers, many recipes to a group."""

import shutil

from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from longloom.trainer.run_folder import RunFolder
from tests.samples import begun


def train_all(recipes, workers, root):
    planned = [begun(recipe).recipe for recipe in recipes]
    run_workers(lambda: [run_worker(r, 1) for r in planned], Placement(workers, 1, "cpu"), root / "error.log")


def killed_after(source, target, step):
    """A copy of a run, as if it had died before its next checkpoint."""
    checkpoints = RunFolder(shutil.copytree(source, target)).checkpoints
    for later in checkpoints.steps():
        if later > step:
            shutil.rmtree(checkpoints.folder(later))
    return target


def whole_weights(engine):
    state = engine.model_state()
    return {name: (engine.gather(own) if own.is_meta else own).clone() for name, own in state.items()}
