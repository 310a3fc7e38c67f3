"""A model knows which texts it was trained on, and no figure on them passes for a held-out one."""

import json
import random
import shutil
from hashlib import blake2b
from pathlib import Path
from types import SimpleNamespace
from zlib import crc32

import pytest

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError
from longloom.eval.evaluators.kinds import request_of_run
from longloom.launch.ray.actors import Actors
from longloom.trainer.plan import Run
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import training_stream
from tests.faults.test_near_copies import edited, sentences
from tests.judges import judge_recipe, lively_judge
from tests.samples import losses, make_corpus, make_parallel, tiny_recipe
from tests.training import killed_after, train_all

QUICK = {"hint__similarity_weight": 0, "hint__order_weight": 0, "batch": 4, "keep_checkpoints": 9}
RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"


def record(story):
    return {"prompt": story[0], "sentences": story[1:]}


def new_stories(count, seed):
    chance = random.Random(seed)
    return [record(sentences(chance, 4, words=8)) for _ in range(count)]


def new_documents(count, seed, size=3):
    chance = random.Random(seed)
    return [{side: sentences(chance, size, words=4) for side in ("source", "target")} for _ in range(count)]


def drawn(recipe, corpus, steps):
    stream = training_stream(recipe, corpus)
    return [draw.entry.record for step in range(1, steps + 1) for draw in stream.draws(step)]


@pytest.fixture(scope="module")
def runs(shared_ray, tmp_path_factory):
    """Models that have read a part of their corpora, and on two workers a resumed and a fine-tuned one."""
    root = tmp_path_factory.mktemp("trained-on")
    corpus = make_corpus(root / "c", new_stories(40, 0), new_stories(4, 1), new_stories(4, 2), shard_size=7)
    parallel = make_parallel(root / "p", new_documents(8, 0), new_documents(8, 1, 1), languages=["en", "de"])
    lone = make_corpus(root / "lone", [record(sentences(random.Random(n), 2)) for n in range(4)])
    story = tiny_recipe(corpus, root / "story", steps=4, checkpoint_every=2, **QUICK)
    judge = judge_recipe(corpus, root / "judge", steps=4, batch=4)
    translator = tiny_recipe(parallel, root / "translator", steps=4, batch=4)
    unordered = tiny_recipe(lone, root / "unordered", steps=2, **QUICK | {"hint__order_weight": 0.1})
    train_all([story, judge, translator, unordered], 1, root)

    seen = drawn(story, corpus, 4)
    test = [seen[3], *new_stories(2, 5), seen[4]]
    later = make_corpus(root / "later", new_stories(8, 3), seen[:3] + new_stories(3, 4), test)
    clean = make_corpus(root / "clean", new_stories(8, 3), new_stories(3, 4))
    resumed = killed_after(root / "story", root / "resumed", 2)
    shutil.rmtree(resumed / "model")
    recipes = [
        tiny_recipe(corpus, resumed, steps=4, checkpoint_every=2, workers=2, **QUICK),
        tiny_recipe(later, root / "tuned", init=root / "story", steps=2, workers=2, **QUICK),
        tiny_recipe(clean, root / "tuned-clean", init=root / "story", steps=2, workers=2, **QUICK),
        tiny_recipe(clean, root / "old", init=RELEASED / "run", steps=2, workers=2, max_tokens=64, **QUICK),
    ]
    train_all(recipes, 2, root)
    return SimpleNamespace(
        root=root, corpus=corpus, parallel=parallel, seen=seen, judged=drawn(judge, corpus, 4)
    )


@pytest.fixture
def evaluate(cli, runs, tmp_path):
    """A copy of a run's last checkpoint, on a new corpus whose test split is given."""

    def run(name, test, *options, **facts):
        checkpoints = RunFolder(runs.root / name).checkpoints
        model = tmp_path / name
        shutil.copytree(checkpoints.folder(checkpoints.steps()[-1]), model, dirs_exist_ok=True)
        folder = tmp_path / f"corpus-{len(list(tmp_path.iterdir()))}"
        if name == "translator":
            make_parallel(folder, test, test=test, **facts)
            options = "--metrics=chrf", "--max-iterations=1", *options
        else:
            make_corpus(folder, test, test=test, **facts)
            options = ("--metrics=accuracy" if name == "judge" else "--metrics=ppl"), *options
        return cli("evaluate", model, folder, "--actors=0", "--precision=fp32", "--json", *options)

    return run


def test_a_split_that_was_trained_on_is_refused_and_stays_out_of_the_card(cli, runs, tmp_path):
    corpus = make_corpus(tmp_path / "c2", new_stories(2, 9), test=runs.seen[:5] + new_stories(5, 8))
    run = RunFolder(shutil.copytree(runs.root / "story", tmp_path / "run"))
    card = (run.model / "README.md").read_text()
    outcome = cli("evaluate", run.path, corpus.path, "--metrics=ppl", "--actors=0")
    assert outcome.code == 2 and "5 of 10" in outcome.err and "--leave-out-trained" in outcome.err
    assert (run.model / "README.md").read_text() == card and not list(run.stored_evaluations())


def test_leaving_them_out_gives_the_figure_of_the_others_and_marks_it(evaluate, runs):
    others = new_stories(3, 8)
    mixed = [runs.seen[0], others[0], runs.seen[1], *others[1:]]
    found, expected = evaluate("story", mixed, "--leave-out-trained").json, evaluate("story", others).json
    assert found["metrics"]["ppl"] == pytest.approx(expected["metrics"]["ppl"], rel=1e-4)
    assert (
        found["test_set"]
        == expected["test_set"]
        != evaluate("story", mixed, "--split=train").json["test_set"]
    )
    assert found["signatures"]["ppl"] == expected["signatures"]["ppl"] + "|left_out:2"
    assert (found["counts"]["left_out_as_trained_on"], expected["counts"]["trained_on"]) == (2, 0)
    assert "none is left" in evaluate("story", runs.seen[:2], "--leave-out-trained").err


def test_one_in_a_hundred_is_counted_and_the_split_stays_whole(evaluate, runs):
    counts = evaluate("story", runs.seen[:1] + new_stories(99, 8)).json["counts"]
    assert (counts["texts"], counts["trained_on"]) == (100, 1)
    assert evaluate("story", runs.seen[:1] + new_stories(98, 8)).code == 2


def test_exactly_the_records_that_training_has_read_are_counted(evaluate, runs):
    found = evaluate("story", list(runs.corpus.records("train")), "--split=train").json
    assert found["counts"]["trained_on"] == len(runs.seen) == 16


def test_near_copies_are_found_in_another_style(evaluate, runs):
    chance, style = random.Random(0), Conventions(lower_case=True, spaced_punctuation=True)
    changed = [edited(chance, [story["prompt"], *story["sentences"]], 1) for story in runs.seen]
    test = [record(style.restyle(story + sentences(chance, 2))[0]) for story in changed]
    assert "16 of 20" in evaluate("story", test + new_stories(4, 8), conventions=style).err


def test_judges_and_translators_know_their_texts_too(evaluate, runs):
    assert "3 of 5" in evaluate("judge", runs.judged[:3] + new_stories(2, 8)).err
    document, *_, sentence = runs.parallel.records("train")
    fresh = new_documents(4, 8)
    extended = {side: sentence[side] + fresh[3][side] for side in sentence}
    assert "2 of 5" in evaluate("translator", [document, extended, *fresh[:3]]).err


def test_a_translator_is_refused_on_other_languages(evaluate):
    outcome = evaluate("translator", new_documents(2, 8), languages=["de", "en"])
    assert outcome.code == 2 and "translates en-de" in outcome.err


def test_the_digests_are_the_same_after_resuming_on_more_workers_and_hold_no_words(runs):
    folders = [RunFolder(runs.root / name).checkpoints.folder(4) for name in ("story", "resumed")]
    for name in ("trained_on.json", "trained_on.safetensors"):
        first, second = ((folder / name).read_bytes() for folder in folders)
        assert first == second
        assert not any(word.encode() in first for word in runs.seen[0]["sentences"][0].split())


def test_the_texts_of_init_are_inherited(evaluate, runs):
    assert "4 of 5" in evaluate("tuned", runs.seen[:2] + new_stories(2, 3) + new_stories(1, 8)).err


def test_the_validation_loss_leaves_out_what_init_was_trained_on(runs):
    expected = losses(runs.root / "tuned-clean", "val_loss")[2]
    assert losses(runs.root / "tuned", "val_loss")[2] == pytest.approx(expected, rel=1e-5)
    assert losses(runs.root / "tuned", "val_left_out_as_trained_on") == {2: 3}


def test_a_runs_own_evaluation_leaves_out_what_init_was_trained_on(runs):
    run = RunFolder(runs.root / "tuned")
    recipe = load_recipe(run.recipe, ["evaluation.split=test", "evaluation.metrics=[ppl,b-1]"])
    with Actors(1) as actors:
        request = request_of_run(Run(recipe, Corpus(recipe.data), run), run.model, 2)
        found = actors.evaluate(request, lambda done: None)
    assert [story["prompt"] for story in found.samples] == [story["prompt"] for story in new_stories(2, 5)]
    assert all(signature.endswith("|left_out:2") for signature in found.signatures.values())


def test_the_card_says_what_is_known_of_the_training_texts(runs):
    story, old = ((runs.root / name / "model" / "README.md").read_text() for name in ("story", "old"))
    assert f"16 of the corpus `{runs.corpus.fingerprint}`" in story and "unknown" not in story
    assert "unknown" in old


def test_digests_in_any_order_and_grouping_give_one_set(monkeypatch):
    from longloom.data_shards.leaks import digests

    monkeypatch.setattr(digests, "_STORIES_TOGETHER", 7)
    chance = random.Random(0)
    stories = [record(sentences(chance, chance.randint(1, 40), chance.randint(1, 9))) for _ in range(50)]
    singles = sorted((digests.Digests.of([story]) for story in stories), key=lambda own: own.whole[0])
    twice = chance.sample(stories * 2, 100)
    union = digests.Digests.union([digests.Digests.of(twice[:33]), digests.Digests.of(twice[33:])])
    assert union.grams.tolist() == [gram for own in singles for gram in own.grams.tolist()]
    starts = [story | {"sentences": story["sentences"][:10]} for story in stories]
    long = {index for index, story in enumerate(starts) if len(" ".join(story["sentences"]).split()) >= 70}
    assert long and long <= union.find(starts + new_stories(50, 1)) <= set(range(50))


def test_the_stored_digests_keep_their_definition_in_every_style():
    from longloom.data_shards.leaks.digests import Digests

    prose = Digests.of([record(["Tom didn’t go.", "“It's late,” he said."])])
    styled = Digests.of([record(["[MALE] did n't go .", '" it \'s late , " he said .'])])
    words = ["name", "didn", "t", "go", "it", "s", "late", "he", "said"]
    expected = [crc32(" ".join(words[start : start + 6]).encode()) for start in range(4)]
    assert prose.grams.tolist() == styled.grams.tolist() == expected
    assert styled.whole.tolist() == [int(blake2b(" ".join(words).encode(), digest_size=8).hexdigest(), 16)]


def test_a_run_with_nothing_left_to_measure_is_refused_before_training(runs, tmp_path):
    from longloom.trainer.record.overlap import check_origin

    corpus = make_corpus(tmp_path / "c", new_stories(4, 8), runs.seen[:3])
    for origin in (
        {"init": runs.root / "story"},
        {"backbone": runs.root / "story/model", "pretrained": True},
    ):
        with pytest.raises(InputError, match="3 of 3 records of the val split"):
            check_origin(tiny_recipe(corpus, tmp_path / "run", **origin), corpus)


def test_a_released_model_and_its_heirs_say_unknown(cli, evaluate, tmp_path):
    model = shutil.copytree(RELEASED / "run" / "model", tmp_path / "released")
    counts = cli("evaluate", model, RELEASED / "corpus", "--metrics=ppl", "--actors=0", "--json").json[
        "counts"
    ]
    assert "trained_on" not in counts and counts["unknown_if_trained_on"] == counts["texts"]
    counts = evaluate("old", new_stories(2, 3) + new_stories(3, 8), "--split=train").json["counts"]
    assert (counts["trained_on"], counts["unknown_if_trained_on"]) == (2, 3)


def test_a_released_corpus_is_checked_against_its_own_model(cli, runs, tmp_path):
    """Its splits were not searched for near-copies, so the fingerprint alone does not clear it."""
    from longloom.data_shards.leaks.digests import Digests
    from longloom.trainer.record.trained_on import TrainingRecord

    corpus = make_corpus(tmp_path / "c", runs.seen, test=runs.seen[:2])
    model = shutil.copytree(runs.root / "story" / "model", tmp_path / "model")
    trained = TrainingRecord(corpus, None)
    trained.add([Digests.of(runs.seen)])
    trained.write(model)
    manifest = json.loads((corpus.path / "manifest.json").read_text())
    del manifest["splits_are_apart"]
    (corpus.path / "manifest.json").write_text(json.dumps(manifest))
    assert "2 of 2" in cli("evaluate", model, corpus.path, "--metrics=ppl", "--actors=0").err


@pytest.mark.parametrize("name", ["trained_on.json", "trained_on.safetensors"])
def test_damaged_digests_are_named(cli, runs, tmp_path, name):
    model = shutil.copytree(runs.root / "story" / "model", tmp_path / "model")
    (model / name).write_bytes((model / name).read_bytes()[:-9])
    outcome = cli("evaluate", model, runs.root / "later", "--metrics=ppl", "--actors=0")
    assert outcome.code == 2 and name in outcome.err and "damaged" in outcome.err


def test_a_loss_that_got_no_example_is_named_at_the_end(runs):
    assert "loss_order is on, but no record" in RunFolder(runs.root / "unordered").worker_warnings.read_text()
    assert not RunFolder(runs.root / "story").take_worker_warnings()


def test_a_judge_with_nothing_to_measure_has_no_accuracy(cli, runs, tmp_path):
    lively_judge(runs.corpus, tmp_path / "judge", aspect="order")
    corpus = make_corpus(tmp_path / "c", [], test=[{"prompt": "One.", "sentences": ["Two."]}])
    found = cli("evaluate", tmp_path / "judge", corpus.path, "--actors=0", "--json").json
    assert found["metrics"]["accuracy"] is None and "negative" in found["missing"]["accuracy"]


def test_a_judge_is_as_accurate_on_the_same_stories_in_another_style(cli, runs, tmp_path):
    lively_judge(runs.corpus, tmp_path / "judge", aspect="order")
    style, prose = Conventions(lower_case=True, spaced_punctuation=True), new_stories(40, 8)
    styled = [record(style.restyle([story["prompt"], *story["sentences"]])[0]) for story in prose]
    make_corpus(tmp_path / "prose", [], test=prose)
    make_corpus(tmp_path / "styled", [], test=styled, conventions=style)
    first, second = (
        cli("evaluate", tmp_path / "judge", tmp_path / name, "--actors=0", "--precision=fp32", "--json").json
        for name in ("prose", "styled")
    )
    assert first["metrics"] == second["metrics"]
