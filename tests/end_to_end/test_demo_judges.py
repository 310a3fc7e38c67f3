"""`demo --judges`, with random backbones."""

import pytest

from tests.samples import losses


@pytest.mark.slow
def test_the_demo_trains_both_judges_and_shows_their_scores(shared_ray, cli, tmp_path):
    keys = "backbone=random", "steps=2", "precision=fp32", "sampling.max_tokens=16", "tracking.enabled=false"
    command = "demo", *keys, "--judges", "--out", tmp_path
    found = cli(*command, "--json").json
    for aspect in ("relatedness", "order"):
        judge = found["judges"][aspect]
        assert 0 < found["metrics"][aspect] < 1
        assert judge["accuracy"] == losses(judge["model"], "val_accuracy")[2] and judge["held_out"] == 40
    shown = cli(*command)
    assert shown.code == 0 and "held-out accuracy" in shown.out and "Chance is 0.5" in shown.out
