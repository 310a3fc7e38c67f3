"""`translate` and `evaluate` with a small random translation model, and the tuning of its end penalty."""

import json
import logging

import pytest

from longloom.data_shards.corpus import write_corpus
from longloom.data_shards.corpus.pieces import END_OF_SLOT
from longloom.eval.evaluators.kinds import request_of_run
from longloom.eval.findings import Findings
from longloom.trainer.tasks.translation.card import TranslationCard
from tests.samples import (
    begun,
    lively_model,
    make_parallel,
    save_model,
    tiny_recipe,
    toy_documents,
    translation_task,
)

SGML = """<srcset setid="toy" srclang="en">
<doc docid="a"><p><seg id="1">red cat & dog</seg>
<seg id="2"></seg></p></doc>
<doc docid="b"><p><seg id="1">old <s> sun</seg></p></doc>
</srcset>
"""


@pytest.fixture(scope="module")
def model(parallel, tmp_path_factory):
    task = translation_task(parallel)
    lively = lively_model(task)
    lively.body.output.bias[END_OF_SLOT] += 2
    return save_model(task, lively, tmp_path_factory.mktemp("translator") / "model")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.sgm").write_text(SGML.replace("<s>", "&lt;s&gt;"))
    return tmp_path / "in.sgm"


def test_json_has_documents_iterations_and_on_request_the_trace(cli, model, source):
    found = cli(
        "translate", model, source, "--json", "--trace", "--end-penalty=50", "--max-iterations=2"
    ).json
    assert [list(map(bool, document)) for document in found["documents"]] == [[True, False], [True]]
    assert found["iterations"] == [2, 2] and found["stopped_at_limit"] == found["passages"] == 2
    assert found["trace"][0][0] == ["", ""] and list(map(len, found["trace"])) == [3, 3]


def test_the_trace_stays_off_standard_output(cli, model, source):
    plain, traced = cli("translate", model, source), cli("translate", model, source, "--trace")
    assert plain.out == traced.out and plain.out.count("\n") == 3
    assert "Document 1\n  0  <s> <s>\n" in traced.err and "Document" not in plain.err


@pytest.mark.parametrize("to", ["sgml", "xml", "jsonl"])
def test_every_format_holds_the_same_translation(cli, model, source, tmp_path, to):
    from tests.sources import sides_of

    out = tmp_path / f"out.{to}"
    found = cli("translate", model, source, f"--to={to}", "--out", out, "--json").json
    (side,) = sides_of(out, "system")
    assert [document.sentences for document in side.documents] == found["documents"]
    assert [document.id for document in side.documents] == ["a", "b"]


def test_several_references_reach_bleu(cli, model, tmp_path):
    (record,) = toy_documents(1, sizes=(3,))

    def evaluated(name, **extra):
        corpus = make_parallel(tmp_path / name, test=[record | extra])
        options = [
            "--actors=0",
            "--metrics=bleu",
            "--end-penalty=3",
            "--out",
            tmp_path / "out.jsonl",
            "--json",
        ]
        return cli("evaluate", model, corpus.path, *options).json

    assert evaluated("one")["metrics"]["bleu"] < 50
    own = json.loads((tmp_path / "out.jsonl").read_text())["translation"]
    both = evaluated("two", references=[own])
    assert both["metrics"]["bleu"] == pytest.approx(100) and "nrefs:2" in both["signatures"]["bleu"]


def test_what_does_not_belong_together_is_refused(cli, model, exported, corpus, parallel, source):
    for arguments, message in [
        (("translate", exported, source), "is for stories"),
        (("generate", model, "Go."), "is for translation"),
        (("evaluate", model, corpus.path), "`longloom prepare parallel`"),
        (("evaluate", exported, parallel.path, "--metrics=ppl"), "`longloom prepare stories`"),
        (("evaluate", model, parallel.path, "--top-p=0.5"), "--top-p does not apply"),
        (("evaluate", exported, corpus.path, "--end-penalty=1"), "--end-penalty does not apply"),
        (("evaluate", model, parallel.path, "--metrics=ppl"), "metrics of translations are"),
        (("translate", model, source, "--out", source), "is an input"),
        (("translate", model, source, "--to=sgm"), "sgml"),
        (("translate", model, source, "--to=xml", "--json"), "--out"),
        (("translate", model, source, "--end-penalty=nan"), "finite"),
    ]:
        outcome = cli(*arguments)
        assert outcome.code == 2 and message in outcome.err and not outcome.out, arguments


def tuned(plan, scores):
    asked = []

    def evaluate(request):
        asked.append((request.split, request.decoding.end_penalty))
        return Findings(1, request.settings(), {"bleu": scores[request.decoding.end_penalty]})

    request_of_run(plan, plan.run.model, 1).tune(plan.recipe, evaluate)
    return TranslationCard.read(plan.run.model).decoding.end_penalty, asked


def test_tuning_reads_validation_data_only_and_again_only_for_other_settings(parallel, tmp_path, caplog):
    plan = begun(tiny_recipe(parallel, tmp_path, evaluation__split="test"))
    save_model(plan.task, plan.task.build_model(), plan.run.model)
    assert tuned(plan, {0: 5, 1: 9, 2: 9}) == (1, [("val", 0), ("val", 1), ("val", 2)])
    assert tuned(plan, {}) == (1, []) and "largest" not in caplog.text
    plan.recipe.plugin_keys["tuning.end_penalties"] = [1, 3]
    assert tuned(plan, {1: 9, 3: 10})[0] == 3 and "largest" in caplog.text
    assert len({found["label"] for _, found in plan.run.stored_evaluations()}) == 2


def test_without_validation_data_the_penalty_is_the_recipes(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    corpus = make_parallel(tmp_path / "corpus", toy_documents(9), test=toy_documents(3))
    plan = begun(tiny_recipe(corpus, tmp_path / "run", decoding__end_penalty=1.5))
    save_model(plan.task, plan.task.build_model(), plan.run.model)
    assert tuned(plan, {}) == (1.5, []) and "not tuned" in caplog.text


def test_tabs_in_a_text_file_lose_nothing(tmp_path):
    from longloom.data_shards.sources.files import File
    from longloom.data_shards.translation_io.input import read_translation_input

    for name, expected in (("steps.txt", "1. Open the lid. 2. Pour."), ("steps.tsv", "Open the lid. Pour.")):
        (tmp_path / name).write_text("1.\tOpen the lid.\n2.\tPour.\n")
        (sentences,) = read_translation_input(File(tmp_path / name)).documents
        assert " ".join(sentences).split() == expected.split()


def test_a_split_without_documents_has_no_document_bleu(cli, model, tmp_path):
    corpus = write_corpus(tmp_path, {"test": {"sentences": toy_documents(3, sizes=(1,))}}, kind="parallel")
    outcome = cli("evaluate", model, corpus.path, "--actors=0", "--metrics=bleu,doc-bleu", "--json")
    assert outcome.json["metrics"]["doc-bleu"] is None
    assert "no documents" in outcome.json["missing"]["doc-bleu"]


def test_a_metric_that_tuning_would_refuse_is_refused_before_training(cli, parallel, tmp_path):
    keys = [f"data={parallel.path}", f"out={tmp_path}/run", "evaluation.actors=0", "evaluation.metrics=blue"]
    outcome = cli("train", "tiny/big-bird", *keys)
    assert outcome.code == 2 and "Did you mean 'bleu'" in outcome.err and not list(tmp_path.iterdir())


def test_figures_from_before_and_after_tuning_again_get_labels_of_their_own(cli, parallel, tmp_path):
    plan = begun(tiny_recipe(parallel, tmp_path, tracking__enabled="false"))
    save_model(plan.task, plan.task.build_model(), plan.run.model)
    for best in (0, 1):
        plan.recipe.plugin_keys["tuning.end_penalties"] = [best]
        tuned(plan, {best: 1})
        assert cli("evaluate", tmp_path, parallel.path, "--actors=0", "--limit=1", "--metrics=chrf").code == 0
    labels = {found["label"] for _, found in plan.run.stored_evaluations()}
    assert "test-1" in labels and len(labels) == 4


def test_marked_phrases_add_no_warnings(cli, model, tmp_path):
    (tmp_path / "in.md").write_text("The *red* cat and the *old* dog.")
    for _ in range(2):  # The second run shows that warnings are on again.
        err = cli("translate", model, tmp_path / "in.md", "--end-penalty=50", "--max-iterations=2").err
        assert err.count("stopped at the limit") == 1 and "1 of 1 passages" in err
