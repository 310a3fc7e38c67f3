"""The model under DeepSpeed ZeRO. No other file knows DeepSpeed.

Weights stay in fp32 and bf16 is autocast, so the state is the same at every stage and precision.
Every method is collective: all ranks call it, in the same order.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from importlib.abc import MetaPathFinder
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from longloom.errors import InputError
from longloom.trainer.allocator import return_freed_memory
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.optimizers import MOMENTS, Preconditioner, make_optimizer, make_preconditioner
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.tensor_file import write_tensors
from longloom.trainer.tasks.task import Batch


def _is_news(record: logging.LogRecord) -> bool:
    return "untested optimizer" not in record.getMessage()  # It means SGD, which our own tests cover.


@contextmanager
def _without(package: str) -> Iterator[None]:
    """For this thread, a package that is not imported yet seems not to be installed."""
    thread = threading.current_thread()

    class Refusal(MetaPathFinder):
        def find_spec(self, fullname: str, *_: object, **__: object) -> None:
            if fullname == package and threading.current_thread() is thread:
                raise ModuleNotFoundError(package)

    refusal = Refusal()
    sys.meta_path.insert(0, refusal)
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)


def import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    with _without("mlflow"):  # DeepSpeed's autotuner would import it, which takes seconds.
        import deepspeed

    logging.getLogger("DeepSpeed").setLevel(logging.WARNING)
    logging.getLogger("DeepSpeed").addFilter(_is_news)
    return deepspeed


def _start_deepspeed(device: torch.device, peer_timeout: int) -> Any:
    deepspeed = import_deepspeed(device)
    # Two private names, pinned by tests/trainer/test_engine.py. The first skips an optional operator for CPUs
    # that takes minutes to compile; reading it would probe all the operators, and print the linker's errors.
    # Without the second, stages 0 and 2 wait for a dead peer for ever.
    if device.type == "cpu":
        deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
    deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False, verbose=False)
    deepspeed.utils.groups._WORLD_GROUP = dist.new_group(timeout=timedelta(seconds=peer_timeout))
    return deepspeed


def destroy_process_groups() -> None:
    """torch's, with the references to them that DeepSpeed keeps."""
    deepspeed = sys.modules.get("deepspeed")
    if deepspeed and deepspeed.comm.is_initialized():
        deepspeed.comm.destroy_process_group()
    else:
        dist.destroy_process_group()


def _config(recipe: Recipe, parameters: int, clip: float) -> dict[str, Any]:
    bucket = min(50_000_000, 2 * parameters)  # The default of 2 GB is allocated whatever the model's size.
    return {
        # The loop says where each accumulation ends, so DeepSpeed's own arithmetic is kept trivial.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": clip,
        "zero_optimization": {"stage": recipe.zero, "reduce_bucket_size": bucket},
        "zero_allow_untested_optimizer": True,  # SGD is not on its list.
        "zero_force_ds_cpu_optimizer": False,  # Offload keeps our optimizer, and so needs no compiler.
        "timers": {"throughput": {"enabled": False}},  # It would wait for the device in each micro-batch.
        "torch_autocast": {
            "enabled": recipe.precision == "bf16",
            "dtype": "bfloat16",
            "lower_precision_safe_modules": [],
        },
    }


def _merged(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(ours)
    for key, value in theirs.items():
        merged[key] = _merged(ours.get(key, {}), value) if isinstance(value, Mapping) else value
    return merged


class Engine:
    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        device: torch.device,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Needs a process group, and a model that has its weights: ZeRO would undo a later load.

        `settings` are laid over our DeepSpeed configuration unchecked, so take them from `read_settings`.
        """
        self.device = device
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        self._model = model.to(device)
        self._stage = recipe.zero
        self._optimizer = make_optimizer(model, recipe)
        self._moment_names = MOMENTS[recipe.optimizer]
        self._clip = recipe.clip
        self._preconditioner = make_preconditioner(model, recipe)
        self._replicated = self._preconditioner.state if self._preconditioner else {}
        # Taken now, because stage 3 leaves the parameters without their shapes.
        shapes = {name: parameter for name, parameter, _ in self._moments()} | self._replicated
        self._layout = {name: torch.empty_like(like, device="meta") for name, like in shapes.items()}
        self._deepspeed = _start_deepspeed(device, recipe.peer_timeout)
        clip = 0.0 if self._preconditioner else recipe.clip  # DeepSpeed would clip the rewritten gradients.
        config = _config(recipe, sum(parameter.numel() for parameter in model.parameters()), clip)
        config = _merged(config, settings or {})
        self._engine = self._deepspeed.initialize(model=model, optimizer=self._optimizer, config=config)[0]
        if self.ranks == 1 and self._stage == 0:  # It would copy all gradients twice, to average one of each.
            self._engine.enable_backward_allreduce = False
        self._return_freed_memory()

    def close(self) -> None:
        """ZeRO's hooks would keep the model and the process groups alive for good."""
        self._engine.destroy()

    def accumulate(self, batch: Batch, scales: Mapping[str, float], last: bool) -> dict[str, Tensor]:
        """Add the gradient of Σ scale · sum to the step's, and return the model's sums."""
        self._engine.train()
        self._engine.set_gradient_accumulation_boundary(last)
        sums = self._engine(to_device(batch, self.device))
        for name in scales:
            if not isinstance(sums, Mapping) or getattr(sums.get(name), "ndim", None) != 0:
                raise InputError(f"The model's `forward` must return a dict with the summed loss '{name}'.")
        # DeepSpeed takes the mean over ranks, where the scales call for their sum.
        self._engine.backward(sum(sums[name] * (scale * self.ranks) for name, scale in scales.items()))
        return {name: value.detach() for name, value in sums.items()}

    def step(self, learning_rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        if self._preconditioner:
            self._precondition(self._preconditioner)
        self._engine.step()

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        """The model's sums, without dropout or gradients."""
        self._engine.eval()
        with torch.no_grad():
            return self._engine(to_device(batch, self.device))

    def weights(self) -> dict[str, Tensor]:
        """Parameters and buffers, whole, on rank 0's CPU. Other ranks get none."""
        whole = {}
        for name, tensor in (*self._model.named_parameters(), *self._model.named_buffers()):
            self._return_freed_memory()
            sharded = self._stage == 3 and isinstance(tensor, nn.Parameter)
            with self._deepspeed.zero.GatheredParameters([tensor], enabled=sharded):
                if self.rank == 0:
                    whole[name] = tensor.detach().to("cpu", copy=True)
        return whole

    def save_optimizer(self, path: Path | None) -> None:
        """Write the moments by parameter name, with one tensor whole at a time. Only rank 0 gives a path.

        Whatever goes wrong on rank 0 is raised once the other ranks no longer wait for it.
        """
        tensors = self._whole_state()
        try:
            if self.rank == 0:
                if path is None:
                    raise ValueError("Rank 0 gave no path, so the optimizer's state was not saved.")
                write_tensors(path, self._layout, tensors)
        finally:
            for _ in tensors:
                pass

    def restore_optimizer(self, read: Callable[[str], Tensor], step: int) -> None:
        """Undo `save_optimizer`. The state must exist already, as it does after any step."""
        for name, parameter, moment in self._moments():
            value = read(name).to(self.device)
            if self._stage == 0:
                self._optimizer.state[parameter][moment].copy_(value)
            elif self._stage < 3:
                self._deepspeed.utils.safe_set_full_optimizer_state(parameter, value, moment)
            else:
                own = self._own_slice(parameter, value)
                self._deepspeed.utils.safe_set_local_optimizer_state(parameter, own, moment)
        for state in self._optimizer.state.values():
            if "step" in state:
                state["step"].fill_(step)
        for name, tensor in self._replicated.items():
            tensor.copy_(read(name))

    @torch.no_grad()
    def _precondition(self, preconditioner: Preconditioner) -> None:
        """Replace each gradient by its direction. Only one is whole at a time."""
        access, scale = self._deepspeed.utils, None
        if self._clip:
            norms = [access.safe_get_full_grad(parameter).norm() for _, parameter in self._trained()]
            scale = (self._clip / (torch.stack(norms).norm() + 1e-6)).clamp(max=1)
        for name, parameter in self._trained():
            gradient = access.safe_get_full_grad(parameter)
            direction = preconditioner.direction(name, gradient if scale is None else gradient * scale)
            if self._stage == 0:
                parameter.grad = direction
            elif self._stage < 3:
                access.safe_set_full_grad(parameter, direction)
            else:
                access.safe_set_local_grad(parameter, self._own_slice(parameter, direction))

    def _return_freed_memory(self) -> None:
        """Stage 3 gathers and frees weights all the time, and the gaps would cost most of what it saves."""
        if self._stage == 3 and self.device.type == "cpu":
            return_freed_memory()

    def _whole_state(self) -> Iterator[tuple[str, Tensor]]:
        """Each tensor is gathered as it is asked for, so every rank must go through to the end."""
        for name, parameter, moment in self._moments():
            self._return_freed_memory()
            if self._stage == 0:
                yield name, self._optimizer.state[parameter][moment]
            else:
                yield name, self._deepspeed.utils.safe_get_full_optimizer_state(parameter, moment)
        yield from self._replicated.items()

    def _own_slice(self, parameter: Any, whole: Tensor) -> Tensor:
        """At stage 3, the functions that set whole tensors fail on sizes that the ranks do not divide."""
        size = parameter.ds_tensor.ds_numel
        padded = nn.functional.pad(whole.flatten(), (0, size * self.ranks - whole.numel()))
        return padded[self.rank * size : (self.rank + 1) * size]

    def _trained(self) -> Iterator[tuple[str, Any]]:
        return (named for named in self._model.named_parameters() if named[1].requires_grad)

    def _moments(self) -> Iterator[tuple[str, Any, str]]:
        for name, parameter in self._trained():
            yield from ((f"{name}.{moment}", parameter, moment) for moment in self._moment_names)
