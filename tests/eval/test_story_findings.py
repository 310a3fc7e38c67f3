"""Bits per byte, the judges' metrics and the Golden row."""

import json
import math
import shutil
from dataclasses import replace

import pytest

from longloom.errors import InputError
from longloom.eval.evaluators.kinds import make_request
from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.findings import Findings, digest
from longloom.eval.judges import load_judge
from longloom.eval.stories import score_references
from longloom.launch.evaluation.stored_model import _label
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import Judges, Sampling
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.task import make_task
from tests.samples import make_corpus, save_model, stories, tiny_recipe

ASPECTS = "relatedness", "order"


def request(origin, model, corpus, metrics, **others):
    made = make_request(origin, model=model, step=1, corpus=corpus, split="test", limit=None, metrics=metrics)
    return replace(made, sampling=Sampling(max_tokens=20), **others)


@pytest.fixture
def ask(exported, corpus):
    return lambda *metrics, **others: request(
        StoryCard.read(exported), exported, corpus, list(metrics), **others
    )


@pytest.fixture(scope="module")
def judges(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("judges")
    for seed, aspect in enumerate(ASPECTS):
        keys = [f"data={corpus.path}", "out=unused", f"aspect={aspect}", f"seed={seed}"]
        task = make_task(load_recipe("tiny/judge", keys), corpus)
        save_model(task, task.build_model(), folder / aspect)
    return Judges(*(str(folder / aspect) for aspect in ASPECTS))


def test_bits_per_byte_is_the_loss_of_perplexity_over_the_bytes_that_were_scored(exported, tmp_path):
    texts = [["Ça va.", "猫."], ["Yes.", "No room for this sentence."], ["A first sentence that is cut."]]
    records = [{"prompt": "Go.", "sentences": sentences} for sentences in texts]
    corpus, card = make_corpus(tmp_path / "corpus", records, test=records), StoryCard.read(exported)
    replace(card, max_tokens=20).write(short := shutil.copytree(exported, tmp_path / "short"))
    whole, cut = (evaluate_here(request(card, model, corpus, ["ppl", "bpb"])) for model in (exported, short))
    for findings, sizes in ((whole, [12, 31, 29]), (cut, [12, 4, 16])):
        assert [size for _, size in findings.statistics["bpb"]] == sizes
        bits = math.log2(findings.metrics["ppl"]) * findings.counts["scored_tokens"]
        assert findings.metrics["bpb"] == pytest.approx(bits / sum(sizes))
        assert set(findings.intervals) == {"ppl", "bpb"} and "misspelt_references" not in findings.counts
    assert whole.signatures["bpb"].startswith("bpb|text:whole|markers:no|precision:")
    assert cut.signatures["bpb"].startswith("bpb|text:cut-")


def test_text_that_the_vocabulary_cannot_spell_is_left_out(ask, corpus, monkeypatch, caplog):
    encode = Vocabulary.encode
    monkeypatch.setattr(Vocabulary, "encode", lambda self, text: encode(self, text.replace("g", "")))
    expected = sum("g" in "".join(record["sentences"]) for record in corpus.records("test"))
    findings = evaluate_here(ask("bpb"))
    assert findings.counts["misspelt_references"] == expected > 0 and "leaves them out" in caplog.text
    texts = [" ".join(record["sentences"]) for record in corpus.records("test")]
    assert [size for _, size in findings.statistics["bpb"]] == [0 if "g" in t else len(t) for t in texts]
    assert findings.signatures["bpb"].startswith("bpb|text:cut-")


@pytest.mark.parametrize("metric", ["ppl", "bpb", "order-auc"])
def test_plan_and_write_is_refused_model_metrics_by_its_recipe(corpus, metric):
    recipe = replace(tiny_recipe(corpus, "unused"), task="plan-and-write")
    with pytest.raises(InputError, match=f"has no {metric}.*evaluation.metrics"):
        request(recipe, "unused", corpus, ["d-4", metric]).changed({})


def test_evaluate_and_score_give_each_judges_mean_probability(cli, exported, corpus, judges, tmp_path):
    given = ["--relatedness", judges.relatedness, "--order", judges.order, "--json"]
    out = tmp_path / "stories.jsonl"
    options = [
        "--metrics",
        "relatedness,order",
        "--actors",
        0,
        "--max-tokens",
        20,
        "--batch",
        4,
        "--out",
        out,
    ]
    found, scored = (
        cli("evaluate", exported, corpus.path, *options, *given).json,
        cli("score", out, *given).json,
    )
    samples = [json.loads(line) for line in out.read_bytes().splitlines()]
    for aspect in ASPECTS:
        judge = load_judge(getattr(judges, aspect), aspect)
        mean = sum(judge.scores([story["prompt"]], [story["text"]])[0] for story in samples) / 9
        assert [found["metrics"][aspect], scored["metrics"][aspect]] == pytest.approx([mean] * 2, abs=1e-6)
        assert found["signatures"][aspect] == scored["signatures"][aspect]
        assert judge.signature in found["signatures"][aspect]
    assert "statistics" not in found | scored and set(scored["intervals"]) == set(scored["metrics"])


def test_a_missing_or_wrong_judge_is_found_before_any_work(cli, ask, judges):
    with pytest.raises(InputError, match="--order JUDGE"):
        ask("order").changed({})
    with pytest.raises(InputError, match="not for order"):
        ask("order").changed({"order": judges.relatedness})
    assert "--relatedness JUDGE" in cli("score", __file__, "--metrics", "relatedness").err


def test_only_the_signature_of_a_judge_in_use_counts(ask, judges, tmp_path):
    plain, run = ask("d-4", judges=judges), RunFolder(tmp_path / "run")
    assert list(plain.settings()) == ["corpus", "split", "records", "metrics", "sampling", "teacher"]
    released = plain.corpus.fingerprint, plain.sampling, plain.teacher, "auto"
    assert _label(plain, run) == f"test-9-{digest(repr(released))}"

    moved = Judges(order=str(shutil.copytree(judges.order, tmp_path / "moved")))
    here, there = (ask("order", judges=each) for each in (judges, moved))
    assert (here.settings(), _label(here, run)) == (there.settings(), _label(there, run))

    own = replace(here, sampling=StoryCard.read(here.model).sampling)
    Findings(1, own.settings()).store(run, "test-9")
    assert _label(own, run) == "test-9"
    Findings(1, own.settings() | {"judges": {"order": "another"}}).store(run, "test-9")
    assert _label(own, run).startswith("test-9-")


def test_the_references_are_scored_like_a_system(ask, corpus, judges, tmp_path):
    asked = ask("ppl", "b-1", "lr-2", "d-4", "order", judges=judges, limit=5)
    system, options = evaluate_here(asked), {"teacher": asked.teacher, "judges": judges}
    golden = score_references(corpus, "test", 5, asked.metrics, **options)
    assert list(golden.metrics) == list(golden.intervals) == ["lr-2", "d-4", "order"]
    assert golden.signatures.items() <= system.signatures.items() and golden.step == 0
    assert [story["text"] for story in golden.samples] == [story["reference"] for story in system.samples]
    assert all(
        golden.settings[key] == system.settings[key] for key in ("corpus", "split", "records", "judges")
    )

    other = make_corpus(tmp_path / "other", stories(3, 7), test=stories(9, 2))
    same, longer = (score_references(other, "test", n, ["d-4"], **options).test_set for n in (5, 6))
    assert same == golden.test_set == system.test_set != longer
