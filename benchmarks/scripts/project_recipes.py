"""Projects the hours that the papers' recipes would take on H100s. It needs no GPU, and measures none.

    python benchmarks/scripts/project_recipes.py BOOKS STORIES PARALLEL

From the corpora it counts a step's arithmetic, and it times the host's work. The constants are assumptions.
"""

import math
import sys
import time
from dataclasses import dataclass
from statistics import fmean, median

import torch

from longloom.benchmarks import flops
from longloom.benchmarks.bare_loop import BareLoop
from longloom.trainer.plan import plan_run
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.task import training_stream

FLOPS = 0.35 * 989e12  # Of the dense bf16 peak.
GPUS_IN_A_NODE = 8
BYTES_A_SECOND_IN_A_NODE, BYTES_A_SECOND_BETWEEN_NODES = 300e9, 50e9
ROC_STORIES = 88_344
# So narrow that a step is all Python and dispatch, which no GPU speeds up.
WEIGHTLESS = ["backbone=random", "random_model.width=16", "random_model.heads=2", "random_model.layers=6"]
WEIGHTLESS += ["batch=2", "max_tokens=32"]


@dataclass(frozen=True)
class Step:
    flops: float
    micro_batches: float
    parameters: int
    host_passes: float
    """The host's seconds for a micro-batch."""
    host_update: float

    def seconds(self, gpus: int, share: float) -> float:
        """Each GPU takes `share` of the recipe's batch. The traffic is not hidden behind the work."""
        host = math.ceil(share * self.micro_batches) * self.host_passes + self.host_update
        link = BYTES_A_SECOND_IN_A_NODE if gpus <= GPUS_IN_A_NODE else BYTES_A_SECOND_BETWEEN_NODES
        # ZeRO 1 scatters the fp32 gradients and gathers the fp32 weights.
        return max(share * self.flops / FLOPS, host) + 2 * 4 * self.parameters * (gpus - 1) / gpus / link


def planned(name: str, corpus: str, steps: int, *keys: str):
    keys = (f"data={corpus}", "out=unused", "device=cpu", "precision=fp32", f"steps={steps}", *keys)
    plan = plan_run(load_recipe(name, [*keys, "validation_limit=1"]))
    plan.prepare_data(lambda done, total: None)
    stream = training_stream(plan.recipe, plan.corpus)
    return plan, [plan.task.micro_batches(stream.draws(step)) for step in range(1, steps + 1)]


def host_seconds(name: str, corpus: str) -> tuple[float, float]:
    """For a micro-batch and for the update, from steps of one micro-batch and of two."""
    few_pieces = ["translation.vocabulary=1000"] if name.startswith("big-bird") else []
    plan, steps = planned(name, corpus, 60, *WEIGHTLESS, *few_pieces)
    loop = BareLoop(plan.task.build_model(), plan.recipe, plan.task.terms)

    def timed(batches) -> float:
        started = time.thread_time()
        loop.step(batches)
        return time.thread_time() - started

    pairs = [(timed(batches[:1]), timed(batches[:1] * 2)) for batches in steps if batches]
    one, two = map(median, zip(*pairs, strict=True))
    return two - one, 2 * one - two


def measured(name: str, corpus: str) -> Step:
    plan, steps = planned(name, corpus, 20)
    model, total = plan.task.build_model(), 0
    for batch in (batch for batches in steps for batch in batches):
        slots = hasattr(batch, "rows")
        rows = len(batch.rows if slots else batch.labels)
        total += flops.forward(model.body.shape, batch.source.lengths, batch.target.lengths, rows, slots)
    parameters = sum(weight.numel() for weight in model.parameters())
    each = flops.TRAINING * total / len(steps)
    return Step(each, fmean(map(len, steps)), parameters, *host_seconds(name, corpus))


torch.set_num_threads(1)
print("| Recipe | TFLOP a step | Host, ms a step | Arithmetic alone | 1 GPU | 8 GPUs | 64 GPUs |")
print("|---" * 7 + "|")
for name, corpus in zip(("hint/post-train", "hint/roc", "big-bird/wmt19"), sys.argv[1:], strict=True):
    recipe, step = load_recipe(name, []), measured(name, corpus)
    steps = recipe.steps or math.ceil(recipe.epochs * ROC_STORIES / recipe.batch)
    host = math.ceil(step.micro_batches) * step.host_passes + step.host_update
    cells = [f"{step.flops / 1e12:.2f}", f"{1e3 * host:.0f}", f"{steps * step.flops / FLOPS / 3600:.2f} h"]
    for gpus in (1, 8, 64):
        share = 1 / gpus if recipe.batch >= 64 else 1
        hours = steps / (share * gpus) * step.seconds(gpus, share) / 3600
        cells.append(f"{hours:.2f} h" + "†" * (share * gpus > 1))
    print(f"| `{name}` |", " | ".join(cells), "|")
print("\n† Each GPU takes a whole batch, which is too small to share: the same texts in fewer steps.")
