"""`longloom contrast`, against the loss of `transformers`, and its way into a run's record."""

import pytest
import torch

import longloom
from longloom.errors import InputError
from longloom.launch.tracking.download import download_run
from longloom.launch.tracking.store import open_store
from longloom.trainer.run_folder import RunFolder
from tests.contrastive import write_files, write_toy_test
from tests.translators import ENGLISH, GERMAN, Stock, make_translator

# By number: the context, the tested sentence, and the wrong translations.
GROUPS = [(0, 2, (3, 0)), (1, 0, (2,)), (2, 1, (0, 2, 3)), (1, 3, (1, 2))]


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return make_translator("t5", tmp_path_factory.mktemp("t5"))


@pytest.fixture
def files(tmp_path):
    source, target, starts = [], [], [0]
    for before, tested, wrong in GROUPS:
        source += [f"{ENGLISH[before]} <SEP> {ENGLISH[tested]}"] * (1 + len(wrong))
        target += [f"{GERMAN[before]} <SEP> {GERMAN[number]}" for number in (tested, *wrong)]
        starts.append(len(source))
    return write_files(tmp_path, source, target, starts)


@torch.no_grad()
def margins_by_transformers(folder, context):
    oracle = Stock("t5", folder)

    def score(before, tested, candidate):
        source = oracle.source(" ".join([ENGLISH[before]] * context + [ENGLISH[tested]]))
        labels = [*oracle.target(" ".join([GERMAN[before]] * context + [GERMAN[candidate]])), oracle.end]
        return -oracle.model(torch.tensor([source]), labels=torch.tensor([labels])).loss.item() * len(labels)

    # The context's own probability is the same for all candidates, and cancels.
    return [score(b, t, t) - max(score(b, t, other) for other in wrong) for b, t, wrong in GROUPS]


@pytest.mark.parametrize("context", [0, 1])
def test_a_pretrained_models_margins_are_those_of_transformers(stock, files, context):
    source, target, groups = files
    found = longloom.contrast(stock, source, target, groups=groups, languages="en-de", context=context)
    expected = margins_by_transformers(stock, context)
    assert found.margins == pytest.approx(expected, abs=1e-3)
    assert 0 < found.metrics["accuracy"] == sum(margin > 0 for margin in expected) / 4 < 1
    assert f"|context:{context}|score:log-probability|" in found.signatures["accuracy"]


def test_the_command_tests_contexts_against_the_first_and_saves_them_for_compare(cli, stock, files, tmp_path):
    command = ["contrast", stock, *files[:2], "--groups", files[2], "--languages", "en-de"]
    outcome = cli(*command, "--context", "0,5", "--out", tmp_path / "both.json", "--json")
    assert "--context 5 is scored as 1" in outcome.err
    alone, helped = outcome.json["contexts"]
    assert (alone["context"], alone["p"], outcome.json["context"]) == (0, None, 1)
    assert outcome.json["metrics"] == {"accuracy": helped["accuracy"]}
    assert helped["difference"] == helped["accuracy"] - alone["accuracy"] and 0 < helped["p"] <= 1

    assert "95% interval" in cli(*command, "--context", "0", "--out", tmp_path / "alone.json").out
    scores = cli("compare", tmp_path / "alone.json", tmp_path / "both.json", "--json").json["scores"]
    assert (scores["alone"]["contrast"]["value"], scores["both"]["contrast"]["p"]) == (
        alone["accuracy"],
        helped["p"],
    )


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--context", "one"], "--context is 'one'"),
        (["--context", "-1"], "at least 0"),
        (["--groups", "none.txt"], "none.txt does not exist"),
        (["--precision", "fp8"], "no precision"),
    ],
)
def test_bad_options_are_refused(cli, stock, files, more, said):
    outcome = cli("contrast", stock, *files[:2], "--groups", files[2], "--languages", "en-de", *more)
    assert outcome.code == 2 and said in outcome.err


def test_a_story_model_is_refused(exported, files):
    with pytest.raises(InputError, match="Name one for translation"):
        longloom.contrast(exported, *files[:2], groups=files[2])


@pytest.mark.slow
def test_a_runs_result_joins_its_card_mlflow_and_its_bleu(parallel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"steps": 2, "cluster": "none", "tuning.end_penalties": [], "evaluation.actors": 0}
    run = longloom.train("tiny/big-bird", data=parallel, out="run", **keys)
    evaluated = longloom.evaluate(run, parallel, metrics="bleu,chrf++", limit=2, cluster="none")
    source, target, groups = write_toy_test(tmp_path)
    found = longloom.contrast(run, source, target, groups=groups)
    assert (found.step, found.context) == (2, 1)
    assert "each-token-given-all-others" in (tmp_path / "run" / "model" / "README.md").read_text("utf-8")

    client, experiment = open_store(f"sqlite:///{tmp_path}/mlflow.db", "longloom")
    [mirrored] = client.search_runs([experiment])
    [(_, stored)] = RunFolder("run").stored_analyses()
    assert mirrored.data.metrics[f"{stored['label']}/accuracy"] == found.metrics["accuracy"]
    assert mirrored.data.metrics["test-2/chrfpp"] == evaluated.metrics["chrf++"]
    for name in (run, mirrored.info.run_id):
        scores = longloom.compare(name).scores["run"]
        assert list(scores) == ["bleu", "chrf++", "contrast"]
        assert scores["contrast"]["value"] == found.metrics["accuracy"]

    RunFolder("run").metrics.append({"step": 2, "chrf++": 12.5})
    longloom.contrast(run, source, target, groups=groups, context=0)
    assert [line.get("chrf++") for line in download_run(mirrored.info.run_id, tmp_path / "d").metrics.read()][
        -1
    ] == 12.5
