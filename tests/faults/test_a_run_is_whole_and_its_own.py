"""A run folder loses nothing to a repeated command, and knows itself and its models by content."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file, save_file

import longloom
from longloom.errors import InputError
from longloom.trainer.plan import plan_run
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from tests.judges import lively_judge
from tests.samples import begun, losses, tiny_recipe
from tests.training import train_all

KEYS = {"steps": 6, "checkpoint_every": 1, "tracking__enabled": False, "evaluation__actors": 0}


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith("."))
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def altered(model):
    weights = {name: weight + 1 for name, weight in load_file(model / "model.safetensors").items()}
    save_file(weights, model / "model.safetensors", metadata={"format": "pt"})


@pytest.fixture(scope="module")
def finished(shared_ray, corpus, tmp_path_factory):
    """A run of 6 steps with all its checkpoints, and a run of 2 that started from it."""
    root = tmp_path_factory.mktemp("finished")
    train_all([tiny_recipe(corpus, root / "run", keep_checkpoints=10, **KEYS)], 1, root)
    shutil.copytree(root / "run" / "model", root / "post")
    train_all([tiny_recipe(corpus, root / "tuned", init=root / "post", **KEYS | {"steps": 2})], 1, root)
    return root


@pytest.fixture
def run(finished, tmp_path):
    return RunFolder(shutil.copytree(finished / "run", tmp_path / "run"))


@pytest.fixture
def train(cli, corpus):
    def again(out, **keys):
        given = {"data": corpus.path, "out": out, "keep_checkpoints": 10} | KEYS | keys
        settings = [f"{key.replace('__', '.')}={value}" for key, value in given.items() if value is not None]
        return cli("train", "tiny/hint", *settings, "--json")

    return again


def evaluate(cli, run, corpus):
    return cli(
        "evaluate", run.path, corpus.path, "--metrics=ppl,b-1", "--limit=2", "--actors=0", "--json"
    ).json


def test_repeating_a_command_without_keep_checkpoints_deletes_none(run, train):
    assert train(run.path, keep_checkpoints=None).json["step"] == 6
    assert run.checkpoints.steps() == [1, 2, 3, 4, 5, 6]


def test_a_lower_keep_checkpoints_applies_to_new_ones_and_spares_a_users_file(run, corpus, tmp_path):
    train_all([tiny_recipe(corpus, run.path, keep_checkpoints=1, **KEYS | {"steps": 9})], 1, tmp_path)
    assert set(run.checkpoints.steps()) == {1, 2, 3, 4, 5, 6, 9, run.checkpoints.latest().best_step}
    for mark in run.checkpoints.root.glob("*.keep"):
        mark.unlink()
    (run.checkpoints.folder(1) / "notes.txt").write_text("Mine.")
    run.checkpoints.prune(keep=1)
    assert files(run.checkpoints.folder(1)) == {"notes.txt": b"Mine."}
    assert not run.checkpoints.folder(2).exists()


def test_a_finished_run_needs_no_optimizer(cli, run, train, corpus):
    evaluate(cli, run, corpus)
    (run.checkpoints.folder(6) / "optimizer.safetensors").unlink()
    before = files(run.evaluations), files(run.samples), files(run.checkpoints.root)
    assert "at its last step, 6, already" in train(run.path).err
    assert (files(run.evaluations), files(run.samples), files(run.checkpoints.root)) == before


def test_a_shorter_command_does_not_roll_back_a_run_without_optimizers(run, train):
    for file in run.checkpoints.root.glob("*/optimizer.safetensors"):
        file.unlink()
    before, outcome = files(run.path), train(run.path, steps=3)
    assert outcome.code == 2 and "is at step 6 already" in outcome.err and files(run.path) == before


def test_a_run_that_must_go_back_keeps_the_model_and_figures_that_it_had(cli, run, corpus):
    evaluate(cli, run, corpus)
    assert run.checkpoints.latest().best_step == 6
    (run.checkpoints.folder(6) / "optimizer.safetensors").unlink()
    before = {name: files(run.path / name) for name in ("model", "evaluations", "samples")}
    assert begun(tiny_recipe(corpus, run.path, **KEYS | {"steps": 8})).start.step == 5
    assert {name: files(run.path / "set-aside-1" / name) for name in before} == before


@pytest.mark.parametrize("edit", ["around", "inside", "all"])
def test_a_users_files_and_words_in_the_model_folder_stay(cli, run, corpus, edit):
    card = run.model / "README.md"
    card.write_text(
        {
            "around": f"---\nlicense: mit\n---\n{card.read_text()}\nMy words.\n",
            "inside": card.read_text().replace("## Data", "## Data\n\nMy words."),
            "all": "My words.\n",
        }[edit]
    )
    (run.model / "LICENSE").write_text("Mine.")
    run.export(5)
    ppl = evaluate(cli, run, corpus)["metrics"]["ppl"]
    assert "My words." in card.read_text() and (run.model / "LICENSE").read_text() == "Mine."
    current = (card if edit == "around" else run.model / "README.longloom.md").read_text()
    assert "those of step 5" in current and "those of step 6" not in current and f"{ppl:.4g}" in current
    assert card.read_text().startswith("---\nlicense: mit\n") == (edit == "around")


def test_a_users_recipe_in_the_out_folder_is_not_overwritten(cli, shared_ray, corpus, tmp_path):
    text = "format_version: 1\n# My notes.\nextends: tiny/hint\n"
    (tmp_path / "recipe.yaml").write_text(text)
    keys = [
        f"data={corpus.path}",
        f"out={tmp_path}",
        "steps=1",
        "tracking.enabled=false",
        "evaluation.actors=0",
    ]
    outcome = cli("train", tmp_path / "recipe.yaml", *keys)
    assert outcome.code == 2 and "it holds recipe.yaml" in outcome.err
    assert files(tmp_path) == {"recipe.yaml": text.encode()}


def test_a_copy_trains_itself_and_not_the_original(cli, finished, tmp_path):
    before = files(finished / "run")
    copy = shutil.copytree(finished / "run", tmp_path / "copy")
    assert cli("train", copy / "recipe.yaml", "steps=8", "--json").json["model"] == str(copy / "model")
    assert list(losses(copy)) == list(range(1, 9)) and files(finished / "run") == before


@pytest.mark.parametrize("place", ["tmp_path", "s3"])
def test_a_moved_run_is_not_made_anew_where_it_was(corpus, tmp_path, place, request):
    from longloom.storage.locations import copy_file

    old = begun(tiny_recipe(corpus, tmp_path / "old", cache=tmp_path / "old" / "cache", steps=1)).run.path
    new = request.getfixturevalue(place) / "new"
    new.mkdir()
    for name in ("recipe.yaml", "run.json"):
        copy_file(old / name, new / name)
    shutil.rmtree(old)
    recipe = load_recipe(new / "recipe.yaml")
    assert (recipe.out, recipe.cache) == (str(new), str(new / "cache"))
    assert load_recipe(new / "recipe.yaml", ["out=other"]).out == "other"


def test_an_edit_to_a_runs_own_recipe_is_a_change_like_any_other(corpus, tmp_path):
    run = begun(tiny_recipe(corpus, tmp_path / "run")).run
    stored = yaml.safe_load(run.recipe.read_text())
    run.recipe.write_text(yaml.safe_dump(stored | {"lr": 0.5}))
    with pytest.raises(InputError, match=r"lr was 0\.001 and is now 0\.5"):
        plan_run(load_recipe(run.recipe))
    run.recipe.write_text(yaml.safe_dump(stored | {"lr": 0.5, "out": str(tmp_path / "next")}))
    assert plan_run(load_recipe(run.recipe)).run.path == tmp_path / "next"


def test_a_copy_taken_during_an_export_gets_the_weights_that_its_card_names(run, train):
    shutil.copy(run.checkpoints.folder(3) / "model.safetensors", run.model)
    best = run.checkpoints.folder(train(run.path).json["best_step"])
    assert files(run.model)["model.safetensors"] == files(best)["model.safetensors"]


@pytest.fixture
def tuned(finished, tmp_path):
    """A copy of the fine-tuned run. Its `init` is put back afterwards, whatever the test does to it."""
    spare = shutil.copytree(finished / "post", tmp_path / "spare")
    yield shutil.copytree(finished / "tuned", tmp_path / "tuned")
    shutil.rmtree(finished / "post", ignore_errors=True)
    shutil.copytree(spare, finished / "post")


def test_other_weights_at_the_path_of_init_are_refused(cli, finished, tuned, train):
    altered(finished / "post")
    outcome = train(tuned, init=finished / "post", steps=2)
    assert outcome.code == 2 and "init was the model post@sha256-" in outcome.err
    assert f"longloom train {tuned / 'recipe.yaml'}" in outcome.err
    assert cli("train", tuned / "recipe.yaml", "--json").json["step"] == 2
    assert train(tuned, init=finished / "post", steps=2).code == 2


def test_a_moved_init_is_taken_and_its_vanished_path_is_not(cli, finished, tuned, train, tmp_path):
    moved = shutil.move(finished / "post", tmp_path / "moved")
    (moved / "LICENSE").write_text("Mine.")
    outcome = train(tuned, init=finished / "post", steps=2)
    assert outcome.code == 2 and "where that model is not found" in outcome.err
    assert cli("train", tuned / "recipe.yaml", "--json").json["step"] == 2
    assert train(tuned, init=moved, steps=2).json["step"] == 2
    assert train(tuned, steps=2).code == 2


def test_a_copy_goes_on_though_its_init_is_closed_to_us(finished, tuned, monkeypatch):
    stat = Path.stat

    def as_another_user(path, **options):  # File modes would not stop root.
        if path.is_relative_to(finished / "post"):
            raise PermissionError(13, "Permission denied")
        return stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", as_another_user)
        assert begun(load_recipe(tuned / "recipe.yaml", ["steps=3"])).start.step == 2


@pytest.mark.parametrize("key", ["backbone", "judges__order"])
def test_a_backbone_or_judge_counts_by_its_content(corpus, exported, tmp_path, key):
    first = tmp_path / "first"
    shutil.copytree(exported, first) if key == "backbone" else lively_judge(corpus, first, aspect="order")
    begun(tiny_recipe(corpus, tmp_path / "run", **{key: first}))
    second = shutil.copytree(first, tmp_path / "second")
    altered(first)
    with pytest.raises(InputError, match=f"{key.replace('__', '.')} was the model first@sha256-"):
        plan_run(tiny_recipe(corpus, tmp_path / "run", **{key: first}))
    assert plan_run(tiny_recipe(corpus, tmp_path / "run", **{key: second})).run.path == tmp_path / "run"


def test_a_run_keeps_the_commit_of_a_model_on_the_hub(corpus, exported, tmp_path, monkeypatch):
    repository, old, new = tmp_path / "hub" / "models--lab--bart", "0" * 40, "1" * 40
    for commit in (old, new):
        shutil.copytree(exported, repository / "snapshots" / commit)
    altered(repository / "snapshots" / new)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(old)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def recipe(out, backbone="lab/bart"):
        return tiny_recipe(corpus, tmp_path / out, backbone=backbone, hint__similarity_weight=0)

    first = begun(recipe("run"))
    weights = first.task.build_model().body.shared.weight
    (repository / "refs" / "main").write_text(new)
    assert plan_run(recipe("run")).task.build_model().body.shared.weight.equal(weights)
    assert not plan_run(recipe("other")).task.build_model().body.shared.weight.equal(weights)
    assert first.recipe.backbone == load_recipe(first.run.recipe).backbone == f"lab/bart@{old}"
    with pytest.raises(InputError, match="backbone was the model lab/bart@0000"):
        plan_run(recipe("run", f"lab/bart@{new}"))


def test_new_sampling_keys_reach_the_model_of_a_finished_run(run, train):
    greedy = longloom.load(run.path, precision="fp32").generate("Go.", temperature=0)
    assert longloom.load(run.path, precision="fp32").generate("Go.") != greedy
    assert train(run.path, sampling__temperature=0).code == 0
    assert json.loads((run.model / "longloom.json").read_text())["sampling"]["temperature"] == 0
    assert longloom.load(run.path, precision="fp32").generate("Go.") == greedy


def test_a_finished_run_reports_the_figures_of_its_new_sampling_keys(cli, run, train, corpus):
    keys = {"evaluation__actors": 1, "evaluation__metrics": "d-1", "evaluation__limit": 3}
    warm = train(run.path, **keys).json["metrics"]["d-1"]
    cold = train(run.path, sampling__temperature=0, **keys).json["metrics"]["d-1"]
    options = [
        "--split=val",
        "--limit=3",
        "--metrics=d-1",
        "--temperature=0",
        "--precision=fp32",
        "--actors=0",
    ]
    assert warm != cold == cli("evaluate", run.path, corpus.path, *options, "--json").json["metrics"]["d-1"]
    assert "val temperature=0.7" in (run.model / "README.md").read_text()
