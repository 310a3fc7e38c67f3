"""`distil=MODEL`: what the student reads, the cache, and which teacher a run is held to."""

import shutil

import pytest

import longloom
from longloom.data_shards.corpus.stream import Entry, HeldOut
from longloom.data_shards.corpus.translation_cache import TranslationCache
from longloom.errors import InputError
from longloom.trainer.plan import plan_run
from longloom.trainer.tasks.distilled import Distilled
from longloom.trainer.tasks.task import training_stream
from tests.samples import (
    begun,
    lively_model,
    losses,
    make_parallel,
    save_model,
    tiny_recipe,
    toy_documents,
    translation_task,
)
from tests.translators import ENGLISH, GERMAN, Stock, make_translator, taught_translator


def shout(documents):
    return [[sentence.upper() for sentence in document] for document in documents]


def quietly(done, total):
    pass


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    records = toy_documents(6), toy_documents(5, 1, sizes=(1,)), toy_documents(2, 2)
    return make_parallel(tmp_path_factory.mktemp("small"), *records)


def make_teacher(corpus, folder, seed=0):
    task = translation_task(corpus, task="left-to-right")
    return save_model(task, lively_model(task, seed), folder)


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.slow)])
def test_only_the_parts_that_are_read_are_made_and_none_twice(tmp_path, place, request):
    corpus = make_parallel(tmp_path / "corpus", toy_documents(150))
    root = request.getfixturevalue("s3") if place == "s3" else None
    (shard,), asked = corpus.shards("train"), []

    def teacher(parts):
        for documents in parts:
            asked.append(len(documents))
            yield shout(documents)

    TranslationCache(corpus, "a", root).fill({shard: [3, 149]}, teacher, quietly)
    cache = TranslationCache(corpus, "a", root)
    with pytest.raises(InputError, match="cannot reach the teacher's translations"):
        cache.sentences(Entry({}, shard, 70))
    cache.fill({shard: range(150)}, teacher, quietly)
    assert asked == [64, 22, 64]
    found = [cache.sentences(Entry({}, shard, row)) for row in range(150)]
    assert found == shout([record["source"] for record in corpus.records("train")])
    assert TranslationCache(corpus, "b", root).folder != cache.folder
    (cache.folder / f"{shard.sha256}.0.json").write_bytes(b"{")
    with pytest.raises(InputError, match=r"\.0\.json is damaged. Delete it"):
        TranslationCache(corpus, "a", root).sentences(Entry({}, shard, 0))


def test_the_student_is_taught_and_validated_on_the_teachers_translations(small, tmp_path, caplog):
    teacher = make_teacher(small, tmp_path / "teacher")
    plan = begun(tiny_recipe(small, tmp_path / "run", distil=teacher, task="left-to-right", max_tokens=256))
    assert "the teacher's faults" in caplog.text and "stopped at limit" in caplog.text  # It is random.
    translator, distilled = longloom.load(teacher), Distilled(plan.recipe, small)
    draws = [*training_stream(plan.recipe, small).draws(1), HeldOut(small, "val", 2)[1]]
    for draw in draws:
        assert distilled.record(draw)["source"] == draw.record["source"]
        assert distilled.record(draw)["target"] != draw.record["target"]
    held_out = translator.translate([record["source"] for record in small.records("val")])
    assert distilled.record(draws[-1])["target"] == held_out[1]
    sentence = next(draw for draw in draws if len(draw.record["source"]) == 1)
    (batch,) = plan.task.micro_batches([sentence])
    taught = plan.task.pieces.decode(batch.target.tokens[1:].tolist())
    assert [taught] == distilled.record(sentence)["target"]


def test_a_run_is_held_to_its_teachers_weights_and_not_to_their_place(small, tmp_path):
    teacher, out = make_teacher(small, tmp_path / "teacher"), tmp_path / "run"
    first = begun(tiny_recipe(small, out, distil=teacher))
    folder = Distilled(first.recipe, small).cache.folder
    moved = plan_run(tiny_recipe(small, out, distil=shutil.move(teacher, tmp_path / "moved")))
    assert Distilled(moved.recipe, small).cache.folder == folder
    for keys in ({"distil": make_teacher(small, teacher, seed=1)}, {}):
        with pytest.raises(InputError, match="holds another run: distil was"):
            plan_run(tiny_recipe(small, out, **keys))


def test_a_teacher_with_other_settings_of_its_search_has_a_cache_of_its_own(small, tmp_path):
    teacher = make_translator("t5", tmp_path / "teacher")
    recipe = tiny_recipe(small, tmp_path / "run", distil=teacher)
    before = Distilled(recipe, small).cache.folder
    assert Distilled(recipe, small).cache.folder == before
    (teacher / "generation_config.json").write_text('{"suppress_tokens": [7]}')
    assert Distilled(recipe, small).cache.folder != before


def test_bad_teachers_are_refused(small, corpus, exported, tmp_path):
    for data, teacher, message in (
        (small, tmp_path / "none", "distil: there is no model in"),
        (small, exported, "is for stories|Name one for translation"),
        (small, "", "distil is empty"),
        (corpus, exported, "cannot learn from a model's translations"),
    ):
        with pytest.raises(InputError, match=message):
            begun(tiny_recipe(data, tmp_path / "run", distil=teacher))


def test_a_teacher_that_may_not_know_the_languages_is_refused_before_it_translates(tmp_path):
    corpus = make_parallel(tmp_path / "corpus", toy_documents(6), languages=["de", "en"])
    with pytest.raises(InputError, match="distil: This T5 model lists only en-de"):
        begun(tiny_recipe(corpus, tmp_path / "run", distil=make_translator("t5", tmp_path / "t5")))
    assert not list((corpus.path / "cache").glob("translations*/*"))


@pytest.mark.slow
def test_actors_translate_with_a_pretrained_teacher_as_transformers_does(shared_ray, tmp_path, monkeypatch):
    records = [{"source": [ENGLISH[i]], "target": [GERMAN[1]]} for i in (0, 2)]
    corpus = make_parallel(tmp_path / "corpus", sentences=records, val=records[:1], languages=["en", "de"])
    teacher = taught_translator("marian", tmp_path / "teacher")
    monkeypatch.setattr("longloom.trainer.distillation.open_translator", None)  # Not in this process.
    keys = {"data": corpus, "distil": teacher, "steps": 2, "tracking.enabled": False, "evaluation.actors": 0}
    longloom.train("tiny/big-bird", out=tmp_path / "run", device="cpu", **keys)
    distilled = Distilled(tiny_recipe(corpus, "unused", distil=teacher), corpus)
    for draw in (HeldOut(corpus, "train", 2)[index] for index in (0, 1)):
        expected = Stock("marian", teacher).translate(draw.record["source"][0], num_beams=4)
        assert distilled.record(draw)["target"] == [expected]
    assert losses(tmp_path / "run").keys() == {1, 2}
