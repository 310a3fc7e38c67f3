"""What a study will do, found without running it."""

import pytest

from longloom.data_shards.corpus import write_corpus
from longloom.errors import InputError
from longloom.launch.studies.config import configure_study
from longloom.launch.studies.data_stages import prepare_stage
from longloom.launch.studies.graph import Graph
from longloom.launch.studies.scheduler import longest_way_first
from longloom.launch.studies.study_file import bundled_studies, load_study
from longloom.trainer.tasks.hint.task import HintKeys, HintLosses
from tests.samples import stories

TABLE_2 = [
    *("Seq2Seq", "Plan&Write", "GPT-2", "BART", "BART-MTL", "BART-Post", "HINT"),
    *("HINT w/o Sen", "HINT w/o Dis", "HINT w/o Sen&Dis", "BART w/ aux", "HINT w/ aux", "Golden"),
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config(*overrides, study="hint/table-2"):
    return configure_study(load_study(study), overrides)


def graph(*overrides, study="hint/table-2"):
    made = config(*overrides, study=study)
    return Graph(made, {key: prepare_stage(made, key) for key in made.corpora})


def marks(*overrides, study="hint/table-2"):
    return {stage.name: stage.fingerprint for stage in graph(*overrides, study=study).stages}


@pytest.mark.parametrize("study", sorted(bundled_studies()))
def test_every_study_has_a_dry_run_at_every_scale(cli, tmp_path, study):
    paper, small, tiny = (
        cli("reproduce", study, *scale, "--dry-run", "--json").json
        for scale in ([], ["scale=small"], ["scale=tiny"])
    )
    assert tiny["systems"] == paper["systems"]
    assert paper["seconds"] > 10 * small["seconds"] > 0 and paper["bytes"] > small["bytes"] > 0
    assert (paper["seeds"], small["seeds"]) == ([0, 1, 2], [0])
    earlier = set()
    for stage in paper["stages"]:
        assert set(stage["needs"]) <= earlier and stage["state"] == "to do"
        earlier.add(stage["name"])
    assert not any(tmp_path.iterdir())


def test_table_2_has_the_papers_rows_and_shares_its_post_training(cli):
    outline = cli("reproduce", "hint/table-2", "seeds=0,1", "--dry-run", "--json").json
    kinds = [stage["kind"] for stage in outline["stages"]]
    assert outline["systems"] == TABLE_2
    counts = {"prepare": 2, "teacher": 2, "judge": 2, "post-train": 10, "fine-tune": 24, "evaluate": 25}
    assert {kind: kinds.count(kind) for kind in kinds} == counts
    needs = {stage["name"]: stage["needs"] for stage in outline["stages"]}
    assert needs["fine-tune HINT w/ aux, seed 1"] == [
        "prepare data",
        "post-train HINT, seed 1",
        "teacher data",
    ]
    assert needs["evaluate BART, seed 0"] == ["fine-tune BART, seed 0", "judge relatedness", "judge order"]
    assert "evaluate Golden" in cli("reproduce", "hint/table-2", "scale=small", "--dry-run").out


def test_a_prepared_corpus_costs_nothing_to_prepare(cli, corpus):
    outline = cli("reproduce", "hint/table-2", f"data={corpus.path}", "--dry-run", "--json").json
    costs = {stage["name"]: (stage["seconds"], stage["bytes"]) for stage in outline["stages"]}
    assert costs["prepare data"] == (0, 0) and min(costs["prepare books"]) > 0


def test_studies_share_stages():
    two, three, six, seven = (marks("seeds=0", study=f"hint/table-{n}") for n in (2, 3, 6, 7))
    assert three["post-train HINT, seed 0"] == two["post-train HINT, seed 0"]
    assert three["fine-tune HINT, seed 0"] != two["fine-tune HINT, seed 0"]
    assert {name for name, mark in six.items() if mark not in two.values()} == {
        f"evaluate {system}, seed 0" for system in ("BART", "BART-Post", "HINT")
    } | {"teacher books"}
    assert seven["fine-tune Δ=0.1, seed 0"] == two["fine-tune HINT, seed 0"]
    assert seven["fine-tune Δ=1.0, seed 0"] == two["fine-tune HINT w/o Sen, seed 0"]


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ("workers=4", ""),
        ("log_every=7", ""),
        ("out=elsewhere", ""),
        ("limit=9", "evaluate BART, evaluate HINT"),
        ("hint.fine-tune.sampling.top_p=0.5", "evaluate HINT"),
        ("teacher=other", "teacher books, evaluate BART, post-train HINT, fine-tune HINT, evaluate HINT"),
        ("sampling.top_p=0.5", "evaluate BART, evaluate HINT"),
        ("judge.lr=1e-6", "judge relatedness, judge order, evaluate BART, evaluate HINT"),
        ("bart.fine-tune.steps=9", "fine-tune BART, evaluate BART"),
        ("post-train.lr=1e-6", "teacher books, post-train HINT, fine-tune HINT, evaluate HINT"),
    ],
)
def test_a_change_redoes_what_depends_on_it_and_no_more(change, redone):
    before, after = (marks("seeds=0", "systems=bart,hint", *more) for more in ([], [change]))
    assert ", ".join(name.split(",")[0] for name in before if before[name] != after[name]) == redone


def test_an_override_leaves_a_system_what_it_is():
    made = config("backbone=google-t5/t5-small", "hint.margin=0.5", "workers=2", "lr=1e-4")
    assert made.systems["HINT"]["post-train"].backbone == "google-t5/t5-small"
    assert made.systems["GPT-2"]["fine-tune"].backbone == "openai-community/gpt2"
    assert made.systems["HINT w/o Dis"]["post-train"].keys(HintKeys).hint == HintLosses(0, 0.1, 0.5)
    assert made.systems["BART"]["fine-tune"].keys(HintKeys).hint == HintLosses(0, 0, 0.5)
    judge = made.judges["order"]
    assert (judge.values()["aspect"], judge.workers, judge.backbone) == (
        "order",
        2,
        "FacebookAI/roberta-base",
    )
    assert "backbone=google-t5/t5-small" in made.title and "workers" not in made.title


def test_a_smaller_model_keeps_the_difference_between_the_systems():
    baseline, big_bird = (
        s["train"] for s in config("scale=small", study="big-bird/table-1").systems.values()
    )
    assert baseline.random_model.width == big_bird.random_model.width == 128
    assert [own.values()["translation.sentence_positions"] for own in (baseline, big_bird)] == [False, True]


def test_the_longest_chain_starts_first():
    stages = graph("seeds=0", "systems=bart,hint", "metrics=ppl").stages
    seconds = {"fine-tune BART, seed 0": 5, "post-train HINT, seed 0": 3, "fine-tune HINT, seed 0": 3}
    ordered = [stage.name for stage in longest_way_first(stages, lambda stage: seconds.get(stage.name, 0))]
    assert [name for name in ordered if name in seconds] == [
        *("post-train HINT, seed 0", "fine-tune BART, seed 0", "fine-tune HINT, seed 0")
    ]


def test_seeds_differ_in_training_and_sampling_and_share_a_label():
    first, second = graph("seeds=3,5", "systems=hint").evaluations
    assert [(s.recipe.seed, s.recipe.sampling.seed) for s in (first, second)] == [(3, 3), (5, 5)]
    assert first.model.recipe.init != second.model.recipe.init and first.label == second.label


def test_a_corpus_from_files_is_known_by_their_content(tmp_path):
    (file := tmp_path / "a.txt").write_text("Ann ran. Bo sat.\n")

    def mark(*more):
        return prepare_stage(config(f"data={file}", "scale=small", *more), "data").fingerprint

    first = mark()
    assert mark() == first != mark("data.paper-style=true")
    file.write_text("Ann ran. Bo fell.\n")
    assert (second := mark()) != first
    file.with_suffix(".target").write_text("The other half of a pair.\n")
    assert mark() != second


def test_a_corpus_from_files_keeps_the_fingerprint_that_a_release_gave_it(tmp_path):
    for name in ("a.txt", "b.txt", "v.txt", "m.txt"):
        (tmp_path / name).write_text(f"Ann ran {name}. Bo sat.\n")
    options = "val=v.txt,b.txt paper-style=true undo=false male_names=m.txt story-column=a,b"
    options += " allow=losses,pieces max-sentences=05 seed=0 teacher=x"
    keys = [f"data.{option}" for option in options.split()]
    stage = prepare_stage(config("data=a.txt,b.txt", *keys, study="hint/table-3"), "data")
    assert stage.fingerprint == "db12a8a2ca0e"
    assert stage.options["val"] == [tmp_path / "v.txt", tmp_path / "b.txt"]
    assert (stage.options["max_sentences"], stage.options["story_column"]) == (5, ["a", "b"])


def test_the_corpus_teacher_counts(tmp_path):
    found = []
    for name in ("one", "other"):
        write_corpus(
            tmp_path / name, {"train": stories(3), "test": stories(2)}, kind="stories", teacher=f"lab/{name}"
        )
        found.append(marks("seeds=0", "systems=bart,bart-w-aux", "metrics=ppl", f"data={name}"))
    assert [name for name in found[0] if found[0][name] == found[1][name]] == [
        *("prepare data", "fine-tune BART, seed 0")
    ]


def test_systems_that_share_a_run_are_sampled_each_in_its_own_way(tmp_path):
    (study := tmp_path / "own.yaml").write_text(
        "extends: hint/table-2\nsettings: {baseline: wide, metrics: d-4}\n"
        "systems: {wide: {fine-tune: hint/roc}, narrow: {fine-tune: hint/roc sampling.top_p=0.3}}\n"
    )
    wide, narrow = graph("seeds=0", study=str(study)).evaluations
    assert wide.model is narrow.model and wide.fingerprint != narrow.fingerprint
    assert (wide.recipe.sampling.top_p, narrow.recipe.sampling.top_p) == (0.9, 0.3)


def test_a_run_is_finished_only_by_its_own_record_and_tuning():
    def run(*more):
        return graph("scale=small", *more, study="big-bird/table-1").runs[0]

    first, retuned = run(), run("tuning.end_penalties=0,9")
    first.run.model.mkdir(parents=True)
    (first.run.model / "longloom.json").touch()
    assert not first.is_finished()
    first.finish(first.tuning, 1.0)
    assert run().is_finished() and retuned.output == first.output and not retuned.is_finished()
    first.begin()
    assert not run().is_finished()


def test_a_title_holds_no_password():
    assert "secret" not in config("teacher=https://me:secret@127.0.0.1/teacher").title


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["hint/table2"], "Did you mean 'hint/table-2'"),
        (["hint/table-2", "scale=smal"], "Did you mean 'small'"),
        (["hint/table-2", "systems=BRAT,HINT"], "Did you mean 'bart'"),
        (["hint/table-2", "systems=Golden"], "No system is trained"),
        (["hint/table-2", "systems=HINT", "baseline=BART"], "not among the systems"),
        (["hint/table-2", "seed=1"], "seeds=0,1,2"),
        (["hint/table-2", "hint.order_weight=0.5"], "one system at a time"),
        (["hint/table-7", "post-train.hint.margin=0.3"], "delta-0-01.post-train.hint.margin"),
        (["hint/table-2", "judge.device=cpu"], "for the whole study"),
        (["hint/table-2", "metrics=ppl"], "Plan&Write has none"),
        (["hint/table-2", "hint.fine-tune.max_tokens=64"], "HINT has its own max_tokens"),
        (["hint/table-2", f"data={','.join(['a-long-name-of-a-file.csv'] * 15)}"], "there is no"),
        (["hint/table-2", "seeds=one"], "Command line: 'seeds' cannot be 'one'"),
        (["hint/table-2", "seeds="], "Give a value"),
        (["hint/table-2", "limit=0"], "greater than or equal to 1"),
        (["hint/table-2", "split=tset"], "Did you mean 'test'"),
        (["hint/table-2", "finetune.steps=3"], "Did you mean 'fine-tune.steps'"),
        (["hint/table-2", "fine-tune.lr=-1"], "lr is -1,"),
        (["hint/table-2", "data=missing.csv"], "missing.csv"),
        (["hint/table-2", "data=.", "data.splitt=1"], "Did you mean 'data.split'"),
        (["hint/table-2", "data=.", "data.shard-size=many"], "Give a whole number"),
        (["hint/table-2", "data=.", "data.marks=d"], "applies to parallel, not to stories"),
        (["hint/table-2"], "needs data=PATH"),
    ],
)
def test_bad_input_is_named(cli, tmp_path, arguments, said):
    outcome = cli("reproduce", *arguments)
    assert outcome.code == 2 and said in outcome.err
    assert not any(tmp_path.iterdir())


def test_inherited_settings_go_with_the_system_or_phase_that_they_are_for(tmp_path):
    (study := tmp_path / "own.yaml").write_text(
        "extends: hint/table-2\nsettings: {metrics: ppl}\nsystems: {BART: {fine-tune: hint/roc}}\n"
        "phases: {fine-tune: {corpus: data, recipe: hint/roc}}\n"
    )
    for scale, steps in (("tiny", 2), ("small", 200)):
        assert config(f"scale={scale}", study=str(study)).systems["BART"]["fine-tune"].steps == steps
    with pytest.raises(InputError, match="is not a key"):
        config("gpt-2.fine-tune.lr=1", study=str(study))


def test_a_users_study_extends_a_bundled_one(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "fast.yaml").write_text("extends: hint/roc\nlr: 1e-3\n")
    (study := tmp_path / "own" / "rates.yaml").write_text(
        "extends: hint/table-2\npaper: ''\nsettings: {baseline: slow, metrics: [ppl]}\n"
        "systems:\n  slow: {fine-tune: hint/roc lr=1e-5}\n  fast: {fine-tune: fast.yaml}\n"
    )
    made = config("scale=small", study=str(study))
    assert [steps["fine-tune"].lr for steps in made.systems.values()] == [1e-5, 1e-3]
    assert (made.limit, made.judges, list(made.corpora), made.study.paper) == (1000, {}, ["data"], "")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("title: a\n", "has no corpora"),
        ("- a\n", "key: value"),
        ("sytems: {}\n", "Did you mean 'systems'"),
        ("title: a\ntitle: b\n", "line 2"),
        ("extends: own.yaml\n", "extends itself"),
        ("format_version: 99\n", "Upgrade Longloom"),
        ("extends: hint/table-2\nsystems: {A: {finetune: hint/roc}}\n", "Did you mean 'fine-tune'"),
        ("extends: hint/table-2\nsystems: {A b: {}, a-B: {}}\n", "a name with letters"),
        (
            "extends: hint/table-2\ncorpora: {data: {kind: stories, records: x}}\n",
            "line 2: 'corpora.data.records' cannot",
        ),
        ("corpora:\n  data:\n    kind: story\n", "line 3: .*Did you mean 'stories'"),
        ("phases:\n  v1.0:\n    corpus: data\n    recipy: a\n", "line 4: 'phases.v1.0.recipy'.*'recipe'"),
        ("phases:\n  train: {corpus: data}\n", "line 2: 'phases.train.recipe' is missing"),
        ("systems: [A, B]\n", "line 1: 'systems' .*'key: value'"),
        ("systems:\n  A: {train: it's}\n", "line 2: .*close all quotes"),
        ("settings:\n  hint: {margin: 1}\n", "line 2: 'settings.hint' .*a value or a list"),
        ("extends: [a, b]\n", "line 1: 'extends' takes one name"),
    ],
)
def test_a_bad_study_file_is_named(tmp_path, text, said):
    (study := tmp_path / "own.yaml").write_text(text)
    with pytest.raises(InputError, match=said) as refusal:
        load_study(str(study))
    assert "own.yaml" in str(refusal.value)
