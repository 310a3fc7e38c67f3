"""A study and a probe set know a model by its commit or content, and leave out what cannot be measured."""

import json
import shutil
from pathlib import Path

import pytest

from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.launch.studies.config import configure_study
from longloom.launch.studies.data_stages import prepare_stage
from longloom.launch.studies.graph import Graph
from longloom.launch.studies.study_file import load_study
from longloom.storage.hub import cached_folder
from tests.analysed import probed_corpus
from tests.samples import lively_model, make_corpus, save_model, tiny_recipe

EXACT = "--precision=fp32", "--json"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Gives the model lab/base a new commit, in a hub cache of the test's own."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def publish(commit):
        repository = tmp_path / "hub" / "models--lab--base"
        (repository / "snapshots" / commit).mkdir(parents=True)
        for name in ("config.json", "tokenizer.json"):
            (repository / "snapshots" / commit / name).write_text("{}")
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)

    return publish


@pytest.fixture
def teacher():
    source = cached_folder(DEFAULT_TEACHER, ["modules.json"])
    return shutil.copytree(source, Path("teacher"), ignore=shutil.ignore_patterns("*.safetensors"))


def pool_otherwise(teacher):
    file = teacher / "1_Pooling" / "config.json"
    changes = {"pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def graph(*keys):
    config = configure_study(load_study("hint/table-2"), ["seeds=0", "metrics=ppl", *keys])
    return Graph(config, {key: prepare_stage(config, key) for key in config.corpora})


def marks(*keys):
    return {stage.name: stage.fingerprint for stage in graph(*keys).stages}


def test_another_commit_of_a_backbone_is_another_run(publish):
    publish("a" * 40)
    before = marks("systems=bart", "backbone=lab/base")
    publish("b" * 40)
    after = marks("systems=bart", "backbone=lab/base")
    assert [name for name in before if before[name] == after[name]] == ["prepare data"]


def test_a_study_keeps_the_commit_that_it_began_with_wherever_it_is_moved(publish):
    publish("a" * 40)
    begun = graph("systems=bart", "backbone=lab/base")
    begun.models.save()
    publish("b" * 40)
    Path("studies").rename("moved")
    first, second = graph("systems=bart", "backbone=lab/base", "out=moved", "seeds=0,1").runs
    assert first.fingerprint == begun.runs[0].fingerprint
    assert first.recipe.backbone == second.recipe.backbone == "lab/base@" + "a" * 40
    assert Path(first.recipe.out).is_relative_to(Path("moved").resolve())


@pytest.mark.parametrize("begun_by_first_release", [False, True])
def test_a_teacher_counts_by_its_pooling_and_not_by_its_place(teacher, begun_by_first_release):
    if begun_by_first_release:
        Path("studies/runs/fine-tune-bart-seed-0-521a749806a5").mkdir(parents=True)
        graph("systems=hint", f"teacher={teacher}").models.save()
    before = marks("systems=hint", f"teacher={teacher}")
    assert marks("systems=hint", f"teacher={teacher.rename('other')}") == before
    pool_otherwise(Path("other"))
    assert marks("systems=hint", "teacher=other")["post-train HINT, seed 0"] not in before.values()


def test_a_probe_set_is_of_one_encoder_and_one_commit_of_its_filter(teacher, publish):
    from longloom.eval.probes.building import ProbeDesign

    design = ProbeDesign(probed_corpus(Path("c")), filter="lab/base", encoder=str(teacher), aspects=["time"])
    publish("a" * 40)
    before = design.settings()
    publish("b" * 40)
    pool_otherwise(teacher)
    assert [key for key, value in design.settings().items() if value != before[key]] == ["filter", "encoder"]


def test_a_correlation_of_one_pair_is_missing(cli, exported):
    story = {"prompt": "It began.", "sentences": ["Ann ran home.", "Bo ran off."]}
    command = "analyse", exported, make_corpus(Path("c"), [story], test=[story]).path
    found = cli(*command, *EXACT).json
    assert [figure["value"] for figure in found["sentences"].values()] == [None] * 4
    assert {f"sentences/{name}" for name in found["sentences"]} < set(found["missing"])
    assert "n/a: A correlation needs" in cli(*command).out


def test_an_edit_beyond_the_window_is_left_out_and_is_no_tie(cli, corpus):
    from longloom.eval.probes.probe_set import ProbeExample, ProbeSet
    from longloom.trainer.tasks.task import make_task

    task = make_task(tiny_recipe(corpus, "unused", max_tokens=32), corpus)
    model = save_model(task, lively_model(task), Path("model"))
    opening = ["Ann went home and ate figs."] * 12
    edit = ProbeExample(
        "time", "swap", 0, "It began.", [*opening, "Then we ran."], [*opening, "First we ran."]
    )
    settings = {"corpus": corpus.fingerprint, "split": "test", "records": 1, "aspects": ["time"]}
    ProbeSet(settings, [edit]).write(Path("set.jsonl"))
    found = cli("probe", model, corpus.path, "--set=set.jsonl", *EXACT).json["aspects"]["time"]
    assert found["prefers_original"] is found["incoherent_ppl"] is found["p"] is None
    assert found["cut_off"] == 1 and "beyond the window" in found["missing"]["prefers_original"]


def test_a_story_of_over_200_sentences_is_not_ranked_for_relatedness():
    from longloom.data_shards.teacher import load_teacher
    from longloom.eval.probes.movers import story_similarities

    long, short, encoder = ["Ann ran."] * 201, ["Bo fell.", "Bo fell."], load_teacher(DEFAULT_TEACHER)
    assert story_similarities([long], encoder, lambda done: None) == [None]
    found = story_similarities([*[long] * 64, short], encoder, lambda done: None)
    assert found[:64] == [None] * 64 and found[64] == pytest.approx(1, abs=0.01)


def test_an_edited_table_of_a_study_is_kept(cli, parallel):
    results = Path("studies/results/big-bird-table-1-tiny")
    results.mkdir(parents=True)
    (results / "table.tex").write_text("Mine.")
    refused = cli("reproduce", "big-bird/table-1", "scale=tiny", f"data={parallel.path}", "workers=999")
    assert refused.code == 2 and "table.tex is in use" in " ".join(refused.err.split())


@pytest.mark.slow
def test_a_copy_of_a_half_done_study_is_finished_in_its_own_folder(cli, shared_ray, corpus):
    command = ["reproduce", "hint/table-2", "scale=tiny", f"data={corpus.path}", f"books={corpus.path}"]
    command += ["systems=HINT", "metrics=ppl", "fine-tune.steps=4", "checkpoint_every=2", "--json"]
    first = cli(*command, "keep_checkpoints=2", "out=one").json
    shutil.copytree("one", "two")
    stage = next(stage for stage in first["stages"] if stage["kind"] == "fine-tune")
    run = Path("two/runs", Path(stage["output"]).name)
    for folder in ("checkpoints/step-00000004", "model", "evaluations"):
        shutil.rmtree(run / folder)
    Path("two/stages", f"{stage['fingerprint']}.json").unlink()
    before = {path: path.read_bytes() for path in Path("one").rglob("*") if path.is_file()}

    second = cli(*command, "out=two").json
    done = [stage["name"] for stage in second["stages"] if stage["state"] == "done"]
    assert done == ["fine-tune HINT, seed 0", "evaluate HINT, seed 0"]
    assert {path: path.read_bytes() for path in Path("one").rglob("*") if path.is_file()} == before
    assert (run / "checkpoints/step-00000004").exists() and second["mlflow_run"] != first["mlflow_run"]
