"""Evaluation actors on a cluster that has no place for them yet."""

import time
from types import SimpleNamespace

import pytest

from longloom.errors import RunError
from longloom.launch.ray import actors, training
from longloom.launch.ray.cluster import Cluster
from longloom.launch.ray.worker_group import Placement
from longloom.trainer.record.checkpoint import Progress
from tests.samples import begun, tiny_recipe


def test_an_actors_gpu_is_asked_for_during_training_and_awaited_for_wait_for_nodes(
    shared_ray, corpus, tmp_path, monkeypatch
):
    import ray

    if ray.cluster_resources().get("GPU"):
        pytest.skip("needs a cluster without a GPU")
    plan, demands = begun(tiny_recipe(corpus, tmp_path, evaluation__gpus=1, wait_for_nodes=2)), []

    def train(*arguments):
        """Up to its first checkpoint, which is when an autoscaler would have dropped a node not asked for."""
        for _ in range(100):
            demands[:] = [a for a in ray._private.state.actors().values() if a["State"] == "PENDING_CREATION"]
            if demands:
                break
            time.sleep(0.2)
        plan.run.checkpoints.commit(Progress(20, 20), lambda folder: None)

    monkeypatch.setattr(actors, "START_SECONDS", 1)
    monkeypatch.setattr(training, "_train", train)
    with pytest.raises(RunError, match="No GPU came free for an actor within 2 s"):
        training._train_and_evaluate(plan, Cluster(private=False), Placement(1, 1, "cpu"), SimpleNamespace())
    assert [actor["ActorClassName"] for actor in demands] == ["_Actor"]
