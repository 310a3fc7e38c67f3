"""What must hold of a run's record, however it was interrupted."""

from collections import Counter

import torch
from safetensors.torch import load

from longloom.launch.tracking.store import open_store
from longloom.trainer.run_folder import RunFolder
from tests.processes import LONGLOOM


def training(corpus, *keys):
    recipe = "tiny/big-bird" if corpus.kind == "parallel" else "tiny/hint"
    return [*LONGLOOM, "train", recipe, f"data={corpus.path}", "device=cpu", *keys, "--json"]


def history(run):
    """The workers' lines, without the one figure that depends on the clock."""
    lines = RunFolder(run).metrics.read()
    return [line | {"tokens_per_second": 0} for line in lines if "loss" in line or "val_loss" in line]


def assert_same_run(out, unbroken):
    assert history(out) == history(unbroken) != []
    run, other = RunFolder(out), RunFolder(unbroken)
    last = other.checkpoints.latest()
    assert run.checkpoints.latest() == last
    for ours, theirs in (
        (run.checkpoints.folder(last.step), other.checkpoints.folder(last.step)),
        (run.model, other.model),
    ):
        names = [file.name for file in theirs.glob("*.safetensors")]
        assert "model.safetensors" in names
        for name in names:
            torch.testing.assert_close(
                *(load((f / name).read_bytes()) for f in (ours, theirs)), atol=0, rtol=0
            )


def assert_mirrored(out, store, run_id):
    """MLflow has every point of the folder once, with its value, and no other."""
    client, _ = open_store(store, "longloom")
    found = client.get_run(run_id)
    points = [point for key in found.data.metrics for point in client.get_metric_history(run_id, key)]
    lines = RunFolder(out).metrics.read()
    expected = [(key, line["step"]) for line in lines for key in line if key != "step"]
    assert (
        Counter((p.key, p.step) for p in points if "/" not in p.key)
        == Counter(set(expected))
        == Counter(expected)
    )
    losses = {line["step"]: line["loss"] for line in lines if "loss" in line}
    assert {point.step: point.value for point in points if point.key == "loss"} == losses
    assert found.info.status == "FINISHED"
