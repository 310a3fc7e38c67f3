"""`demo --judges`, with random backbones."""

import pytest

from tests.samples import losses, make_corpus, stories


@pytest.mark.slow
def test_the_demo_trains_its_judges_and_shows_their_scores(shared_ray, cli, tmp_path):
    keys = "backbone=random", "steps=2", "precision=fp32", "sampling.max_tokens=16", "tracking.enabled=false"
    command = "demo", *keys, "--judges", "--out", tmp_path
    assert "order" not in cli("demo", *keys, "--out", tmp_path, "--json").json["metrics"]
    found = cli(*command, "--json").json
    for aspect in ("relatedness", "order", "coherence"):
        judge = found["judges"][aspect]
        assert 0 < found["metrics"][aspect] < 1
        assert judge["accuracy"] == losses(judge["model"], "val_accuracy")[2] and judge["held_out"] == 40
    shown = cli(*command)
    assert shown.code == 0 and "held-out accuracy" in shown.out and "Chance is 0.5" in shown.out


@pytest.mark.slow
def test_a_judge_without_validation_pairs_exports_its_last_step(cli, shared_ray, tmp_path):
    corpus = make_corpus(tmp_path / "corpus", stories(8, sizes=(3,)), stories(3, 1, sizes=(1,)))
    keys = ["aspect=order", "steps=2", "checkpoint_every=1", "tracking.enabled=false"]
    outcome = cli("train", "tiny/judge", f"data={corpus.path}", f"out={tmp_path / 'run'}", *keys, "--json")
    assert outcome.json["best_step"] == 2 and "No validation record" in outcome.err
