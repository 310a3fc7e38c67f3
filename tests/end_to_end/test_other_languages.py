"""German and Chinese stories, from a file to new stories, through the commands."""

import re

import pytest

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.teacher import MULTILINGUAL_TEACHER
from tests.languages import stories_in


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "space", "tokenizer", "sentence"),
    [("de", " ", "unicode-words", r"\w+ \w+ \w+\."), ("zh", "", "characters", r"\w{3}了\w{1,2}。")],
    ids=["de", "zh"],
)
def test_a_tiny_model_learns_to_write(
    shared_ray, cli, tmp_path, monkeypatch, language, space, tokenizer, sentence
):
    monkeypatch.chdir(tmp_path)
    stories = [[story["prompt"], *story["sentences"]] for story in stories_in(language, 800)]
    (tmp_path / "stories.txt").write_text("\n".join(map(space.join, stories)), encoding="utf-8")
    assert cli("prepare", "stories", "stories.txt", "--out=corpus", "--split=92/4/4").code == 0
    corpus = Corpus("corpus")
    assert (corpus.conventions.language, corpus.teacher) == (language, MULTILINGUAL_TEACHER)
    assert all([record["prompt"], *record["sentences"]] in stories for record in corpus.records("train"))

    # Without the teacher, which is a large download.
    keys = (
        "device=cpu optimizer=muon lr=1e-2 warmup=20 batch=16 steps=300 checkpoint_every=300 log_every=100 "
        "sampling.max_tokens=160 hint.similarity_weight=0 evaluation.metrics=ppl,b-1,lr-2,d-4"
    )
    trained = cli("train", "tiny/hint", "data=corpus", "out=run", *keys.split(), "--json").json
    found = cli("evaluate", "run", "corpus", "--actors=0", "--out=written.jsonl", "--json").json
    for metrics in (trained["metrics"], found["metrics"]):
        assert metrics["ppl"] < 2.5
        assert 0.25 < metrics["b-1"] < 0.8
    assert f"|tokenizer:{tokenizer}|case:kept|style:prose|language:{language}|" in found["signatures"]["b-1"]
    scored = cli("score", "written.jsonl", "--metrics=b-1,lr-2,d-4", "--json").json
    for key in ("metrics", "signatures"):
        assert scored[key].items() <= found[key].items()

    written = "".join(cli("generate", "run", story[0]).out for story in stories[:5])
    assert len(re.findall(sentence, written)) >= 5
    assert (" " in written) == bool(space)
