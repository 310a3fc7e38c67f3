"""`translate/fine-tune`: its examples, its export in `transformers`, resuming, and that it learns context."""

import json
import random
import re

import pytest
import torch
from safetensors.torch import load_file

import longloom
from longloom.data_shards.corpus.stream import HeldOut
from longloom.errors import InputError
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.distilled import Distilled
from longloom.trainer.tasks.task import make_task, training_stream
from tests.samples import begun, losses, make_parallel
from tests.training import killed_after
from tests.translators import ENGLISH, FAMILIES, GERMAN, Stock, make_translator

NOUNS = {
    "The cat sleeps.": ("Die Katze schläft.", "Sie ist alt."),
    "A dog runs.": ("Ein Hund rennt.", "Er ist alt."),
}
KEYS = {"device": "cpu", "threads": 1, "tracking.enabled": False, "evaluation.actors": 0}


def pronoun_documents(count, seed):
    """Only the sentence before says whether `It` is `Er` or `Sie`."""
    chance = random.Random(seed)
    nouns = ([chance.choice(list(NOUNS)) for _ in range(3)] for _ in range(count))
    return [
        {
            "source": [text for noun in own for text in (noun, "It is old.")],
            "target": [text for noun in own for text in NOUNS[noun]],
        }
        for own in nouns
    ]


@pytest.fixture(scope="module")
def pronouns(tmp_path_factory):
    single = [
        {"source": [source], "target": [target]} for source, target in zip(ENGLISH, GERMAN, strict=True)
    ]
    folder = tmp_path_factory.mktemp("pronouns")
    return make_parallel(folder, pronoun_documents(20, 0), val=single[1::2], languages=["en", "de"])


def train(corpus, backbone, out, **keys):
    keys = {"data": corpus, "backbone": backbone, "out": out, "cluster": "none", **KEYS, **keys}
    return RunFolder(longloom.train("tiny/fine-tune", **keys).out)


def recipe_for(corpus, backbone, out="unused", **keys):
    keys = {"data": corpus.path, "backbone": backbone, "out": out, **KEYS, **keys}
    return load_recipe("tiny/fine-tune", [f"{key}={value}" for key, value in keys.items()])


def test_a_sentence_has_0_to_n_before_it_as_far_as_they_fit(tmp_path):
    texts = [f"Day {number}." for number in range(9)]
    record = {"source": [*texts, "cat " * 99, "No."], "target": [*map(str.upper, texts), "Katze", ""]}
    corpus = make_parallel(tmp_path / "corpus", [record], val=[record], languages=["en", "de"])
    backbone = make_translator("t5", tmp_path / "t5")

    def contexts(**keys):
        task, found = make_task(recipe_for(corpus, backbone, context=3, **keys), corpus), set()
        spelling, stream = task.family.source_spelling, training_stream(task.recipe, corpus)
        for example in (e for step in range(1, 30) for d in stream.draws(step) for e in task.examples(d)):
            source = spelling.decode(example.source[len(task.family.before) :])
            assert source in " ".join(texts) and source.upper() == spelling.decode(example.inputs)
            assert re.fullmatch(r"DAY \d\.", spelling.decode(example.labels))
            found.add(source.count("Day") - 1)
        assert len(task.examples(HeldOut(corpus, "val", 1)[0])) == len(texts)
        return found

    assert contexts() == {0, 1, 2, 3} and contexts(max_tokens=16) == {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "rank"),
    [*((kind, 0) for kind in FAMILIES), *((kind, 2) for kind in ("t5", "marian", "nllb", "chat"))],
)
def test_the_export_has_its_validation_loss_in_transformers_and_knows_its_languages(
    pronouns, tmp_path, kind, rank
):
    backbone = make_translator(kind, tmp_path / "backbone")
    run = train(pronouns, backbone, tmp_path / "run", lr=0.01, max_tokens=128, **{"lora.rank": rank})
    stock, before = Stock(kind, run.model, is_told_languages=False), Stock(kind, backbone)
    with torch.no_grad():
        trained, untrained = (
            -float(torch.cat([model.log_probabilities(ENGLISH[i], GERMAN[i]) for i in (1, 3)]).mean())
            for model in (stock, before)
        )
    assert trained == pytest.approx(min(losses(run.path, "val_loss").values()), rel=1e-4)
    assert trained != pytest.approx(untrained, rel=1e-3)
    started = stock.model.generate(torch.tensor([stock.source("It")]), max_new_tokens=2)[0].tolist()
    assert started[: len(before.opening)] == before.opening and stock.source("It") == before.source("It")
    ours = longloom.load(run.path, precision="fp32")
    assert ours.languages == ["en", "de"] and (ours.decoding.beam, ours.decoding.context) == (1, 1)
    shown = re.findall(r"```python\n(.*?)```", (run.model / "README.md").read_text(), re.DOTALL)
    for program in shown:
        exec(program.replace('"."', json.dumps(str(run.model))), {})
    assert len(shown) == 2


@pytest.mark.slow
def test_it_learns_a_pronoun_that_only_the_sentence_before_decides(pronouns, tmp_path, cli):
    keys = {"steps": 200, "checkpoint_every": 200, "batch": 16, "lr": 0.005, "log_every": 50}
    run = train(pronouns, make_translator("marian", tmp_path / "backbone"), tmp_path / "run", **keys)
    unseen = pronoun_documents(4, 1)
    sources, targets = ([record[side] for record in unseen] for side in ("source", "target"))
    translator = longloom.load(run.path)
    assert translator.translate(sources) == targets
    alone = translator.translate(sources, context=0)
    assert len({text for document in alone for text in document[1::2]}) == 1
    for noun, (translation, right) in NOUNS.items():
        candidates = [[translation, pronoun] for _, pronoun in NOUNS.values()]
        scores = translator.log_probabilities([[noun, "It is old."]] * 2, candidates)
        assert candidates[scores.index(max(scores))][1] == right
    (tmp_path / "in.txt").write_text("A dog runs. It is old. The cat sleeps. It is old.\n")
    written = cli("translate", run.path, tmp_path / "in.txt").out
    assert written == "Ein Hund rennt. Er ist alt. Die Katze schläft. Sie ist alt.\n"


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "rank"), [("t5", 0), ("mbart-50", 2)])
def test_two_workers_at_stage_3_and_a_resumed_run_match_one_process(
    shared_ray, pronouns, tmp_path, kind, rank
):
    backbone, keys = make_translator(kind, tmp_path / "backbone"), {"batch": 3, "lr": 0.01, "lora.rank": rank}
    alone = train(pronouns, backbone, tmp_path / "alone", **keys)
    sharded = begun(
        recipe_for(pronouns, backbone, tmp_path / "sharded", zero=3, micro_batch=1, **keys)
    ).recipe
    run_workers(lambda: run_worker(sharded, 1), Placement(2, 1, "cpu"), tmp_path / "error.log")
    resumed = train(pronouns, backbone, killed_after(sharded.out, tmp_path / "resumed", 2), **keys)
    for out in (sharded.out, resumed.path):
        assert losses(out) == pytest.approx(losses(alone.path), rel=1e-4)
    weights = [load_file(run.model / "model.safetensors") for run in (alone, resumed)]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_an_actor_gives_bleu_and_a_later_run_may_change_the_decoding(shared_ray, pronouns, tmp_path):
    backbone = make_translator("m2m-100", tmp_path / "backbone")
    run = train(pronouns, backbone, tmp_path / "run", cluster=None, **{"evaluation.actors": 1})
    found = [content for _, content in run.stored_evaluations()]
    assert found and all("bleu" in content["metrics"] for content in found)
    assert found[0]["settings"]["decoding"] == {"beam": 1, "length_penalty": 1.0, "context": 1}
    train(pronouns, backbone, run.path, **{"decoding.beam": 3})
    assert longloom.load(run.path).decoding.beam == 3


def test_with_distil_the_labels_are_the_teachers_translations(pronouns, tmp_path):
    backbone = make_translator("t5", tmp_path / "t5")
    recipe = recipe_for(pronouns, backbone, distil=backbone, cache=tmp_path / "cache")
    task, draw = make_task(recipe, pronouns), HeldOut(pronouns, "val", 1)[0]
    Distilled(recipe, pronouns).cache.fill(
        {draw.entry.shard: [0]}, lambda parts: ([["Ja."]] * len(part) for part in parts), print
    )
    [batch] = task.micro_batches([draw])
    assert task.family.target_spelling.decode(batch.labels.tolist()) == "Ja."


def test_a_recipe_that_cannot_work_is_refused(pronouns, tmp_path):
    backbone = make_translator("marian", tmp_path / "backbone")
    unnamed = make_parallel(tmp_path / "unnamed", pronoun_documents(2, 0))
    for corpus, keys, message in (
        (unnamed, {}, "languages=en-de"),
        (pronouns, {"languages": "en-fr"}, "is en-de"),
        (pronouns, {"max_tokens": 999}, "256 positions"),
    ):
        with pytest.raises(InputError, match=message):
            make_task(recipe_for(corpus, backbone, **keys), corpus)
