"""Seeded losses, samples and scores of every task. A change that is no change of method must not move them.

They are in fp32 with dropout off. After a deliberate change, write them again with:

LONGLOOM_RECORD=1 pytest tests/released/test_results.py
"""

import json
import os
from pathlib import Path

import pytest

from longloom.data_shards.corpus import write_corpus
from longloom.data_shards.teacher import DEFAULT_TEACHER
from tests.backbones import make_backbone
from tests.samples import make_corpus, make_parallel, stories, toy_documents

RECORDED = Path(__file__).with_name("results.json")

COMMON = (
    "steps=12 checkpoint_every=6 dropout=0 device=cpu threads=1 evaluation.actors=0 tracking.enabled=false"
)
STORIES = "tiny/hint lr=1e-2 sampling.max_tokens=24 max_tokens=64"
BASELINE = f"{STORIES} hint.order_weight=0 hint.similarity_weight=0"
TRANSLATION = "tiny/big-bird translation.vocabulary=300 tuning.end_penalties=0,2 decoding.max_iterations=4"
TEXT_METRICS = "b-1,lr-2,d-2"
# Case: (corpus, recipe and keys, metrics).
CASES = {
    "hint": ("stories", STORIES, f"ppl,bpb,similarity-r,order-auc,sr-1,{TEXT_METRICS}"),
    "hint-on-gpt-2": ("stories", f"{STORIES} backbone=gpt2 hint.similarity_weight=0", f"ppl,{TEXT_METRICS}"),
    "multi-task": ("stories", f"{BASELINE} task=multi-task optimizer=muon", f"ppl,{TEXT_METRICS}"),
    "denoising": ("stories", f"{BASELINE} task=denoising optimizer=sm3", "ppl"),
    "plan-and-write": ("stories", f"{BASELINE} task=plan-and-write", TEXT_METRICS),
    "judge": ("stories", "tiny/judge aspect=order", "accuracy"),
    "grammar": ("acceptability", "tiny/judge task=grammar", "accuracy"),
    "big-bird": ("parallel", TRANSLATION, "chrf,length-ratio,iterations"),
    "left-to-right": ("parallel", f"{TRANSLATION} task=left-to-right", "chrf,length-ratio"),
}


def make_inputs(kind):
    make_backbone("gpt2", Path("gpt2"))
    if kind == "stories":
        make_corpus(Path("corpus"), stories(23), stories(7, 1), stories(6, 2), shard_size=6)
    elif kind == "parallel":
        held_out = toy_documents(7, 2), toy_documents(4, 3)
        make_parallel(Path("corpus"), toy_documents(19), toy_documents(30, 1, sizes=(1,)), *held_out)
    else:
        splits = {"train": labelled(40, 0), "val": labelled(9, 1), "test": labelled(12, 2)}
        write_corpus(Path("corpus"), splits, kind=kind, teacher=DEFAULT_TEACHER)


def labelled(count, seed):
    texts = [f"{story['prompt']} {story['sentences'][0]}" for story in stories(count, seed)]
    return [{"prompt": "", "sentences": [text], "acceptable": "n " in text[12:]} for text in texts]


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def results_of(cli, case):
    kind, recipe, metrics = CASES[case]
    make_inputs(kind)
    trained = cli("train", *recipe.split(), *COMMON.split(), "data=corpus", "out=run", "cluster=none")
    assert trained.code == 0, trained.err
    curves = {}
    for line in read_lines(Path("run/metrics.jsonl")):
        for name in line.keys() - {"step", "tokens_per_second"}:
            curves.setdefault(name, []).append(line[name])
    found = cli("evaluate", "run", "corpus", "--metrics", metrics, "--actors=0", "--precision=fp32", "--json")
    samples = [line for file in Path("run/samples").glob("*-test-*") for line in read_lines(file)]
    return {
        "curves": dict(sorted(curves.items())),
        "metrics": found.json["metrics"],
        "intervals": found.json["intervals"],
        "samples": [line.get("text", line.get("translation")) for line in samples],
    }


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_gives_its_recorded_results(cli, case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, recorded = results_of(cli, case), json.loads(RECORDED.read_text(encoding="utf-8"))
    if os.environ.get("LONGLOOM_RECORD"):
        lines = [f"{json.dumps(name)}: {json.dumps(own)}" for name, own in (recorded | {case: found}).items()]
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
        pytest.skip("Recorded, and not compared.")
    assert found["samples"] == recorded[case]["samples"]
    for part in ("curves", "metrics", "intervals"):
        assert found[part].keys() == recorded[case][part].keys()
        for name, values in recorded[case][part].items():
            assert found[part][name] == pytest.approx(values, rel=1e-3, abs=1e-4), name
