"""An address's login and signature reach its server, and nothing else."""

import subprocess
import sys

import pytest

from longloom.launch.evaluation import stored_model
from longloom.launch.ray import training
from longloom.trainer.recipe import Recipe
from tests.end_to_end.records import training as training_command
from tests.processes import running
from tests.released.surface import commands
from tests.servers import WebServer

SECRET = "hush"
COMMANDS = {" ".join(words[1:]): command for words, command in commands()}
# Whatever their arguments are, these start on long work.
LONG = ("doctor", "demo", "bench")


@pytest.fixture
def address(tmp_path, node_cache, monkeypatch):
    """Of a server that has nothing. Its signature holds a slash and a dot, at which a path is cut up."""

    def no_cluster(_):
        raise SystemExit(3)

    monkeypatch.setattr(training, "ray_cluster", no_cluster)
    monkeypatch.setattr(stored_model, "ray_cluster", no_cluster)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with WebServer(tmp_path / "nothing") as web:
        yield web.url.replace("//", f"//me:{SECRET}@") + f"/a.txt?sig={SECRET}/{SECRET}.{SECRET}"


def command_lines(command, address, usual):
    """With the address in each parameter in turn, and as a stray argument. `usual` fills the others."""
    parameters = [p for p in command.params if not getattr(p, "is_flag", False)]
    for chosen in (*parameters, None):
        line = []
        for parameter in parameters:
            is_argument = parameter.param_type_name == "argument"
            if parameter is chosen:
                line += [address] if is_argument else [parameter.opts[0], address]
            elif parameter.required or (is_argument and parameter.name in usual):
                value = usual.get(parameter.name, "missing")
                line += [value] if is_argument else [parameter.opts[0], value]
        yield line if chosen else [*line, address, f"--no-such-option={address}"]
    yield [*line, address, address]


def assert_no_secret(outcome, line, folder):
    assert SECRET not in outcome.out + outcome.err, line
    for path in folder.rglob("*"):
        assert SECRET not in path.name and not path.name.startswith("http:"), line
        assert not path.is_file() or SECRET.encode() not in path.read_bytes(), (line, path)


@pytest.mark.parametrize("name", [name for name in COMMANDS if not name.startswith(LONG)])
def test_no_parameter_of_any_command_shows_a_secret(name, cli, address, tmp_path):
    for line in command_lines(COMMANDS[name], address, usual={}):
        assert_no_secret(cli(*name.split(), *line), line, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_nor_where_the_other_arguments_are_sound(name, cli, address, tmp_path, corpus, exported):
    text = tmp_path / "stories.txt"
    text.write_text("".join(f"Day {n} began. It rained on {n} roofs. We left.\n" for n in range(30)))
    usual = {"model": exported, "corpus": corpus.path, "corpora": corpus.path, "recipe": "tiny/hint"}
    usual |= {"file": text, "files": text, "out": "made"}
    for line in command_lines(COMMANDS[name], address, usual):
        assert_no_secret(cli(*name.split(), *line), line, tmp_path)


def test_no_recipe_key_shows_a_secret(cli, address, tmp_path, corpus):
    for key, default in Recipe().values().items():
        if not isinstance(default, int | float) or key == "steps":
            line = ["train", "tiny/hint", f"data={corpus.path}", "out=run", "--json", f"{key}={address}"]
            assert_no_secret(cli(*line), line, tmp_path)


@pytest.mark.parametrize("form", ["http://me:hush@{}", "http://{}/?sig=hush"])
def test_the_server_still_gets_its_secret(form, cli, corpus, node_cache):
    with WebServer(corpus.path, login="me:hush" if "@" in form else "sig=hush") as web:
        outcome = cli("inspect", form.format(web.url.removeprefix("http://")), "--json")
        assert outcome.json["fingerprint"] == corpus.fingerprint and SECRET not in outcome.out + outcome.err
        assert "is denied" in cli("inspect", web.url).err


@pytest.mark.slow
def test_a_run_from_a_server_with_a_login_keeps_no_secret(corpus, tmp_path):
    with WebServer(corpus.path, login=f"me:{SECRET}") as web:
        data = web.url.replace("//", f"//me:{SECRET}@") + f"?sig={SECRET}"
        command = training_command(corpus, f"data={data}", "out=run", "steps=4", "evaluation.limit=2")
        with running(command, tmp_path, LONGLOOM_NODE_CACHE=str(tmp_path / "cache")) as job:
            assert job.result()["metrics"]["ppl"] > 1
    assert (tmp_path / "mlflow.db").exists()
    assert_no_secret(job, command, tmp_path)


def test_an_address_is_refused_where_only_a_path_will_do(cli, address):
    outcome = cli("prepare", "stories", "a.txt", "--male-names", address, "--dry-run")
    assert outcome.code == 2 and "/a.txt is an address" in outcome.err


def test_a_prompt_that_mentions_an_address_stays_as_written(cli, exported):
    for prompt in ("http://a.example/?page=1 was the link.", "She opened http://a.example/?page=1"):
        assert prompt in cli("generate", exported, prompt, "--max-tokens", 4, "--json").out


def test_two_addresses_that_differ_only_in_their_queries_are_not_taken_for_one(cli, address):
    outcome = cli("train", "tiny/hint", f"data={address}", f"cache={address}2")
    assert outcome.code == 2 and "is given twice" in outcome.err and SECRET not in outcome.err


def test_a_crash_shows_no_secret():
    program = """
from longloom.launch.cli import main as cli
from longloom.launch.cli import tracking
def sync(): raise KeyError("postgresql://me:" + "hush@host/db")
tracking.sync = sync
cli.main(["sync"])
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "KeyError: 'postgresql://host/db'" in said and SECRET not in said
