"""From aligned files to translations, through the commands, on the tests' shared Ray."""

import json

import pytest
import sacrebleu
from mlflow import MlflowClient

import longloom
from longloom.trainer.tasks.translation.card import TranslationCard
from tests.samples import losses, toy_documents


@pytest.mark.slow
def test_a_tiny_model_learns_a_toy_translation(shared_ray, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, records in {
        "train": toy_documents(3000, easy=True),
        "val": toy_documents(30, 1, easy=True),
        "test": toy_documents(40, 2, easy=True),
    }.items():
        for side, language in (("source", "en"), ("target", "de")):
            text = "\n\n".join("\n".join(record[side]) for record in records)
            (tmp_path / f"{name}.{language}").write_text(text + "\n")
    held_out = [f"--{split}={split}.{language}" for split in ("val", "test") for language in ("en", "de")]
    assert (
        cli("prepare", "parallel", "train.en", "train.de", *held_out, "--out=corpus", "--json").json[
            "splits"
        ]["test"]
        == 40
    )

    keys = (
        "random_model.width=48 random_model.heads=3 optimizer=muon lr=1e-2 warmup=20 batch=16 steps=900 "
        "checkpoint_every=450 log_every=50 decoding.end_penalty=-20 "
        "tuning.limit=30 tuning.end_penalties=-20,1,20"
    )
    command = ["train", "tiny/big-bird", "data=corpus", "out=run", *keys.split(), "--json"]
    trained = cli(*command).json
    card = TranslationCard.read(tmp_path / "run" / "model")
    assert card.decoding.end_penalty == trained["metrics"]["end-penalty"] == 1
    assert card.languages == ["en", "de"]
    assert card.tuning["asked"]["settings"]["split"] == "val"
    assert losses("run", "bleu")[900] == 0 < trained["metrics"]["bleu"] == max(card.tuning["bleu"])
    again = cli(*command)
    assert again.json == trained and "Validation BLEU" not in again.err

    evaluated = cli("evaluate", "run", "corpus", "--out=test.jsonl", "--precision=fp32", "--json").json
    metrics = evaluated["metrics"]
    assert metrics["bleu"] >= 90 and "tok:13a" in evaluated["signatures"]["bleu"]
    assert metrics["log2-length"] <= metrics["iterations"] < metrics["log2-length"] + 1
    scored = cli("score", "test.jsonl", "--json").json["metrics"]
    assert (
        scored == {name: metrics[name] for name in scored} and {"bleu", "doc-bleu", "chrf"} <= scored.keys()
    )

    lines, references = (
        cli("translate", "run", "test.en", "--precision=fp32").out.splitlines(),
        (tmp_path / "test.de").read_text().splitlines(),
    )
    assert list(map(bool, lines)) == list(map(bool, references))
    assert sacrebleu.corpus_bleu(lines, [references]).score == pytest.approx(metrics["bleu"])
    first = json.loads((tmp_path / "test.jsonl").read_text().splitlines()[0])
    assert longloom.load("run", precision="fp32").translate(first["source"]) == first["translation"]

    logged = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").get_run(trained["mlflow_run"]).data.metrics
    (label,) = (key for key in logged if key.startswith("test-40") and key.endswith("/bleu"))
    assert (logged["tuned/end-penalty"], logged[label]) == (1, metrics["bleu"])
    assert {"loss_insertion", "val_loss", "doc-bleu", "iterations"} <= logged.keys()
