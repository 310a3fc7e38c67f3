"""`longloom.train` and `longloom.evaluate` give what their commands print."""

import json
import logging
import os
import sys
from pathlib import Path

import pytest
import yaml

import longloom
from tests.processes import LOOPBACK_ONLY, json_objects, running

KEYS = {"steps": 2, "device": "cpu", "cluster": "none", "evaluation.actors": 0, "tracking.enabled": False}


@pytest.fixture(scope="module")
def result(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("api") / "<run>"
    return longloom.train("tiny/hint", data=corpus, out=out, hint={"order_weight": 0}, **KEYS)


def stored_keys(result):
    return yaml.safe_load(Path(result, "recipe.yaml").read_text(encoding="utf-8"))


def test_train_returns_the_commands_json_as_attributes(result, cli):
    printed = cli("train", Path(result, "recipe.yaml"), "--json").json
    assert printed == result.to_json() == {key: getattr(result, key) for key in printed}
    assert result.step == 2 and "loss" in result.metrics


def test_a_section_changes_only_the_keys_that_it_holds(result):
    hint = stored_keys(result)["hint"]
    assert (hint["order_weight"], hint["similarity_weight"]) == (0, 0.1)


def test_a_result_shows_as_a_table(result):
    assert repr(result).splitlines()[1].split() == ["loss", f"{result.metrics['loss']:.4f}"]
    assert "&lt;run&gt;/model" in result._repr_html_()


def test_a_result_stands_for_its_run(result, corpus, tmp_path):
    assert os.fspath(result) == str(Path(result.model).parent)
    assert longloom.load(result).generate("Go.", max_tokens=5) == longloom.load(result.model).generate(
        "Go.", max_tokens=5
    )
    later = longloom.train("tiny/hint", data=corpus, out=tmp_path / "later", init=result, **KEYS)
    assert stored_keys(later)["init"] == result.out


def test_evaluate_returns_the_commands_json_and_the_texts(result, corpus, cli, tmp_path):
    out = tmp_path / "texts.jsonl"
    scores = longloom.evaluate(result, corpus, metrics=["ppl", "d-1"], max_tokens=8, cluster="none", out=out)
    flags = ["--metrics=ppl,d-1", "--max-tokens=8", "--cluster=none", "--json"]
    printed = cli("evaluate", result.out, corpus.path, *flags).json
    assert printed == json.loads(json.dumps({key: getattr(scores, key) for key in printed}))
    assert scores.samples == [json.loads(line) for line in out.read_bytes().splitlines()]
    assert len(scores.samples) == corpus.splits["test"]
    low, high = scores.intervals["ppl"]
    row = ["ppl", f"{scores.metrics['ppl']:.4f}", f"{low:.4f}", "to", f"{high:.4f}"]
    assert repr(scores).splitlines()[1].split() == row


def words(sample):
    return len(sample.text.split())


def end_at_once(logits, drafts):
    for row, draft in enumerate(drafts):
        logits[row, [draft.end_of_sentence, draft.end_of_story]] += 100
    return logits


def test_evaluate_takes_a_metric_and_a_rule_as_functions(result, corpus):
    options = {"metrics": ["d-1", words], "max_tokens": 12, "cluster": "none"}
    free = longloom.evaluate(result, corpus, **options)
    lengths = [len(sample["text"].split()) for sample in free.samples]
    assert free.metrics["words"] == pytest.approx(sum(lengths) / len(lengths))
    ruled = longloom.evaluate(result, corpus, rules=[end_at_once], **options)
    assert ruled.metrics["words"] < free.metrics["words"]


def test_a_runs_code_is_imported_for_its_own_result_and_else_only_when_named(
    corpus, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("own_code.py").write_text("def keep(logits, drafts): return logits\ndef one(sample): return 1\n")
    keys = {"sampling": {"rules": ["own_code:keep"], "max_tokens": 4}, "evaluation.metrics": ["own_code:one"]}
    trained = longloom.train("tiny/hint", data=corpus, out="run", **keys, **KEYS)
    assert longloom.evaluate(trained, corpus, cluster="none").metrics == {"one": 1}
    assert longloom.load(trained).generate("Go.") == longloom.load("run", plugins="own_code").generate("Go.")
    for arguments in (["run", corpus.path], ["--follow", "run"]):
        del sys.modules["own_code"]
        refused = cli("evaluate", *arguments, "--cluster=none")
        assert refused.code == 2 and "--plugin own_code" in refused.err and "own_code" not in sys.modules
        allowed = cli("evaluate", *arguments, "--cluster=none", "--plugin=own_code", "--json")
        assert allowed.json["metrics"] == {"one": 1}
    del sys.modules["own_code"]


def test_every_option_of_the_command_is_a_parameter():
    from inspect import signature

    from longloom.launch.cli.evaluate import evaluate as command

    options = signature(command).parameters.keys() - {"as_json"}
    assert options == signature(longloom.evaluate).parameters.keys() - {"progress"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "limit is 0, and must be a whole number of at least 1"),
        ({"batch": "8"}, "batch is '8'"),
        ({"actors": -1}, "actors is -1"),
        ({"gpus": 2}, "between 0 and 1"),
        ({"metrics": [lambda sample: 1]}, "Define the function with `def`"),
        ({"metrics": "ppl,bleu-1"}, "bleu-1"),
        ({"follow": "run"}, "takes its settings from the run's recipe"),
    ],
)
def test_a_bad_option_raises_and_does_not_exit(result, corpus, options, message):
    with pytest.raises(longloom.InputError, match=message):
        longloom.evaluate(result, corpus, cluster="none", **options)


def test_a_misspelt_key_is_refused_with_the_nearest(corpus, tmp_path):
    with pytest.raises(longloom.InputError, match="Did you mean 'steps'"):
        longloom.train("tiny/hint", data=corpus, out=tmp_path / "run", stpes=2)


@pytest.mark.parametrize("progress", [True, False])
def test_notices_are_printed_unless_progress_is_off(result, progress, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    longloom.train(Path(result, "recipe.yaml"), progress=progress)
    notice = f"{result.out} is at its last step, 2, already.\n"
    assert capsys.readouterr() == ("", notice if progress else "")


ON_RAY_TWICE = """
import json, os, signal, sys
import longloom

def state():
    return dict(os.environ) | {"signal": signal.getsignal(signal.SIGTERM), "hook": sys.excepthook}

before, scores = state(), []
for cluster in (None, "none", None):
    scores.append(longloom.evaluate(*sys.argv[1:], metrics=["ppl"], cluster=cluster).metrics["ppl"])
print(json.dumps({"scores": scores, "changed": [name for name, _ in before.items() ^ state().items()]}))
"""


@pytest.mark.slow
def test_ray_can_be_started_again_and_leaves_only_its_token(exported, corpus, tmp_path):
    command = [*LOOPBACK_ONLY, sys.executable, "-c", ON_RAY_TWICE, exported, corpus.path]
    with running(command, tmp_path, HF_HUB_OFFLINE="1") as job:
        found = job.result()
    assert found["changed"] == ["RAY_AUTH_TOKEN"]
    assert found["scores"] == pytest.approx([found["scores"][0]] * 3)


LAUNCHED = """
import json, os, sys
import longloom

keys = {"data": sys.argv[1], "steps": 2, "device": "cpu", "cluster": "none", "tracking.enabled": False}
try:
    longloom.train("tiny/hint", out="refused", init="missing", **keys)
except longloom.InputError as error:
    first = longloom.train("tiny/hint", out="first", **keys)
    second = longloom.train("tiny/hint", out="second", init=first, **keys)
    os.write(1, json.dumps({"error": str(error), **second.to_json()}).encode() + b"\\n")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"],
        ["deepspeed.launcher.runner", "--num_gpus=2", "--master_addr=127.0.0.1", "--no_local_rank"],
    ],
    ids=["torchrun", "deepspeed"],
)
def test_a_launched_script_gets_errors_and_results_on_every_rank(launcher, corpus, tmp_path):
    (tmp_path / "script.py").write_text(LAUNCHED, encoding="utf-8")
    with running(
        [*LOOPBACK_ONLY, sys.executable, "-m", *launcher, "script.py", corpus.path], tmp_path
    ) as job:
        assert job.process.wait() == 0, job.out + job.err
        first, second = json_objects(job.out)
    assert first == second and "is no Longloom model" in first["error"] and first["step"] == 2
    assert stored_keys(tmp_path / "second")["workers"] == 2
