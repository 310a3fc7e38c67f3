"""The study of hint/plus: what its rows share, and its way from a corpus to the table."""

import os
from collections import Counter

import pytest
import torch

import longloom
from longloom.errors import InputError
from longloom.eval import speed
from longloom.eval.probes import building
from longloom.launch.studies.config import configure_study
from longloom.launch.studies.data_stages import prepare_stage
from longloom.launch.studies.graph import Graph
from longloom.launch.studies.reproduce import Reproduction
from longloom.launch.studies.stage import Resources
from longloom.launch.studies.study_file import load_study
from tests.samples import make_corpus, stories


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config(*overrides):
    return configure_study(load_study("hint/plus"), overrides)


def graph(*overrides):
    made = config(*overrides)
    return Graph(made, {key: prepare_stage(made, key) for key in made.corpora})


def test_rows_that_differ_in_sampling_share_a_run_and_its_probe():
    made = graph("scale=small")
    kinds = Counter(stage.describe()["kind"] for stage in made.stages)
    models = len({(stage.run.path, repr(stage.recipe.sampling)) for stage in made.evaluations if stage.model})
    assert (kinds["plain"], kinds["plus"], kinds["judge"], kinds["probe-set"], kinds["probe"]) == (
        1,
        1,
        2,
        1,
        2,
    )
    assert (kinds["evaluate"], kinds["speed"]) == (models + 1, models)
    sampling = {stage.system: stage.recipe.sampling for stage in made.evaluations}
    assert sampling["Plus w/o rules"] == sampling["Plain"] != sampling["Plain + heat"]
    assert sampling["Plus with ban"] == sampling["Plain + ban"] and sampling["Plain + ban"].rules


@pytest.mark.parametrize(
    ("change", "moved"),
    [
        ("plain-heat.plain.sampling.temperature=1.23", {"evaluate Plain + heat", "time Plain + heat"}),
        ("systems=plus-wo-rules,plain-ban baseline=plain-ban", set()),
        ("probe_limit=7", {"build probes", "probe Plain", "probe Plus"}),
    ],
)
def test_a_change_moves_only_the_stages_that_depend_on_it(change, moved):
    before = {stage.fingerprint for stage in graph("scale=small").stages}
    after = graph("scale=small", *change.split()).stages
    assert {stage.name.partition(",")[0] for stage in after if stage.fingerprint not in before} == moved


def test_other_metrics_train_and_probe_nothing():
    before = {stage.fingerprint for stage in graph("scale=small").stages}
    after = graph("scale=small", "metrics=lr-5,sr-10,coherence,preference").stages
    assert {stage.kind for stage in after if stage.fingerprint not in before} == {"evaluate"}


def test_another_backbone_reaches_every_row_and_no_judge():
    made = config("backbone=openai-community/gpt2", "batch=4")
    recipes = [recipe for steps in made.systems.values() for recipe in steps.values()]
    assert {(recipe.backbone, recipe.batch) for recipe in recipes} == {("openai-community/gpt2", 4)}
    assert all("roberta" in judge.backbone for judge in made.judges.values())
    assert [judge.values()["aspect"] for judge in made.judges.values()] == ["relatedness", "coherence"]


def test_a_value_that_a_row_spells_out_holds_even_if_it_is_its_recipes(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: hint/plus\nsettings: {sampling.top_p: 0.5}\n")
    systems = configure_study(load_study("mine.yaml"), []).systems
    assert [systems[name]["plus"].sampling.top_p for name in ("Plus", "Plus w/o rules")] == [0.5, 0.9]


def test_a_column_of_the_other_kind_of_model_is_refused():
    with pytest.raises(InputError, match="contrast is a metric of translators"):
        config("metrics=d-4,contrast")
    with pytest.raises(InputError, match="preference is a metric of story models"):
        configure_study(load_study("translate/context"), ["metrics=bleu,preference"])


def test_stories_are_timed_in_ten_batches():
    sizes = [list(map(len, speed.timed_batches(range(count)))) for count in (3, 25, 1000)]
    assert sizes == [[1] * 3, [2] * 10, [32] * 10]


def perform_here(self, stages, preemption, on_status):
    for stage in stages:
        stage.finish(stage.perform(Resources("cpu", torch.get_num_threads())), 0)


@pytest.mark.slow
@pytest.mark.parametrize("on_ray", [False, True])
def test_it_runs_to_its_table_and_a_new_temperature_trains_nothing(on_ray, request, tmp_path, monkeypatch):
    corpus = make_corpus(tmp_path / "corpus", stories(23), stories(7, 1), stories(9, 2))
    keys = ["scale=tiny", f"data={corpus.path}", "tracking.enabled=false", "threads=1"]
    if on_ray:
        request.getfixturevalue("shared_ray")
    else:
        monkeypatch.setattr(Reproduction, "_perform", perform_here)
        monkeypatch.setattr(speed, "is_shared", lambda *load: False)
        monkeypatch.setattr(building, "load_step", lambda *_: lambda texts, _: [f"So {t}" for t in texts])
    summary, comparison = Reproduction(config(*keys)).run()
    assert "RANK" not in os.environ  # Or what this process starts next would take itself for a worker.
    table, scores = summary["comparison"], summary["comparison"]["scores"]
    assert table["metrics"] == [name.replace("sentence-transformers/", "") for name in config().columns]
    assert table["baseline"] == "Plus" and "SR-1 (all-mpnet-base-v2)" in [
        c.definition.label for c in comparison.columns
    ]
    assert scores["Plain"]["order-auc"]["missing"] and scores["Plus"]["order-auc"]["value"] is not None
    assert scores["Plain"]["ppl"]["value"] == scores["Plain + heat"]["ppl"]["value"]
    assert scores["Plain"]["sr-1"]["value"] != scores["Plain + heat"]["sr-1"]["value"]
    assert scores["Golden"]["preference"]["value"] is None
    tested = ["self-bleu", "length", "coherence", "sr-1@all-mpnet-base-v2"]
    if not on_ray:
        tested += ["preference", "speed"]
        assert scores["Plain"]["speed"]["signature"].startswith("speed|unit:stories/s|batch:1|stories:8|")
        probed = table["analyses"]["probes"]["preference"]["repetition"]
        assert scores["Plain + ban"]["preference"]["value"] == probed["Plain"]["value"]
        assert not any("Golden" in note for section in comparison.sections for note in section.notes)
    for name in tested:
        assert None not in [scores["Plain + ban"][name][key] for key in ("value", "low", "high", "p")], name
    assert longloom.compare(summary["results"]).scores == scores

    again, _ = Reproduction(config(*keys, "plain-heat.plain.sampling.temperature=1.23")).run()
    done = [stage for stage in again["stages"] if stage["state"] == "done" and stage["kind"] != "speed"]
    assert [stage["name"] for stage in done] == ["evaluate Plain + heat, seed 0"]
