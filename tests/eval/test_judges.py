"""Stored judges: their scores, their loading and their own evaluation."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import longloom
from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError, RunError
from longloom.eval.findings import Findings
from longloom.eval.judges import check_judge, load_judge
from longloom.eval.metrics.judged import judge_texts
from longloom.eval.scoring import score_texts
from longloom.storage.locations import copy_file
from longloom.trainer.recipe import Judges
from longloom.trainer.tasks.judge.card import JudgeCard
from tests.judges import lively_judge
from tests.samples import make_corpus, stories

PROMPTS = ["Ann woke.", "", "A cat sat.", "Hi."]
TEXTS = ["She ran far. Then she fell.", "", "It purred.", ""]


@pytest.fixture(scope="module")
def stored(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge") / "model"
    lively_judge(corpus, folder, aspect="order", max_tokens=128)
    return folder


def with_card(stored, folder, **changes):
    shutil.copytree(stored, folder)
    replace(JudgeCard.read(stored), **changes).write(folder)
    return folder


def test_scores_are_those_of_transformers_for_each_text_alone(stored):
    model = AutoModelForSequenceClassification.from_pretrained(stored)
    tokenizer = AutoTokenizer.from_pretrained(stored)
    inputs = [tokenizer(f"{p} {t}".strip(), return_tensors="pt") for p, t in zip(PROMPTS, TEXTS, strict=True)]
    expected = [model(**one).logits.softmax(-1)[0, model.config.label2id["human"]].item() for one in inputs]
    judge = load_judge(stored, "order", "cpu")
    assert len({round(p, 4) for p in expected}) == 4 and judge.scores([], []) == []
    with torch.autocast("cpu"):
        assert judge.scores(PROMPTS * 40, TEXTS * 40) == pytest.approx(expected * 40, abs=1e-5)


def test_prose_and_the_corpus_style_score_alike(stored, tmp_path):
    judge = load_judge(with_card(stored, tmp_path / "m", conventions=Conventions(True, True, True)), "order")
    prose = judge.scores(["Tom didn't go."], ["Then Sue saw Paris, at last."])
    styled = judge.scores(["[MALE] did n't go ."], ["then [FEMALE] saw paris , at last ."])
    read = load_judge(stored, "order").scores(["John didn't go."], ["Then Mary saw paris, at last."])
    assert prose == styled == read


def test_cut_texts_are_counted_in_a_warning(stored, caplog):
    load_judge(stored, "order").scores(["", "", ""], ["a" * 126, "a" * 127, "a" * 900])
    assert "2 of 3 texts were cut" in caplog.text


def test_a_judge_of_prose_reads_styled_text_as_prose(stored):
    judge = load_judge(stored, "order")
    styled = judge.scores(["[MALE] did n't go ."], ["then [FEMALE] sang , at last ."])
    assert styled == judge.scores(["John didn't go."], ["Then Mary sang, at last."])


def test_cut_texts_reach_the_counts_and_the_user(stored, caplog):
    scores = score_texts(["a" * 900, "b"], ["order"], judges=Judges(order=str(stored)))
    Findings(1, {}, counts=scores.counts).with_warnings()
    assert scores.counts["cut_for_order"] == 1 and "only the start of 1 text" in caplog.text


def test_scores_never_carry_another_judges_signature(stored, tmp_path):
    judges = Judges(order=str(folder := with_card(stored, tmp_path / "model")))
    judged = judge_texts(["order"], judges, PROMPTS, TEXTS, "cpu")
    replace(JudgeCard.read(folder), accuracy=0.9).write(folder)
    with pytest.raises(RunError, match="changed during the evaluation"):
        score_texts(TEXTS, ["order"], judges=judges, judged=judged)


def test_a_configuration_cannot_point_to_a_pickle(stored, tmp_path, monkeypatch):
    folder = with_card(stored, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"transformers_weights": "adapter_model.bin"}
    (folder / "config.json").write_text(json.dumps(config))
    torch.save({}, folder / "adapter_model.bin")
    monkeypatch.setattr(torch, "load", None)
    assert load_judge(folder, "order").scores(PROMPTS, TEXTS) == load_judge(stored, "order").scores(
        PROMPTS, TEXTS
    )


def test_a_judge_is_loaded_once_and_again_when_it_changes(stored, corpus, tmp_path):
    folder = with_card(stored, tmp_path / "model")
    judge = load_judge(tmp_path, "order", "cpu")
    assert load_judge(str(folder), "order", "cpu") is judge and judge.accuracy is None
    assert judge.signature == load_judge(stored, "order").signature

    replace(judge.card, accuracy=0.8312, held_out=1862).write(folder)
    assert load_judge(folder, "order").signature.endswith("|accuracy:0.831|held_out:1862")
    shutil.rmtree(folder)
    lively_judge(corpus, folder, aspect="order", max_tokens=128, seed=1)
    assert load_judge(folder, "order").signature != judge.signature


def test_a_judge_loads_from_object_storage(stored, s3):
    for file in stored.iterdir():
        copy_file(file, s3 / "model" / file.name)
    judge = load_judge(str(s3), "order")
    assert load_judge(s3, "order") is judge
    assert judge.scores(PROMPTS, TEXTS) == load_judge(stored, "order").scores(PROMPTS, TEXTS)


def test_a_model_of_the_wrong_kind_is_refused(stored, exported, corpus, cli):
    with pytest.raises(InputError, match="trained for order, not for relatedness"):
        check_judge(stored, "relatedness")
    with pytest.raises(InputError, match=r"is for stories.*Name one for judging"):
        check_judge(exported, "order")
    with pytest.raises(InputError, match=r"is for judging.*as --order"):
        longloom.load(stored)
    for arguments, message in (
        (("generate", stored, "Hi."), "is for judging"),
        (("evaluate", stored, corpus.path, "--metrics", "ppl"), "only metric is accuracy"),
        (("evaluate", stored, corpus.path, "--top-p", "0.5"), "--top-p does not apply"),
    ):
        outcome = cli(*arguments)
        assert outcome.code == 2 and message in " ".join(outcome.err.split())


@pytest.mark.parametrize("aspect", ["relatedness", "order"])
def test_evaluate_gives_the_accuracy_that_training_measures(tmp_path, cli, aspect):
    corpus = make_corpus(tmp_path / "corpus", stories(9), test=stories(70, 2))
    task, model = lively_judge(corpus, tmp_path / "model", aspect=aspect, micro_batch=60)
    records = HeldOut(corpus, "test", 60)
    (batch,) = task.micro_batches([records[index] for index in range(60)])
    with torch.no_grad():  # So that it accepts half of the texts.
        margins = model.logits(batch.tokens, batch.mask).diff().flatten().sort().values
        model.classifier.classifier.out_proj.bias[1] -= margins[len(margins) // 2 - 1 :][:2].mean()
    task.save_model(dict(model.named_parameters()), 1, tmp_path / "model")
    right = model.logits(batch.tokens, batch.mask).argmax(-1) == batch.labels

    options = "--limit", 60, "--actors", 0, "--batch", 7, "--precision", "fp32", "--json"
    found = cli("evaluate", tmp_path / "model", corpus.path, *options).json
    metrics, (low, high) = found["metrics"], found["intervals"]["accuracy"]
    assert metrics["accuracy"] == pytest.approx(right.float().mean().item())
    assert metrics["accuracy-human"] == pytest.approx(right[::2].float().mean().item())
    by_story = right.float().view(-1, 2).mean(1)
    assert high - low == pytest.approx(2 * 1.96 * by_story.std().item() / len(by_story) ** 0.5, rel=0.25)
    assert found["counts"]["texts"] == len(right) == 120 - 2 * found["counts"]["unpaired_stories"]
    if aspect == "order":
        assert metrics["accuracy-shuffle"] == pytest.approx(right[1::2].float().mean().item())
    else:
        assert {"accuracy-word", "accuracy-sentence"} < set(metrics)
