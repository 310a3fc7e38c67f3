import json
import random
import shutil

import pytest
import torch
import transformers
from sklearn.metrics import matthews_corrcoef

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.sources.acceptability import read_judgements
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.errors import InputError
from longloom.eval.probes.grammar import load_filter
from longloom.eval.probes.repetition import load_step
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.tasks.task import make_task, training_stream
from tests.judges import judge_recipe
from tests.samples import save_model, translation_task

CPU, T5 = torch.device("cpu"), "google-t5/t5-small"


def silent(done):
    pass


@pytest.mark.parametrize(
    "text",
    [
        'a\t1\t\tHe said "go", I think.\nb\t0\t*\tGo he.',
        'My data\n\na;1;;"He said ""go"", I think."\nb;0;*;Go he.\n',
        'Label,Sentence\r\nTrue,"He said ""go"", I think."\r\n,\r\nfalse,Go he.\r\n',
    ],
)
def test_labelled_sentences_are_read_however_they_are_saved(tmp_path, text):
    (file := tmp_path / "data.tsv").write_text(text, encoding="utf-16", newline="")
    assert list(read_judgements(File(file), Ledger())) == [
        ('He said "go", I think.', True),
        ("Go he.", False),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\t1\t\tGo.\na\t2\t\tGo.\n", "line 2, has the label '2'"), ("Go.\nStop.\n", "Add a header")],
)
def test_other_files_are_refused(tmp_path, text, message):
    (file := tmp_path / "data.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        list(read_judgements(File(file), Ledger()))


def toy_corpus(cli, folder):
    """A sentence is acceptable unless it holds a z."""
    chance = random.Random(0)
    texts = {"".join(chance.choices("abcz", k=5)) for _ in range(400)}
    (file := folder / "toy.tsv").write_text(
        "".join(f"s\t{int('z' not in t)}\t\t{t}\n" for t in sorted(texts))
    )
    assert cli("prepare", "acceptability", file, "--split=6/2/2", "--out", folder / "toy", "--json").json[
        "kind"
    ]
    return Corpus(folder / "toy")


def test_a_trained_filter_is_scored_and_opens_as_any_hub_classifier(cli, tmp_path):
    corpus = toy_corpus(cli, tmp_path)
    recipe = judge_recipe(corpus, tmp_path / "run", task="grammar", batch=16, micro_batch=6)
    task, stream = make_task(recipe, corpus), training_stream(recipe, corpus)
    optimizer = torch.optim.Adam((model := task.build_model()).parameters(), 2e-3)
    for step in range(1, 121):
        batches = task.micro_batches(stream.draws(step))
        sum(model(batch)["loss_judge"] for batch in batches).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert [batch.counts["loss_judge"] for batch in batches] == [6, 6, 4]
    ours = save_model(task, model, tmp_path / "model")
    texts, labels = zip(*((r["sentences"][0], r["acceptable"]) for r in corpus.records("test")), strict=True)
    stock = transformers.pipeline("text-classification", str(ours), top_k=None, device="cpu")
    expected = [next(c["score"] for c in own if c["label"] == "acceptable") for own in stock(list(texts))]
    found = cli("evaluate", ours, corpus.path, "--actors=0", "--precision=fp32", "--json").json["metrics"]
    assert found["mcc"] == pytest.approx(matthews_corrcoef(labels, [p >= 0.5 for p in expected]))
    assert found["accuracy"] > 0.95 and load_filter(str(ours), CPU)(texts, silent) == pytest.approx(
        expected, abs=1e-4
    )

    hub = shutil.copytree(ours, tmp_path / "hub", ignore=shutil.ignore_patterns("longloom.json"))
    config = json.loads((hub / "config.json").read_text()) | {"id2label": {0: "Acceptable", 1: "not"}}
    (hub / "config.json").write_text(json.dumps(config))
    assert load_filter(str(hub), CPU)(texts, silent) == pytest.approx([1 - p for p in expected], abs=1e-4)


@pytest.mark.slow
def test_the_loop_trains_a_filter(cli, shared_ray, tmp_path):
    keys = f"data={toy_corpus(cli, tmp_path).path}", f"out={tmp_path / 'run'}", "tracking.enabled=false"
    small = "backbone=random", "steps=200", "lr=2e-3", "warmup=0", "lanes=8", "evaluation.actors=1"
    found = cli("train", "judge/grammar", *keys, *small, "precision=fp32", "--json").json["metrics"]
    assert found["accuracy"] > 0.95 and found["mcc"] > 0.8


def test_t5_filters_and_translates_as_transformers_does():
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder := find_backbone(T5))
    tokenizer, texts = (
        transformers.AutoTokenizer.from_pretrained(folder),
        ["The old house was red.", "Go he."],
    )

    def loss(text, answer):
        inputs, labels = (
            tokenizer(f"cola sentence: {text}", return_tensors="pt"),
            tokenizer(answer).input_ids[:1],
        )
        return network(**inputs, labels=torch.tensor([labels])).loss

    expected = [(loss(t, "unacceptable") - loss(t, "acceptable")).sigmoid().item() for t in texts]
    assert load_filter(T5, CPU)(texts, silent) == pytest.approx(expected, abs=1e-4)
    step = load_step(f"{T5}::translate English to German:", CPU)
    assert step([texts[0], "</s> The house was red."], silent)[0] == "Das alte Haus war rot."
    assert "Haus" in step(["</s> The house was red."], silent)[0]


def test_a_longloom_translator_is_a_step_too(parallel, tmp_path):
    import longloom

    task = translation_task(parallel, decoding__max_iterations=2)
    folder = save_model(task, task.build_model(), tmp_path / "model")
    expected = [longloom.load(folder, device="cpu").translate([text])[0] for text in ("one cat", "red")]
    assert load_step(str(folder), CPU)(["one cat", "red"], silent) == expected
