"""The teacher is known by its content, embeds only what a run reads, and leaves no path or secret behind."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.corpus.teacher_cache import TeacherCache
from longloom.data_shards.teacher import DEFAULT_TEACHER, Teacher, fetch_teacher
from longloom.errors import InputError
from longloom.storage.hub import TEACHER_FILES, cached_folder
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.plan import plan_run
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import training_stream
from tests.backbones import make_backbone
from tests.samples import begun, losses, make_corpus, stories, tiny_recipe
from tests.training import train_all


@pytest.fixture
def teacher(tmp_path):
    fetch_teacher(DEFAULT_TEACHER)
    return shutil.copytree(cached_folder(DEFAULT_TEACHER, TEACHER_FILES), tmp_path / "private" / "teacher")


def pool_by_first_token(teacher):
    file = teacher / "1_Pooling" / "config.json"
    changes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def write_stories(file, records):
    file.write_text("".join(" ".join([r["prompt"], *r["sentences"]]) + "\n" for r in records))
    return file


def test_another_pooling_is_another_teacher(cli, corpus, teacher, tmp_path):
    texts, entry = write_stories(tmp_path / "texts.txt", stories(3)), HeldOut(corpus, "train", 1)[0].entry
    recipe = tiny_recipe(corpus, tmp_path / "run", teacher=teacher, cache=tmp_path / "cache")

    def signature(folder):
        return cli("score", texts, "--metrics=sr-1", "--teacher", folder, "--json").json["signatures"]["sr-1"]

    begun(recipe)
    before = signature(teacher)
    pool_by_first_token(teacher)
    cache = TeacherCache(corpus, str(teacher), tmp_path / "cache")
    cache.fill([entry.shard], lambda done, total: None)
    expected = SentenceTransformer(str(teacher)).encode(entry.record["sentences"], normalize_embeddings=True)
    np.testing.assert_allclose(cache.vectors(entry), expected, atol=1e-3)
    assert before != signature(teacher) and str(tmp_path) not in before
    with pytest.raises(InputError, match="teacher was the model teacher@sha256-"):
        plan_run(recipe)
    moved = teacher.rename(tmp_path / "renamed")
    assert TeacherCache(corpus, str(moved), tmp_path / "cache").folder == cache.folder


@pytest.mark.parametrize("size", [400, 4000])
def test_ten_steps_embed_what_they_read_whatever_the_corpus(tmp_path, monkeypatch, size):
    def distinct(count, split):
        return [{"prompt": "Go.", "sentences": [f"{split} {n} a.", f"{split} {n} b."]} for n in range(count)]

    corpus = make_corpus(tmp_path / "c", distinct(size, "Train"), distinct(size // 4, "Val"), shard_size=100)
    embedded = []
    monkeypatch.setattr(Teacher, "embed", lambda _, texts: embedded.extend(texts) or np.ones((len(texts), 2)))
    recipe = begun(tiny_recipe(corpus, tmp_path / "run", steps=10, validation_limit=1000)).recipe
    draws = [draw for step in range(1, 11) for draw in training_stream(recipe, corpus).draws(step)]
    read = {
        text for draw in draws for entry in (draw.entry, draw.neighbour) for text in entry.record["sentences"]
    }
    assert sorted(embedded) == sorted(read)


def test_validation_texts_are_embedded_when_they_are_first_needed(shared_ray, corpus, tmp_path):
    keys = {"steps": 1, "batch": 2, "dropout": 0}
    recipes = [tiny_recipe(corpus, tmp_path / "late", cache=tmp_path / "cache", workers=2, **keys)]
    recipes.append(tiny_recipe(corpus, tmp_path / "cached", workers=2, **keys))
    train_all(recipes, 2, tmp_path)
    late, cached = (losses(recipe.out, "val_loss_similarity")[1] for recipe in recipes)
    assert late == pytest.approx(cached, rel=1e-3)


@pytest.mark.parametrize(
    "address", ["https://ann:hunter2@127.0.0.1:9/t", "https://127.0.0.1:9/t?sig=hunter2"]
)
def test_an_address_as_the_teacher_is_refused_and_not_stored(cli, tmp_path, address):
    file = write_stories(tmp_path / "stories.txt", stories(30))
    outcome = cli("prepare", "stories", file, "--out", tmp_path / "corpus", "--teacher", address)
    assert outcome.code == 2 and "--teacher" in outcome.err and "hunter2" not in outcome.err + outcome.out
    assert not (tmp_path / "corpus").exists()


def test_no_path_is_in_a_manifest_or_an_export_and_the_run_still_finds_its_models(
    cli, shared_ray, teacher, tmp_path
):
    root = teacher.parent
    file = write_stories(root / "stories.txt", stories(40, sizes=(3,)))
    assert cli("prepare", "stories", file, "--out", root / "corpus", "--teacher", teacher).code == 0
    corpus, keys = Corpus(root / "corpus"), {"steps": 1, "tracking__enabled": False}
    train_all([tiny_recipe(corpus, root / "first", task="judge", aspect="order", **keys)], 1, root)
    judge = {"task": "judge", "aspect": "order", "backbone": root / "first" / "model"}
    train_all([tiny_recipe(corpus, root / "judge", **judge, **keys)], 1, root)
    keys |= {"backbone": make_backbone("gpt2", root / "gpt2"), "max_tokens": 48, "sampling__max_tokens": 8}
    keys |= {"judges__order": root / "judge", "cache": root / "cache", "evaluation__metrics": "sr-1,order"}
    train_all([tiny_recipe(corpus, root / "run", **keys)], 1, root)

    run, options = RunFolder(root / "run"), [corpus.path, "--actors=0", "--precision=fp32", "--json"]
    found = cli("evaluate", run.path, *options).json
    assert set(found["metrics"]) == {"sr-1", "order"}
    stored = [corpus.path / "manifest.json", *run.model.iterdir(), *(root / "judge" / "model").iterdir()]
    assert [str(path) for path in stored if str(tmp_path).encode() in path.read_bytes()] == []

    assert cli("evaluate", run.path, corpus.path, "--actors=0").code == 0
    assert "test-2" in [stored["label"] for _, stored in run.stored_evaluations()]

    moved = Corpus(shutil.copytree(corpus.path, tmp_path / "far" / "away"))
    assert plan_run(tiny_recipe(moved, run.path, **keys)).recipe.teacher == str(teacher)
    assert "--teacher" in cli("analyse", run.path, moved.path).err
    assert cli("analyse", run.path, moved.path, "--teacher", teacher).code == 0
    renamed = shutil.copytree(teacher, root / "renamed")
    assert cli("prepare", "stories", file, "--out", corpus.path, "--teacher", renamed).code == 0

    apart = shutil.copytree(run.model, tmp_path / "apart")
    assert "--order" in cli("evaluate", apart, *options).err
    assert "--teacher" in cli("evaluate", apart, *options, "--order", root / "judge").err
    again = cli("evaluate", apart, *options, "--order", root / "judge", "--teacher", teacher).json
    assert again["signatures"] == found["signatures"]
    pool_by_first_token(teacher)
    assert "has changed" in cli("evaluate", run.path, *options).err


class GatedHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_gated_model_names_the_token(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        try:
            with pytest.raises(InputError, match=r"It is gated.*HF_TOKEN"):
                find_backbone("lab/gated")
        finally:
            hub.shutdown()


def test_a_teacher_that_any_program_has_cached_costs_no_request(monkeypatch, tmp_path):
    """`hf download` does not note which files the hub lacks, as `transformers` does."""
    fetch_teacher(DEFAULT_TEACHER)
    repository = cached_folder(DEFAULT_TEACHER, TEACHER_FILES).parents[1]
    shutil.copytree(
        repository, tmp_path / repository.name, ignore=shutil.ignore_patterns(".no_exist", "blobs")
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("socket.getaddrinfo", lambda host, *_, **__: pytest.fail(f"It looks up {host}."))
    assert Teacher(DEFAULT_TEACHER).embed(["It rained."]).shape == (1, 384)
