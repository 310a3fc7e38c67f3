import json
import os
import re
import shlex
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
import yaml

import longloom
from longloom.trainer.recipe_files import load_recipe

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "configs" / "cluster"
SLURM = EXAMPLES / "slurm.sbatch"
PINS = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE))


def read_yaml(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


def shown_recipe(name):
    """The recipe of the one training command that an example runs, or shows in its comments."""
    text = read_yaml(name)["spec"]["entrypoint"] if name == "kuberay.yaml" else (EXAMPLES / name).read_text()
    start = "sbatch slurm.sbatch" if name == SLURM.name else "longloom train"
    (command,) = re.findall(f"{start} (.*)", text.replace("\\\n#", ""))
    recipe, *overrides = shlex.split(command)
    return load_recipe(recipe, overrides)


@pytest.mark.parametrize("name", ["ray.yaml", "kuberay.yaml", "hostfile", "slurm.sbatch"])
def test_each_training_command_loads_as_a_recipe(name):
    recipe = shown_recipe(name)
    assert recipe.data and recipe.out


def gpus_needed(name):
    recipe = shown_recipe(name)
    return recipe.workers + recipe.evaluation.actors * recipe.evaluation.gpus


def test_the_ray_cluster_fits_rays_schema_and_its_job():
    import jsonschema  # Ray brings it.

    cluster = read_yaml("ray.yaml")
    schema = metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(cluster, json.loads(schema.read_text()))
    gpu = cluster["available_node_types"]["gpu"]
    assert min(gpu["max_workers"], cluster["max_workers"]) * gpu["resources"]["GPU"] >= gpus_needed(
        "ray.yaml"
    )
    assert cluster["auth_mode"] == "token"
    assert "--env RAY_USAGE_STATS_ENABLED=0" in cluster["docker"]["run_options"]
    assert cluster["docker"]["image"].endswith(f":{longloom.__version__}")


def test_the_ray_job_fits_its_cluster_and_the_image():
    job = read_yaml("kuberay.yaml")["spec"]
    cluster = job["rayClusterSpec"]
    (group,) = cluster["workerGroupSpecs"]
    head, worker = (part["template"]["spec"]["containers"][0] for part in (cluster["headGroupSpec"], group))
    gpus = group["maxReplicas"] * int(worker["resources"]["limits"]["nvidia.com/gpu"])
    assert gpus >= gpus_needed("kuberay.yaml")
    assert (cluster["rayVersion"], cluster["authOptions"]["mode"]) == (PINS["ray"], "token")
    for container in (head, worker):
        variables = {entry["name"]: entry["value"] for entry in container["env"]}
        variables |= yaml.safe_load(job["runtimeEnvYAML"])["env_vars"]
        assert all(isinstance(value, str) for value in variables.values())  # Kubernetes and Ray insist.
        assert variables["RAY_USAGE_STATS_ENABLED"] == "0" and "MLFLOW_TRACKING_URI" in variables
        assert container["image"].endswith(f":{longloom.__version__}")


def test_the_offload_settings_leave_the_stage_to_the_recipe():
    settings = json.loads((EXAMPLES / "deepspeed-offload.json").read_text())
    assert list(settings) == ["zero_optimization"] and "stage" not in settings["zero_optimization"]


@pytest.mark.slow
def test_deepspeed_reads_the_hostfile_and_the_offload_settings():
    from deepspeed.launcher.runner import fetch_hostfile
    from deepspeed.runtime.zero.config import DeepSpeedZeroConfig

    assert fetch_hostfile(EXAMPLES / "hostfile") == {"node-1": 4, "node-2": 4}
    settings = json.loads((EXAMPLES / "deepspeed-offload.json").read_text())["zero_optimization"]
    assert DeepSpeedZeroConfig(stage=2, **settings).offload_optimizer.device == "cpu"


def test_the_image_is_given_everything_that_the_package_links_to():
    allowed = set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    linked = {path.name for path in (ROOT / "longloom").iterdir() if path.is_symlink()}
    assert allowed == linked | {"longloom", "constraints.txt", "pyproject.toml", "README.md", "LICENSE"}


def test_shellcheck_passes_the_slurm_script():
    if not shutil.which("shellcheck"):
        pytest.skip("needs shellcheck")
    subprocess.run(["shellcheck", SLURM], check=True)


@pytest.fixture
def batch_job(tmp_path):
    """Runs the script with stand-ins for Slurm. Gives its status, srun's arguments, and the other calls."""

    def run(training, *arguments):
        programs = {
            "srun": f'printf "%s\\n" "$@" >arguments\n{training}',
            "scontrol": '[ "$1" = show ] && printf "gpu1\\ngpu2\\n" || echo "scontrol $*" >>calls',
            "scancel": 'echo "scancel $*" >>calls',
        }
        for name, body in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "calls").touch()
        slurm = {"JOB_ID": "7", "JOB_NODELIST": "gpu[1-2]", "JOB_NUM_NODES": "2", "CPUS_PER_TASK": "16"}
        variables = {f"SLURM_{name}": value for name, value in slurm.items()}
        variables["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(["bash", SLURM, *arguments], cwd=tmp_path, env=variables, timeout=30)
        return done.returncode, *(
            (tmp_path / file).read_text().splitlines() for file in ("arguments", "calls")
        )

    return run


@pytest.mark.parametrize("status", [0, 2])
def test_a_slurm_job_passes_on_its_arguments_and_its_status(batch_job, status):
    from torch.distributed.run import parse_args

    code, words, calls = batch_job(f"exit {status}", "hint/roc", "data=my corpus", "out=runs/*")
    assert (code, calls) == (status, [])
    torchrun = parse_args(words[words.index("torchrun") + 1 :])
    assert (torchrun.nnodes, torchrun.rdzv_endpoint) == ("2", "gpu1:29400")
    assert torchrun.module and torchrun.training_script == "longloom"
    command, name, *overrides = torchrun.training_script_args
    recipe = load_recipe(name, overrides)
    assert (command, recipe.data, recipe.out, recipe.device) == ("train", "my corpus", "runs/*", "cuda")


def test_a_slurm_job_out_of_time_is_queued_again_after_its_checkpoint(batch_job):
    training = (
        "sleep 0.2; kill -USR1 $PPID\n"
        "for attempt in $(seq 200); do [ -s calls ] || sleep 0.1; done\n"
        "sleep 0.2; echo checkpoint >>calls; exit 143"
    )
    code, _, calls = batch_job(training, "hint/roc")
    assert (code, calls) == (0, ["scancel --signal=TERM 7", "checkpoint", "scontrol requeue 7"])
