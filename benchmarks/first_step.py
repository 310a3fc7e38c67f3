"""The case `first-step`: how long `longloom train` and a `Trainer` script take to finish one step."""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from longloom.benchmarks.commands import first_step_of, run_until
from longloom.benchmarks.timing import OURS, STOCK, Contender, Measurement, OnProgress, Setup, Timer
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.plan import Plan
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.hint.text_task import TextTask
from longloom.trainer.tasks.task import training_stream
from longloom.trainer.tensor_file import state_of

_SCRIPT = Path(__file__).parent / "peers" / "trainer_script.py"


class Start:
    """Each measurement starts the command anew, in an empty folder."""

    def __init__(self, command: Sequence[str], tokens: int, is_ours: bool, is_on_cpu: bool) -> None:
        self._command = command
        self._tokens = tokens
        self._is_ours = is_ours
        self._is_on_cpu = is_on_cpu

    def measure(self, work: None) -> Measurement:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "run")
            stage = first_step_of(RunFolder(out))
            if not self._is_ours:
                stage = (out / "stepped").exists, stage[1]
            option = "out" if self._is_ours else "--output_dir"
            (moment,) = run_until([*self._command, f"{option}={out}"], Path(scratch), stage)
        peak = moment.peak_bytes if self._is_on_cpu else 0
        return Measurement(self._tokens, seconds=moment.seconds, peak_bytes=peak)


def obstacle(plan: Plan) -> str:
    """Why the case cannot run here, or nothing."""
    if not isinstance(plan.task, TextTask):
        return f"transformers has no model for the task {plan.recipe.task}. Name a recipe for stories."
    return "" if find_spec("accelerate") else "Trainer needs accelerate. Run `pip install accelerate`."


def bench_first_step(
    plan: Plan, command: Sequence[str], setup: Setup, scratch: Path, runs: int, on_progress: OnProgress
) -> dict[str, Any]:
    """`command` is ours, without its `out`. A first, untimed round brings both sides' files into memory."""
    commands = {OURS: command, STOCK: trainer_command(plan, setup, scratch)}
    first = plan.task.micro_batches(training_stream(plan.recipe, plan.corpus).draws(1))
    tokens = sum(batch.counts["tokens"] for batch in first)
    makers: dict[str, Callable[[], Contender]] = {
        side: partial(Start, own, tokens, side == OURS, setup.device.type == "cpu")
        for side, own in commands.items()
    }
    with Timer(setup, makers) as timer:
        found = timer.run([None] * (1 + runs), "tokens", on_progress)
    note = "The seconds are from the start of the process to the end of its first step."
    if [name for name, weight in plan.task.terms.items() if weight] != ["loss_lm"] or plan.recipe.objectives:
        note += " The Trainer script has less to do, as it trains the language-model loss alone."
    return found | {"note": note}


def trainer_command(plan: Plan, setup: Setup, scratch: Path) -> list[str]:
    """Without its `--output_dir`. The script gets only the texts that the run reads, in the same order."""
    recipe, task = plan.recipe, plan.task
    assert isinstance(task, TextTask)
    stream = training_stream(recipe, plan.corpus)
    texts = scratch / "texts.jsonl"
    with texts.open("w", encoding="utf-8") as file:
        for step in range(1, recipe.last_step + 1):
            for draw in stream.draws(step):
                story = task.as_story(draw.record, task.keys, task.layout.language)
                print(
                    json.dumps({"prompt": story["prompt"], "story": " ".join(story["sentences"])}), file=file
                )
    options = {
        "per_device_train_batch_size": recipe.batch,
        "max_steps": recipe.last_step,
        "learning_rate": recipe.lr,
        "use_cpu": setup.device.type == "cpu",
        "bf16": setup.precision == "bf16",
        "train_sampling_strategy": "sequential",
        "remove_unused_columns": False,
        "save_strategy": "no",
        "report_to": "none",
    }
    script = [sys.executable, str(_SCRIPT), str(_starting_model(plan, scratch)), str(texts)]
    given = [f"--{name}={value}" for name, value in options.items()]
    return ["env", f"OMP_NUM_THREADS={setup.threads}", *script, str(recipe.max_tokens), *given]


def _starting_model(plan: Plan, scratch: Path) -> Path:
    """A folder for `from_pretrained`. Weights that are not the backbone's own are exported for it."""
    recipe = plan.recipe
    if recipe.pretrained and not recipe.init and recipe.backbone != "random":
        return find_backbone(recipe.backbone)
    folder = scratch / "starting-model"
    folder.mkdir()
    model = plan.task.build_model()
    plan.task.save_model(state_of(model), 0, folder)
    return folder
