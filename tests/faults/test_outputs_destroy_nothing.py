"""An output replaces only the same command's own unchanged file, and never what the command reads."""

import inspect
import json
import os
import shutil
import stat
from pathlib import Path
from typing import get_type_hints

import pytest
import typer

from longloom.data_shards.corpus.pieces import END_OF_SLOT
from tests.analysed import probed_corpus, story_run
from tests.compared import run_folder
from tests.samples import lively_model, save_model, translation_task

EVALUATE = "--actors=0", "--metrics=d-4", "--limit=2", "--max-tokens=8"
MINE = "Meine Referenz.\n"


@pytest.fixture(scope="module")
def translator(parallel, tmp_path_factory):
    task = translation_task(parallel)
    model = lively_model(task)
    model.body.output.bias[END_OF_SLOT] += 2
    return save_model(task, model, tmp_path_factory.mktemp("translator") / "model")


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    return story_run(corpus, tmp_path_factory.mktemp("owned") / "run", 0, tracking__enabled=False).path


@pytest.fixture(autouse=True)
def here(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    Path("in.en").write_text("red cat\nold sun\n")
    for name in "ab":
        stories = [{"prompt": f"Day {n}.", "text": f"{name} ran {n}. It fell."} for n in range(8)]
        lines = [story | {"reference": f"We sang {story['prompt']} We ate. We left."} for story in stories]
        Path(f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def translate(cli, translator):
    wordy = "--format=lines", "--end-penalty=50", "--max-iterations=2"
    return lambda *options: cli("translate", translator, "in.en", *wordy, *options)


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_a_reference_is_replaced_only_on_request(translate):
    Path("in.de").write_text(MINE)
    refused = translate("--out", "in.de")
    assert refused.code == 2 and "--overwrite" in refused.err and Path("in.de").read_text() == MINE
    assert translate("--out", "in.de", "--overwrite").code == 0
    assert Path("in.de").read_text() == translate().out


def test_a_translation_is_replaced_until_it_is_edited(translate):
    assert [translate("--out", "out.de").code for _ in range(2)] == [0, 0]
    Path("out.de").write_text(MINE)
    assert translate("--out", "out.de").code == 2 and Path("out.de").read_text() == MINE


def test_another_commands_output_is_not_taken_for_ones_own(cli, translate, run, corpus):
    assert [cli("evaluate", run, corpus.path, *EVALUATE, "--out", "x").code for _ in range(2)] == [0, 0]
    assert translate("--out", "x").code == 2 and "reference" in Path("x").read_text()


@pytest.mark.parametrize("force", [(), ("--overwrite",)])
@pytest.mark.parametrize("name", ["in.en", "ids", "soft", "hard", "folder/ids"])
def test_an_input_is_never_replaced(translate, name, force):
    Path("ids").write_text("a\nb\n")
    Path("soft").symlink_to("ids")
    Path("hard").hardlink_to("ids")
    Path("folder").symlink_to(".")
    refused = translate("--document-ids=ids", "--out", name, *force)
    assert Path(name).read_text() in ("a\nb\n", "red cat\nold sun\n")
    assert refused.code == 2 and "is an input" in refused.err


@pytest.mark.parametrize("force", [(), ("--overwrite",)])
@pytest.mark.parametrize("name", ["c/manifest.json", "c/new", "r/recipe.yaml", "m/config.json", "link"])
def test_no_file_is_written_into_a_corpus_a_run_or_a_model(cli, run, corpus, name, force):
    for copy, folder in {"c": corpus.path, "r": run, "m": run / "model"}.items():
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors", "tokenizer.json"))
    Path("link").symlink_to("c/manifest.json")
    before = contents(".")
    refused = cli("evaluate", run, corpus.path, *EVALUATE, "--out", name, *force)
    assert contents(".") == before and refused.code == 2 and "outside" in refused.err


def test_a_users_table_is_kept_from_evaluate(cli, run, corpus):
    Path("mine.tsv").write_text(MINE)
    assert cli("evaluate", run, corpus.path, *EVALUATE, "--out", "mine.tsv").code == 2
    assert Path("mine.tsv").read_text() == MINE


def test_a_users_picture_is_kept_from_analyse(cli, exported):
    Path("map.svg").write_text(MINE)
    command = "analyse", exported, "--text", "Go. We ran. It fell.", "--out", "map.svg"
    assert cli(*command).code == 2 and Path("map.svg").read_text() == MINE
    assert cli(*command, "--overwrite").code == cli(*command).code == 0
    assert "<svg" in Path("map.svg").read_text()


def test_a_probe_set_stays_out_of_the_corpus_and_replaces_a_file_on_request(cli, exported):
    command = "probe", exported, probed_corpus(Path("c")).path, "--no-filter", "--aspects=time", "--set"
    assert cli(*command, "c/set.jsonl").code == 2
    assert cli(*command, "c/manifest.json", "--overwrite").code == 2
    assert cli(*command, "a.jsonl").code == 2 and "We sang" in Path("a.jsonl").read_text()
    assert cli(*command, "a.jsonl", "--overwrite").code == cli(*command, "a.jsonl").code == 0


def test_a_report_replaces_only_its_own_unedited_files(cli):
    command = "compare", run_folder(Path("one")).path, run_folder(Path("two"), 1).path, "--metrics=b-1"
    Path("paper").mkdir()
    Path("paper/main.tex").write_text(MINE)
    assert [cli(*command, "--out", "paper").code for _ in range(2)] == [0, 0]
    Path("paper/table.tex").write_text(MINE)
    before = contents("paper")
    assert cli(*command, "--out", "paper").code == 2 and contents("paper") == before
    assert cli(*command, "--out", "paper", "--overwrite").code == 0
    assert Path("paper/table.tex").read_text() != MINE == Path("paper/main.tex").read_text()


def test_a_studys_key_is_replaced_only_on_request_and_never_over_a_system(cli):
    command = "human", "export", "A=a.jsonl", "b.jsonl", "--out", "study"
    assert cli(*command).code == 0
    before = contents(".")
    assert cli(*command).code == cli(*command, "--key", "a.jsonl", "--overwrite").code == 2
    assert contents(".") == before
    assert cli(*command, "--overwrite").code == 0


def test_a_link_is_written_through(translate):
    Path("link").symlink_to("real.de")
    assert [translate("--out", "link").code for _ in range(2)] == [0, 0]
    assert Path("link").is_symlink() and Path("real.de").read_text() == translate().out


def test_a_pipe_is_written_to(translate):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert translate("--out", "pipe").code == 0 and Path("pipe").is_fifo()
    assert os.read(reader, 10_000).decode() == translate().out
    os.close(reader)


def test_a_device_is_written_to(translate):
    """A terminal of the test's own, since a fault would destroy /dev/null."""
    screen, terminal = os.openpty()
    Path("device").symlink_to(os.ttyname(terminal))
    assert translate("--out", "device").code == 0 and Path("device").is_char_device()
    assert os.read(screen, 10_000).strip()
    os.close(screen)
    os.close(terminal)


def test_an_open_file_is_appended_to_as_the_shell_asked(translate):
    Path("log").write_text(MINE)
    with Path("log").open("a") as log:
        assert translate("--out", f"/dev/fd/{log.fileno()}").code == 0
    assert Path("log").read_text() == MINE + translate().out


def test_outputs_go_to_an_object_store_and_make_no_local_folder(cli, translate, s3):
    before = contents(".")
    assert cli("human", "export", "a.jsonl", "b.jsonl", "--out", s3 / "study").code == 0
    assert contents(".") == before
    assert {path.name for path in (s3 / "study").iterdir()} == {"rate.html", "tasks.csv"}
    assert json.loads((s3 / "study.key.json").read_bytes())["format"] == "longloom-human-key"
    assert [translate("--out", s3 / "out.de").code for _ in range(2)] == [0, 0]
    assert (s3 / "out.de").read_bytes().decode() == translate().out
    (s3 / "out.de").write_text(MINE)
    assert translate("--out", s3 / "out.de").code == 2


@pytest.mark.parametrize("address", ["s3:/lab/study", "http://127.0.0.1:9/study"])
def test_an_address_that_cannot_be_written_makes_no_local_folder(cli, address):
    before = sorted(Path().iterdir())
    assert cli("human", "export", "a.jsonl", "b.jsonl", "--out", address).code == 2
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize("mask", [0o077, 0o027, 0o002])
def test_new_files_follow_the_umask(cli, translate, task, umask, mask):
    from longloom.storage.formats import filling

    Path().chmod(0o755)
    before = set(contents("."))
    umask(mask)
    assert translate("--out", "out.de").code == 0
    assert cli("human", "export", "a.jsonl", "b.jsonl", "--out", "study").code == 0
    assert cli("prepare", "stories", "a.jsonl", "--story-column=text", "--out", "c").code == 0
    model = task.build_model()
    with filling(Path("checkpoint")) as folder:
        task.save_model(dict((*model.named_parameters(), *model.named_buffers())), 1, folder)
    modes = {str(path): mode(path) for path in set(contents(".")) - before}
    assert {"study.key.json", "checkpoint/model.safetensors"} < set(modes)
    assert modes == dict.fromkeys(modes, 0o666 & ~mask)


@pytest.mark.parametrize("own", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(translate, umask, own):
    assert translate("--out", "out.de").code == 0
    Path("out.de").chmod(own)
    assert translate("--out", "out.de").code == 0 and mode("out.de") == own


# Each command that writes, with the arguments that bring it to the option that names its output.
WRITERS = {
    ("translate", "--out"): ["{translator}", "in.en"],
    ("evaluate", "--out"): ["{run}", "{corpus}", *EVALUATE],
    ("contrast", "--out"): ["{translator}", "in.en", "in.en", "--groups=in.en"],
    ("compare", "--out"): ["{run}"],
    ("probe", "--set"): ["{run}", "{corpus}", "--no-filter", "--aspects=time"],
    ("analyse", "--out"): ["{run}", "--text", "Go. We ran. It fell."],
    ("human export", "--out"): ["a.jsonl", "b.jsonl"],
    ("human export", "--key"): ["a.jsonl", "b.jsonl", "--out", "study"],
    ("human import", "--remaining"): ["key.json", "a.jsonl"],
    ("prepare stories", "--out"): ["a.jsonl", "--story-column=text"],
    ("prepare books", "--out"): ["in.en"],
    ("prepare parallel", "--out"): ["in.en", "a.jsonl", "--format=lines"],
    ("prepare acceptability", "--out"): ["in.en"],
    ("demo", "--out"): ["no_such_key=1"],
    ("reproduce", "out"): ["big-bird/table-1", "scale=tiny", "data={parallel}"],
    ("train", "out"): ["tiny/hint", "data={corpus}", "steps=1"],
}
# The options that take a file or a folder, and only read it.
READ = {
    *("--input", "--ref", "--prompts", "--val", "--test", "--document-ids", "--words", "--baseline"),
    *("--male-names", "--female-names", "--source", "--corpus", "--groups"),
}


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def test_every_option_that_names_a_path_is_known_to_read_or_to_write():
    from longloom.launch.cli.main import full_app

    outputs = {writer for writer in WRITERS if not writer[1].startswith("--")}
    for name, command in commands(typer.main.get_command(full_app())):
        types = get_type_hints(inspect.unwrap(command.callback))
        flags = {parameter.opts[0]: parameter for parameter in command.params}
        for flag, parameter in flags.items():
            shown = f"{parameter.metavar} {types[parameter.name]}".upper()
            is_path = any(word in shown for word in ("FILE", "FOLDER", "DIR", "PATH", "CORPUS"))
            if flag.startswith("--") and (is_path or flag.startswith(("--out", "--save"))):
                outputs |= set() if flag in READ else {(name, flag)}
        if name != "train" and name in dict(outputs):
            assert "--overwrite" in flags, name
    assert outputs == set(WRITERS)


@pytest.mark.parametrize(("command", "option"), WRITERS)
def test_every_output_is_checked(cli, run, corpus, parallel, translator, command, option):
    shutil.copytree(run / "model", "m", ignore=shutil.ignore_patterns("*.safetensors"))
    places = {"run": run, "corpus": corpus.path, "parallel": parallel.path, "translator": translator}
    arguments = [argument.format(**places) for argument in WRITERS[command, option]]
    refused = cli(*command.split(), *arguments, f"{option}=m/new.svg")
    assert refused.code == 2 and "holds a model" in " ".join(refused.err.split())
    assert not Path("m/new.svg").exists()
