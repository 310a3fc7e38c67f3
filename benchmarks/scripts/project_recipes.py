"""Projects the hours that the papers' recipes would take on H100s with `compile=true`. It measures no GPU.

It counts a step's arithmetic, and takes the filler and the host's time from `longloom bench step`.
The constants are assumptions.
"""

import argparse
import json
import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from longloom.benchmarks import flops
from longloom.benchmarks.step import CASES
from longloom.trainer.plan import plan_run
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.task import training_stream

FLOPS = 0.35 * 989e12  # Of the dense bf16 peak.
GPUS_IN_A_NODE = 8
BYTES_A_SECOND_IN_A_NODE, BYTES_A_SECOND_BETWEEN_NODES = 300e9, 50e9
ROC_STORIES = 88_344
STEPS = 10


@dataclass(frozen=True)
class Step:
    flops: float
    parameters: int
    filler_share: float
    host_seconds: float

    def seconds(self, gpus: int, share: float) -> float:
        """Each GPU takes `share` of the recipe's batch. The traffic is not hidden behind the GPU's work."""
        link = BYTES_A_SECOND_IN_A_NODE if gpus <= GPUS_IN_A_NODE else BYTES_A_SECOND_BETWEEN_NODES
        traffic = 2 * 4 * self.parameters * (gpus - 1) / gpus / link  # An all-reduce of fp32 gradients.
        return max(share * self.flops / (1 - self.filler_share) / FLOPS + traffic, share * self.host_seconds)


def arithmetic(name: str, corpus: str) -> tuple[float, int]:
    """A step's FLOPs, and the model's parameters."""
    keys = (
        f"data={corpus}",
        "out=unused",
        "device=cpu",
        f"steps={STEPS}",
        "compile=true",
        "validation_limit=1",
    )
    plan = plan_run(load_recipe(name, keys))
    plan.prepare_data(lambda done, total: None)
    stream, model, total = training_stream(plan.recipe, plan.corpus), plan.task.build_model(), 0
    for step in range(1, STEPS + 1):
        for batch in plan.task.micro_batches(stream.draws(step)):
            slots = hasattr(batch, "rows")
            rows = len(batch.rows if slots else batch.labels)
            total += flops.packed_forward(model.body.shape, batch.source, batch.target, rows, slots)
    return flops.TRAINING * total / STEPS, sum(weight.numel() for weight in model.parameters())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpora", nargs=3, help="Books, stories and parallel text.")
parser.add_argument("--counts", type=Path, help="What `bench step --json` printed for them. Default: run it.")
options = parser.parse_args()
command = [sys.executable, "-m", "longloom", "bench", "step", *options.corpora, "--json"]
counts = json.loads(options.counts.read_bytes() if options.counts else subprocess.check_output(command))

print("| Recipe | TFLOP a step | Host, ms a step | Arithmetic alone | 1 GPU | 8 GPUs | 64 GPUs |")
print("|---" * 7 + "|")
for (case, (name, _)), corpus in zip(CASES.items(), options.corpora, strict=True):
    recipe, found = load_recipe(name, []), counts["cases"][case]
    step = Step(*arithmetic(name, corpus), found["filler_share"], found["host_seconds_per_step"])
    steps = recipe.steps or math.ceil(recipe.epochs * ROC_STORIES / recipe.batch)
    cells = [f"{step.flops / 1e12:.2f}", f"{1e3 * step.host_seconds:.0f}"]
    cells.append(f"{steps * step.flops / FLOPS / 3600:.2f} h")
    for gpus in (1, 8, 64):
        share = 1 / gpus if recipe.batch >= 64 else 1
        hours = steps / (share * gpus) * step.seconds(gpus, share) / 3600
        cells.append(f"{hours:.2f} h" + "†" * (share * gpus > 1))
    print(f"| `{name}` |", " | ".join(cells), "|")
print("\n† Each GPU takes a whole batch, which is too small to share: the same texts in fewer steps.")
