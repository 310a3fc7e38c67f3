"""What can be tried of a GPU's failures without one: torch's own errors are raised in its place."""

import json
import os
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from longloom.errors import RunError
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.trainer import engine
from longloom.trainer.recipe import Recipe


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_running_out_of_gpu_memory_spends_no_restart_and_names_micro_batch(shared_ray, tmp_path, workers):
    def work():
        if dist.get_rank() < workers - 1:
            time.sleep(3600)  # As in a collective call that the last rank never joins.
        (tmp_path / f"attempt-{os.getpid()}").touch()
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    with pytest.raises(RunError, match=r"Tried to allocate 2\.00 GiB.*Lower micro_batch"):
        run_workers(work, Placement(workers, 1, "cpu", restarts=1), tmp_path / "error.log")
    assert len(list(tmp_path.glob("attempt-*"))) == 1


def test_doctor_fails_a_card_that_torch_lists_and_cannot_use(cli, tmp_path, monkeypatch):
    """The card does not exist, so torch itself refuses to launch a kernel on it."""
    absent = torch.cuda.device_count()
    card = SimpleNamespace(name="B200", total_memory=2**37)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.gethostname", lambda: "127.0.0.1")  # No name server is asked.
    monkeypatch.setattr("longloom.trainer.hardware.gpu_count", lambda: absent + 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    findings = {found["name"]: found for found in json.loads(cli("doctor", "--json").out)["findings"]}
    assert findings[f"gpu {absent}"]["status"] == "failed"
    assert "B200, 128 GiB, cannot run this torch" in findings[f"gpu {absent}"]["detail"]


def test_deepspeed_neither_waits_for_the_device_nor_probes_a_gpus_operators(shared_ray, tmp_path):
    def work():
        import torch  # Here, or Ray would try to send `torch.ops` along.
        from deepspeed.accelerator import get_accelerator

        class Model(torch.nn.Linear):
            def forward(self, batch):
                return {"loss": super().forward(batch).sum()}

        trained, waits = engine.Engine(Model(2, 1), Recipe(precision="fp32"), torch.device("cpu")), []
        get_accelerator().synchronize = lambda *arguments: waits.append(1)
        for _ in range(5):
            trained.accumulate(torch.ones(2), {"loss": 1.0}, last=False)
            trained.accumulate(torch.ones(2), {"loss": 1.0}, last=True)
            trained.step(0.1)
        (tmp_path / "waits").write_text(str(len(waits)))

        # The list of operators is probed when it is first read. The accelerator stays the CPU's by now.
        import deepspeed

        del deepspeed.ops.__compatible_ops__
        engine._start_deepspeed(torch.device("cuda"), 60)
        (tmp_path / "probed").write_text(str("__compatible_ops__" in vars(deepspeed.ops)))

    run_workers(work, Placement(1, 1, "cpu"), tmp_path / "error.log")
    assert [(tmp_path / name).read_text() for name in ("waits", "probed")] == ["0", "False"]
