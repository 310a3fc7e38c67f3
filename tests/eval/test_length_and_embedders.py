"""`length`, MAUVE, and SR-n by a second embedder."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import longloom
from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.eval.compare.systems import compare
from longloom.eval.findings import Findings
from longloom.eval.metrics import mauve
from longloom.eval.metrics.last_states import last_states
from longloom.eval.metrics.names import metric_name, metric_names, reported_names
from longloom.eval.report import markdown
from longloom.eval.scoring import score_texts
from longloom.launch.tracking.mirror import mlflow_key
from longloom.storage.hub import TEACHER_FILES, cached_folder
from longloom.storage.identity import model_identity
from longloom.trainer.tasks.hint.card import StoryCard
from tests.backbones import make_backbone
from tests.compared import entry
from tests.samples import stories

SHORT = {"actors": 0, "max_tokens": 20, "limit": 4}


def table_of(metrics, **systems):
    entries = []
    for name, texts in systems.items():
        findings = Findings(1, entry(name).findings.settings, samples=[{"text": text} for text in texts])
        findings.add(score_texts(texts, metrics))
        entries.append(replace(entry(name), findings=findings))
    return compare(entries)


def test_length_counts_words_and_in_chinese_characters():
    texts = ["Ann didn't go - she stayed.", "It cost 5 dollars.", ""]
    assert score_texts(texts, ["length"]).statistics["length"] == [[5, 1], [4, 1], [0, 1]]
    assert score_texts(["ann did n't take sue 's car . go ."], ["length"]).metrics == {"length": 6}
    assert score_texts(["小猫回家了。"], ["length"], language="zh").metrics == {"length": 5}


def test_length_is_tested_but_has_no_best_and_no_arrow():
    short, long = (["Go " * (size + number % 3) for number in range(12)] for size in (2, 9))
    comparison = table_of(["length"], short=short, long=long)
    scores = comparison.to_json()["scores"]
    assert scores["long"]["length"]["difference"] == pytest.approx(7) and scores["long"]["length"]["p"] < 0.01
    assert not any(own["length"]["best"] for own in scores.values())
    assert not {"↑", "↓"} & set(markdown.render(comparison))


@pytest.mark.parametrize("name", ["length", "self-bleu", "mauve"])
def test_a_users_metric_may_still_have_the_name(name):
    class Own(longloom.Metric):
        lower_is_better = True

        def statistics(self, sample):
            return len(sample.text)

    Own.name = name
    scores = table_of([Own], a=["Go.", "Go on."], b=["Go away.", "Go on now."]).to_json()["scores"]
    assert [(own[name]["value"], own[name]["best"]) for own in scores.values()] == [(4.5, True), (9, False)]


@pytest.mark.parametrize(
    ("given", "reported"),
    [
        ("SR-1@sentence-transformers/all-MiniLM-L6-v2", "sr-1@all-MiniLM-L6-v2"),
        ("sr-10@owner/Model@refs/pr/1", "sr-10@Model"),
        ("mauve@/models/my+gpt", "mauve@my-gpt"),
    ],
)
def test_a_metrics_model_is_reported_by_its_short_name(given, reported):
    [checked] = metric_names([given])
    assert [metric_name(checked)] == reported_names([checked]) == reported_names([reported]) == [reported]
    assert "@" not in mlflow_key(reported)


@pytest.mark.parametrize(
    ("metrics", "error"),
    [("d-4@gpt2", "'d-4' takes no model"), ("sr-1@", "names no model"), ("sr-1@a/m,sr-1@b/m", "Two metrics")],
)
def test_a_wrong_name_with_a_model_is_refused(metrics, error):
    with pytest.raises(longloom.InputError, match=error):
        longloom.score(["A tale."], metrics=metrics)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The default teacher, with another pooling."""
    tmp_path = tmp_path_factory.mktemp("embedder")
    other = shutil.copytree(cached_folder(DEFAULT_TEACHER, TEACHER_FILES), tmp_path / "First")
    pooling = other / "1_Pooling" / "config.json"
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | modes))
    return other


def test_one_evaluation_has_sr_n_by_two_embedders(exported, corpus, other):
    both = longloom.evaluate(exported, corpus, metrics=["sr-1", f"sr-1@{other}"], **SHORT)
    alone = longloom.evaluate(exported, corpus, metrics=["sr-1"], teacher=other, **SHORT)
    assert both.metrics["sr-1@First"] == alone.metrics["sr-1"] != both.metrics["sr-1"]
    assert both.signatures["sr-1@First"] == alone.signatures["sr-1"].replace("sr-1", "sr-1@First", 1)
    assert both.settings["models"] == {"sr-1@First": alone.settings["teacher"]}
    assert str(other.parent) not in json.dumps(both.to_json())


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mauve") / "tiny-gpt2"
    make_backbone("gpt2", folder)
    return folder


def tales(seed):
    return [" ".join(story["sentences"][:3]) for story in stories(40, seed)]


def test_mauve_equals_the_package_on_the_same_texts(embedder):
    package = pytest.importorskip("mauve")
    human, written = tales(0), [text.removesuffix(".") if n % 2 else text for n, text in enumerate(tales(1))]
    result = longloom.score([*written, ""], [*human, human[0]], metrics=[f"mauve@{embedder}"], kind="stories")
    options = {"featurize_model_name": str(embedder), "max_text_length": 64}
    expected = package.compute_mauve(p_text=[*human, human[0]], q_text=written, **options).mauve
    assert result.metrics["mauve@tiny-gpt2"] == pytest.approx(expected, abs=1e-6) and 0.01 < expected < 0.99
    assert "embedder:tiny-gpt2@sha256-" in result.signatures["mauve@tiny-gpt2"] and not result.intervals


def test_mauve_has_no_paired_test_and_is_missing_without_texts(embedder):
    pytest.importorskip("mauve")
    options = {"metrics": [f"mauve@{embedder}"], "kind": "stories"}
    assert longloom.score(tales(1), tales(0), baseline=tales(2), **options).gaps == {"mauve@tiny-gpt2": None}
    assert (
        "two texts"
        in score_texts([""] * 2, options["metrics"], references=[["A."], ["B."]]).missing["mauve@tiny-gpt2"]
    )


def test_the_embeddings_are_those_of_each_text_alone(embedder):
    from transformers import AutoModel, AutoTokenizer

    texts = ["Day began.", "Day began. " * 100, "A", "It ended, at last."]
    model, tokenizer = AutoModel.from_pretrained(embedder).eval(), AutoTokenizer.from_pretrained(embedder)
    with torch.no_grad():
        expected = [model(torch.tensor([tokenizer.encode(text)[:64]]))[0][0, -1] for text in texts]
    np.testing.assert_allclose(last_states(texts, str(embedder), "cpu"), np.stack(expected), atol=1e-5)


def test_mauve_refuses_pickles_and_says_what_to_install(embedder, tmp_path, monkeypatch):
    pickled = shutil.copytree(embedder, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    monkeypatch.setattr(mauve, "find_spec", lambda name: True)
    with pytest.raises(longloom.InputError, match="safetensors"):
        longloom.score(tales(1), tales(0), metrics=[f"mauve@{pickled}"])
    monkeypatch.setattr(mauve, "find_spec", lambda name: None)
    with pytest.raises(longloom.InputError, match="pip install mauve-text"):
        longloom.score(tales(1), tales(0), metrics=["mauve"])


def by_the_teacher(logits, drafts):
    assert drafts[0].teacher
    return logits


by_the_teacher.reads_teacher = True


def test_a_result_says_when_the_teacher_that_scores_it_has_steered_it(exported, corpus, other, caplog):
    def evaluate(metric, rules=(by_the_teacher,), **more):
        return longloom.evaluate(exported, corpus, metrics=[metric], rules=rules, **SHORT, **more)

    for unflattered in (evaluate("sr-1", teacher=other), evaluate(f"sr-1@{other}"), evaluate("d-1")):
        assert unflattered.settings["steering_teacher"].startswith(DEFAULT_TEACHER)
        assert "steered_by_teacher" not in unflattered.counts
    assert "steered_by_teacher" not in evaluate("sr-1", rules=[]).counts and "flatters" not in caplog.text
    for metric in ("sr-1", f"sr-2@{DEFAULT_TEACHER}"):
        assert evaluate(metric).counts["steered_by_teacher"] == 4 and "flatters" in caplog.text


def test_a_steering_teacher_in_a_folder_is_found_by_what_it_holds(exported, corpus, other, tmp_path):
    model = shutil.copytree(exported, tmp_path / "model")
    replace(StoryCard.read(model), teacher=model_identity(str(other))).write(model)
    options = {"metrics": ["sr-1"], "rules": [by_the_teacher], **SHORT}
    assert longloom.evaluate(model, corpus, teacher=other, **options).counts["steered_by_teacher"] == 4
    with pytest.raises(longloom.InputError, match="no longer where it was"):
        longloom.evaluate(model, corpus, teacher=DEFAULT_TEACHER, **options)


def test_a_run_finds_its_folders_and_its_model_names_none(corpus, other, tmp_path):
    keys = {"steps": 1, "batch": 2, "lanes": 2, "cluster": "none", "tracking.enabled": False}
    keys |= {"evaluation.metrics": ["d-1", f"sr-1@{other}"], "evaluation.limit": 2, "sampling.max_tokens": 8}
    run = longloom.train("tiny/hint", data=corpus, out=tmp_path / "run", teacher=str(other), **keys)
    assert longloom.load(run).generate("Go.", rules=[by_the_teacher]) == longloom.load(run).generate("Go.")
    model = tmp_path / "run" / "model"
    card, readme = ((model / name).read_text() for name in ("longloom.json", "README.md"))
    assert json.loads(card)["metrics"] == ["d-1"] and f"sr-1@{other.name}" in readme
    assert str(other.parent) not in card + readme
