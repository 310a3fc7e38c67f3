"""The study of context: its stages, and its way from a corpus to the table."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import longloom
from longloom.errors import InputError
from longloom.launch.studies.config import configure_study
from longloom.launch.studies.data_stages import prepare_stage
from longloom.launch.studies.graph import Graph
from longloom.launch.studies.scheduler import Capacity, Scheduler
from longloom.launch.studies.stage import Resources
from longloom.launch.studies.study_file import load_study
from tests.contrastive import write_toy_test
from tests.end_to_end.test_studies import outputs, states
from tests.samples import make_parallel, toy_documents
from tests.translators import make_translator

SYSTEMS = ["Stock", "Stock + context", "Fine-tuned", "Fine-tuned + context", "Big BIRD"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_toy_test(tmp_path)


def option(files):
    return f"contrast={','.join(map(str, files))}"


def graph(*overrides, study="translate/context"):
    config = configure_study(load_study(study), ["scale=tiny", *overrides])
    return Graph(config, {key: prepare_stage(config, key) for key in config.corpora})


def test_an_untrained_system_has_no_run_and_no_seeds(files):
    names = [stage.name for stage in graph("seeds=0,1", "systems=stock,fine-tuned").stages]
    seeded = [
        f"{kind} Fine-tuned, seed {n}" for kind in ("fine-tune", "evaluate", "contrast", "time") for n in "01"
    ]
    assert sorted(names) == sorted(
        ["prepare data", "evaluate Stock", "contrast Stock", "time Stock", *seeded]
    )


@pytest.mark.parametrize(
    ("change", "moved"),
    [
        ("contrast_limit=3", {"contrast"}),
        ("threads=2", {"time"}),
        ("limit=3", {"evaluate", "time"}),
        ("untrained.decoding.beam=2 systems=stock", {"evaluate", "contrast", "time"}),
    ],
)
def test_a_change_moves_only_the_stages_that_depend_on_it(files, change, moved):
    before = {stage.fingerprint for stage in graph(option(files)).stages}
    after = graph(option(files), *change.split()).stages
    assert {stage.name.split()[0] for stage in after if stage.fingerprint not in before} == moved


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ("contrast=test.en,test.de", "contrast=SOURCE,TARGET,GROUPS"),
        ("contrast=test.de,test.en,groups.txt", "SOURCE comes before TARGET"),
        ("contrast=test.en,test.de,groups.txt metrics=bleu", "would do nothing"),
        ("metrics=speed", "Add a metric such as bleu"),
        ("context=2", "is what sets"),
    ],
)
def test_bad_settings_are_refused(files, wrong, said):
    with pytest.raises(InputError, match=said):
        graph(*wrong.split())


def test_the_model_that_is_distilled_is_known_by_its_content(files, tmp_path):
    def marks(folder):
        return [run.fingerprint for run in graph("systems=big-bird", f"insertion.distil={folder}").runs]

    folder = make_translator("t5", tmp_path / "t5")
    before, moved = marks(folder), folder.rename(tmp_path / "moved")
    assert marks(moved) == before
    (moved / "config.json").write_text((moved / "config.json").read_text() + " ")
    assert marks(moved) != before


def test_a_timing_waits_for_the_other_stages_and_they_for_it(monkeypatch):
    def stage(name, runs_alone=False):
        own = {"name": name, "fingerprint": name, "runs_alone": runs_alone}
        return SimpleNamespace(**own, needs=(), processes=0, begin=lambda: None)

    def started_together(stages):
        scheduler = Scheduler(stages, Capacity(Resources("cpu", 1), 8, 8, 0), lambda stage, status: None)
        while scheduler._start_ready("mark"):
            yield list(scheduler._running)
            scheduler._running.clear()

    monkeypatch.setattr(Scheduler, "_submit", lambda self, stage, mark: stage.name)
    stages = [stage("time a", True), stage("b"), stage("time b", True), stage("c")]
    assert list(started_together(stages)) == [["b", "c"], ["time a"], ["time b"]]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_it_runs_to_its_table_and_only_once(cli, shared_ray, files, tmp_path):
    splits = {name: toy_documents(6, seed) for seed, name in enumerate(("documents", "val", "test"))}
    corpus = make_parallel(tmp_path / "corpus", **splits, languages=["en", "de"])
    backbone = make_translator("t5", tmp_path / "t5")
    command = ["reproduce", "translate/context", "scale=tiny", f"data={corpus.path}", f"backbone={backbone}"]
    command.append(f"insertion.distil={backbone}")
    refused = cli(*command)
    assert refused.code == 2 and "needs contrast=SOURCE,TARGET,GROUPS" in refused.err

    first = cli(*command, option(files), "--json").json
    table = first["comparison"]
    assert (
        table["systems"] == SYSTEMS and table["baseline"] == "Fine-tuned" and len(states(first, "done")) == 18
    )
    assert table["metrics"] == ["bleu", "chrf++", "term-consistency", "contrast", "speed"]
    contexts = [own["context"] for name in SYSTEMS for own in table["analyses"]["contrast"][name]]
    assert contexts == [0, 1, 0, 1, 1] and table["scores"]["Big BIRD"]["contrast"]["p"] is not None
    assert "hardware:" in table["signatures"]["speed"]
    assert all(name in Path(first["reports"]["markdown"]).read_text("utf-8") for name in SYSTEMS)

    source, target, groups = files
    alone = longloom.contrast(backbone, source, target, groups=groups, languages="en-de", context=1)
    [stored] = outputs(first)["contrast Stock + context"].glob("*-contrast-*.json")
    assert json.loads(stored.read_text("utf-8"))["content"]["margins"] == pytest.approx(
        alone.margins, abs=1e-3
    )

    # A later result in another precision must not take the place of the study's.
    tuned = outputs(first)["fine-tune Fine-tuned, seed 0"]
    longloom.contrast(tuned, source, target, groups=groups, context=0, precision="bf16")
    assert cli("compare", first["results"], "--json").json.items() >= table.items()

    disturbed = [name for name in SYSTEMS if table["scores"][name]["speed"]["missing"]]
    left = states(cli(*command, option(files), "--dry-run", "--json").json, "to do")
    assert [name.removeprefix("time ").removesuffix(", seed 0") for name in left] == disturbed
