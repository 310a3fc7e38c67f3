"""Every cluster example is one that a user should really run."""

import re
import shlex
from pathlib import Path

import pytest
from mlflow.server.security_utils import get_default_allowed_hosts, is_allowed_host_header

from longloom.trainer.recipe_files import load_recipe

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "configs" / "cluster"
FILES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted(EXAMPLES.iterdir())]


def text_of(file):
    """With each command on one line."""
    text = re.sub(r"\\\n#?", " ", file.read_text(encoding="utf-8"))
    return re.sub(r"\n +(?=data=|workers=)", " ", text)


def number(pattern, text):
    return int(re.search(pattern, text)[1])


def cluster_commands():
    for file in FILES:
        text = text_of(file)
        for launcher, command in re.findall(
            r"^[# ]*([^|`\n]*)(?:longloom train|slurm.sbatch) (\w\S*/.*)", text, re.M
        ):
            if "deepspeed" in launcher:
                workers = sum(map(int, re.findall(r"slots=(\d+)", (EXAMPLES / "hostfile").read_text())))
            elif "torchrun" in launcher:
                workers = number(r"--nnodes (\d+)", launcher) * number(r"--nproc-per-node (\d+)", launcher)
            elif "sbatch" in launcher:
                workers = number(r"--nodes=(\d+)", text) * number(r"--gpus-per-node=(\d+)", text)
            elif "workers=" in command:
                workers = number(r"workers=(\d+)", command)
            else:
                continue
            yield pytest.param(shlex.split(command, comments=True), workers, id=file.name)


def test_the_examples_are_found():
    files = {command.id for command in cluster_commands()}
    assert files >= {"clusters.md", "ray.yaml", "kuberay.yaml", "hostfile", "slurm.sbatch"}


@pytest.mark.parametrize(("words", "workers"), list(cluster_commands()))
def test_an_example_fills_its_gpus_at_a_stage_that_suits_its_optimizer(words, workers):
    recipe = load_recipe(words[0], words[1:])
    parts = 2 if recipe.task == "big-bird" else 1
    assert recipe.data and recipe.out
    assert recipe.batch % (parts * workers) == 0 and recipe.lanes % workers == 0
    assert recipe.optimizer == "adam" or recipe.zero == 0


@pytest.mark.parametrize(
    "file", [f for f in FILES if re.search(r"_URI\W+(value\W+)?http", text_of(f))], ids=lambda file: file.name
)
def test_the_tracking_server_as_shown_accepts_the_name_in_an_example(file):
    text = text_of(file)
    shown = text_of(ROOT / "docs" / "clusters.md") if "clusters.md" in text else text
    flags = re.findall(r"mlflow server .*--allowed-hosts '?([^\s']+)", shown)
    allowed = flags[0].split(",") if flags else get_default_allowed_hosts()
    for host in re.findall(r"_URI\W+(?:value\W+)?http://([\w.:]+)", text):
        assert is_allowed_host_header(allowed, host)
