"""The third judge reaches `score`, `evaluate` and studies as the other two do."""

import json
from dataclasses import replace

import pytest

import longloom
from longloom.eval.judges import load_judge
from longloom.trainer.tasks.judge.card import JudgeCard
from tests.judges import lively_judge


@pytest.fixture(scope="module")
def judge(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("coherence") / "judge"
    lively_judge(corpus, folder)
    replace(JudgeCard.read(folder), aspect="coherence").write(folder)
    return folder


def test_evaluate_and_score_give_the_judges_mean_probability(cli, exported, corpus, judge, tmp_path):
    out, given = tmp_path / "stories.jsonl", ["--coherence", judge, "--json"]
    options = ["--metrics", "coherence", "--actors", 0, "--max-tokens", 20, "--out", out]
    found, scored = cli("evaluate", exported, corpus.path, *options, *given), cli("score", out, *given)
    samples = [json.loads(line) for line in out.read_bytes().splitlines()]
    written = [story for story in samples if story["text"].strip()]
    prompts, texts = ([story[key] for story in written] for key in ("prompt", "text"))
    verdicts = load_judge(judge, "coherence").scores(prompts, texts)
    for result in (found.json, scored.json):
        assert result["metrics"]["coherence"] == pytest.approx(sum(verdicts) / len(verdicts), abs=1e-6)


def test_a_missing_or_wrong_judge_is_refused(judge):
    with pytest.raises(longloom.InputError, match="--coherence JUDGE"):
        longloom.score(["A tale."], prompts=["Go."], metrics=["coherence"])
    with pytest.raises(longloom.InputError, match="trained for coherence, not for order"):
        longloom.score(["A tale."], prompts=["Go."], order=judge)


def test_a_users_metric_may_still_have_the_name():
    def coherence(sample):
        return len(sample.text)

    assert longloom.score(["A tale.", "Two tales"], metrics=[coherence]).metrics == {"coherence": 8}
    with pytest.raises(longloom.InputError, match="Two metrics are named 'coherence'"):
        longloom.score(["A tale."], metrics=[coherence, "coherence"])
