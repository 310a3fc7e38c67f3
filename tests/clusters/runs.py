"""The runs that clusters are tested with. As a program, it trains them all in one plain process."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch.distributed as dist

from longloom.launch.worker import run_worker
from longloom.trainer.recipe_files import load_recipe
from tests.samples import begun, losses

_CHEAP = ["device=cpu", "dropout=0", "evaluation.actors=0", "tracking.enabled=false"]


@dataclass
class Run:
    recipe: str
    data: str
    steps: int

    def keys(self, out, *more):
        untuned = ["tuning.end_penalties=[]"] if self.recipe == "tiny/big-bird" else []
        return [f"data={self.data}", f"out={out}", f"steps={self.steps}", *_CHEAP, *untuned, *more]

    def arguments(self, out, *more):
        return ["train", self.recipe, *self.keys(out, *more), "--json"]


def assert_same_losses(out, expected):
    assert losses(out) == pytest.approx(expected, abs=1e-4, rel=0)


if __name__ == "__main__":
    dist.init_process_group("gloo", store=dist.FileStore("rendezvous", 1), rank=0, world_size=1)
    for name, fields in json.loads(sys.argv[1]).items():
        run = Run(**fields)
        run_worker(begun(load_recipe(run.recipe, run.keys(Path(name).resolve()))).recipe, 1)
