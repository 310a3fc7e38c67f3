import json
import math
import signal
import sys

import pytest

from longloom.benchmarks import first_step
from longloom.benchmarks.commands import run_until
from longloom.benchmarks.timing import Setup
from longloom.errors import RunError
from longloom.trainer.plan import plan_run
from longloom.trainer.tasks.task import training_stream
from tests.backbones import make_backbone
from tests.samples import tiny_recipe

WAITS_FOR_CTRL_C = """
import pathlib, signal, sys, time
signal.signal(signal.SIGINT, lambda number, _: (print(number), sys.exit()))
pathlib.Path(sys.argv[1]).touch()
time.sleep(600)
"""


def test_a_command_is_stopped_as_by_ctrl_c_once_it_has_come_far_enough(tmp_path):
    mark = tmp_path / "mark"
    (moment,) = run_until([sys.executable, "-c", WAITS_FOR_CTRL_C, str(mark)], tmp_path, (mark.exists, 0.01))
    assert moment.peak_bytes > 2**20 and int((tmp_path / "log").read_text()) == signal.SIGINT


@pytest.mark.parametrize("code", [0, 1])
def test_a_command_that_ends_without_a_step_gives_no_time(tmp_path, code):
    with pytest.raises(RunError, match="no luck"):
        run_until([sys.executable, "-c", f"print('no luck'); exit({code})"], tmp_path, (lambda: False, 0.01))


def test_the_trainer_script_gets_the_runs_texts_batch_size_precision_and_threads(corpus, tmp_path):
    plan = plan_run(tiny_recipe(corpus, tmp_path / "run", steps=2, batch=3))
    setup = Setup.of("cpu", "bf16")
    command = first_step.trainer_command(plan, setup, tmp_path)
    assert {"--per_device_train_batch_size=3", "--bf16=True", f"OMP_NUM_THREADS={setup.threads}"} < {*command}
    stream = training_stream(plan.recipe, corpus)
    records = [draw.record for step in (1, 2) for draw in stream.draws(step)]
    assert [json.loads(line) for line in (tmp_path / "texts.jsonl").read_text().splitlines()] == [
        {"prompt": record["prompt"], "story": " ".join(record["sentences"])} for record in records
    ]


def test_a_case_that_is_asked_for_and_cannot_run_is_refused(cli, corpus, parallel, monkeypatch):
    def refusal(*arguments):
        outcome = cli("bench", "stack", *arguments)
        assert outcome.code == 2
        return outcome.err

    assert "'first-step'" in refusal("--cases=first")
    assert "task big-bird" in refusal(parallel.path, "--recipe=tiny/big-bird", "--cases=first-step")
    monkeypatch.setitem(sys.modules, "accelerate", None)
    assert "pip install accelerate" in refusal(corpus.path, "--recipe=tiny/hint", "--cases=first-step")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_the_trainer_script_trains_other_backbones(corpus, tmp_path, kind):
    make_backbone(kind, tmp_path / kind)
    keys = {"backbone": tmp_path / kind, "max_tokens": 32, "hint__similarity_weight": 0}
    plan = plan_run(tiny_recipe(corpus, tmp_path / "run", **keys))
    command = first_step.trainer_command(plan, Setup.of("cpu", "fp32"), tmp_path)
    assert str(tmp_path / kind) in command
    assert first_step.Start(command, 4, is_ours=False, is_on_cpu=True).measure(None).seconds > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "skipped"),
    [
        ("STORIES --recipe=tiny/hint", set()),
        ("--recipe=tiny/hint --no-ray", set()),
        ("PARALLEL --recipe=tiny/big-bird --no-ray", {"first-step"}),
    ],
)
def test_it_gives_the_ratios_of_all_cases_that_can_run(cli, corpus, parallel, arguments, skipped):
    paths = {"STORIES": corpus.path, "PARALLEL": parallel.path}
    given = [paths.get(part, part) for part in arguments.split()]
    found = cli("bench", "stack", *given, "--runs=1", "--steps=2", "--precision=fp32", "--json").json
    assert set(found["skipped"]) == skipped and set(found["ratios"]) == {"overhead", "first-step"} - skipped
    for name, ratio in found["ratios"].items():
        seconds = found["cases"][name]["seconds_per_step"]
        assert math.isclose(ratio, seconds["stock"] / seconds["ours"])
