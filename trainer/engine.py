"""The model under DeepSpeed ZeRO. No other file knows DeepSpeed.

Trained weights stay in fp32 and bf16 is autocast, so the state is the same at every stage and precision.
Every method is collective: all ranks call it, in the same order.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from importlib.abc import MetaPathFinder
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from longloom.errors import InputError
from longloom.trainer.allocator import return_freed_memory
from longloom.trainer.backbones.deferred import convert, load, load_onto
from longloom.trainer.optimizers import MOMENTS
from longloom.trainer.recipe import Recipe
from longloom.trainer.step.update import Update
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


@contextmanager
def _without_fused_layers() -> Iterator[None]:
    """In evaluation, `nn.TransformerEncoderLayer` would read its parts' weights, and skip their adapters."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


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


def _config(recipe: Recipe, parameters: int, ranks: int, clip: float) -> dict[str, Any]:
    # DeepSpeed's buffers are sized for very large models, and would each hold all of a smaller one.
    share = max(parameters // ranks, 8_000_000)
    buffers = {"reduce_bucket_size": min(50_000_000, 2 * parameters)}
    if recipe.zero == 3:
        small, large = min(50_000_000, share // 8), min(1_000_000_000, share // 4)
        buffers = dict.fromkeys(
            ("reduce_bucket_size", "stage3_prefetch_bucket_size", "sub_group_size"), small
        )
        buffers |= dict.fromkeys(("stage3_max_live_parameters", "stage3_max_reuse_distance"), large)
    return {
        # The loop says where each accumulation ends, so DeepSpeed's own arithmetic is kept trivial.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": clip,
        "zero_optimization": {"stage": recipe.zero, **buffers},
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


def _named_sums(sums: Any, names: Iterable[str]) -> list[Tensor]:
    for name in names:
        if not isinstance(sums, Mapping) or getattr(sums.get(name), "ndim", None) != 0:
            raise InputError(f"The model's `forward` must return a dict with the sum of the term '{name}'.")
    return [sums[name] for name in names]


class _Host(nn.Module):
    """What DeepSpeed calls. It follows a backward pass only from the result of such a call."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch | None = None, loss: Tensor | None = None) -> Any:
        return self.model(batch) if loss is None else loss


class Engine:
    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        device: torch.device,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Needs a process group. Rank 0's weights count, final or deferred: ZeRO would undo a later load.

        `settings` are laid over our DeepSpeed configuration unchecked, so take them from `read_settings`.
        """
        self.device = device
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        self.model = model
        self._stage = recipe.zero
        # Taken now, because stage 3 leaves the parameters without their shapes.
        self._stand_ins: dict[Tensor, Callable[[], Tensor]] = {}
        self._weights = {
            name: self._stand_in(parameter, partial(self._whole_weight, parameter))
            for name, parameter in model.named_parameters()
        }
        for parameter in model.parameters():
            convert(parameter, parameter.dtype, device)
        self.update = Update(model, recipe)
        self._optimizer, preconditioner = self.update.optimizer, self.update.preconditioner
        self._moment_names = MOMENTS[recipe.optimizer]
        self._has_unlinked_moments = self._stage in (1, 2) and len(self._optimizer.param_groups) > 1
        self._replicated = preconditioner.state if preconditioner else {}
        moments = {
            name: self._stand_in(parameter, partial(self._whole_moment, parameter, moment))
            for name, parameter, moment in self._moments()
        }
        self.optimizer_state = moments | self._replicated
        """By parameter name. Those on the meta device are for `gather`."""
        self._deepspeed = _start_deepspeed(device, recipe.peer_timeout)
        # DeepSpeed would clip preconditioned gradients, and at stage 0 it makes four calls for each weight.
        clip = recipe.clip if self._stage and not preconditioner else 0.0
        config = _config(recipe, sum(weight.numel() for weight in model.parameters()), self.ranks, clip)
        config = _merged(config, settings or {})
        return_freed_memory()  # What trying the model took. The weights would fill its gaps badly.
        if self._stage == 3:
            self._load_sharded(config)
        load_onto(model, device)
        host = _Host(model)
        self._engine = self._deepspeed.initialize(model=host, optimizer=self._optimizer, config=config)[0]
        if self.ranks == 1 and self._stage == 0:  # It would copy all gradients twice, to average one of each.
            self._engine.enable_backward_allreduce = False
        self._return_freed_memory()

    def _stand_in(self, like: Tensor, whole: Callable[[], Tensor]) -> Tensor:
        stand_in = torch.empty(like.shape, dtype=like.dtype, device="meta")
        self._stand_ins[stand_in] = whole
        return stand_in

    def _load_sharded(self, config: Mapping[str, Any]) -> None:
        """Each deferred weight is cut up before the next is read."""
        first: Any = None
        for parameter in self.model.parameters():
            load(parameter)
            if first is None:
                first = parameter
                self._deepspeed.zero.Init(nn.ParameterList([first]), config_dict_or_path=config)
            else:
                first.convert_to_zero_parameters([parameter])

    def close(self) -> None:
        """ZeRO's hooks would keep the model and the process groups alive for good."""
        self._engine.destroy()

    def accumulate(self, batch: Batch, scales: Mapping[str, float | None], last: bool) -> list[Tensor]:
        """Add the gradient of Σ scale · sum to this rank's, and return the sums that `scales` names.

        The step takes the mean of the ranks' gradients. A scale of None is for a sum that is only logged.
        """
        self._engine.train()
        self._engine.set_gradient_accumulation_boundary(last)
        sums = _named_sums(self._engine(batch), scales)
        terms = zip(sums, scales.values(), strict=True)
        self._engine.backward(sum(value * scale for value, scale in terms if scale is not None))
        return [value.detach() for value in sums]

    def take_gradients(self, gradients: Sequence[Tensor]) -> None:
        """In place of `accumulate`: this rank's gradients for the step, one for each trained weight."""
        self._engine.set_gradient_accumulation_boundary(True)
        pairs = zip(self.update.trained.values(), gradients, strict=True)
        if self._stage:  # ZeRO takes gradients only from a backward pass, and this loss has just these.
            loss = sum(torch.dot(weight.flatten(), gradient.flatten()) for weight, gradient in pairs)
            self._engine.backward(self._engine(loss=loss))
            return
        for weight, gradient in pairs:
            weight.grad = gradient
        if self.ranks > 1:
            self._engine.allreduce_gradients()

    def step(self, learning_rate: float) -> None:
        self.update.set_rate(learning_rate)
        if self._stage == 0:
            self.update.prepare()
        elif self.update.preconditioner:
            self._precondition()
        self._engine.step()
        if not self._engine.was_step_applied():  # ZeRO skips a gradient that is not finite, and would go on.
            self.update.has_halted.fill_(1)
        elif self._has_unlinked_moments:
            # Stages 1 and 2 look for all groups' moments once, when only the first group has been stepped.
            self._engine.optimizer._relink_hp_params_optimizer_state()
            self._has_unlinked_moments = False

    def measure(self, batch: Batch, names: Iterable[str]) -> list[Tensor]:
        """The model's sums, without dropout or gradients."""
        self._engine.eval()
        with torch.no_grad(), _without_fused_layers():
            return _named_sums(self._engine(batch), names)

    def model_state(self) -> dict[str, Tensor]:
        """The buffers, and for each parameter a tensor on the meta device, which is for `gather`."""
        return self._weights | dict(self.model.named_buffers())

    def gather(self, stand_in: Tensor) -> Tensor:
        """Whole, on every rank. It may be the live tensor."""
        self._return_freed_memory()
        return self._stand_ins[stand_in]()

    def has_finite_weights(self) -> bool:
        """Of this rank's part."""
        weights = (getattr(weight, "ds_tensor", weight) for weight in self.update.trained.values())
        return all(bool(weight.isfinite().all()) for weight in weights)

    def restore_optimizer(self, read: Callable[[str], Tensor], step: int) -> None:
        """`read` gives what `optimizer_state` names. That must exist already, as it does after any step."""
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
    def _precondition(self) -> None:
        """Under ZeRO, replace each gradient by its direction. Only one is whole at a time."""
        access, trained = self._deepspeed.utils, self.update.trained
        norm = torch.stack([access.safe_get_full_grad(weight).norm() for weight in trained.values()]).norm()
        self.update.require(norm)
        for name, weight in trained.items():
            direction = self.update.direction(name, access.safe_get_full_grad(weight), norm)
            if self._stage < 3:
                access.safe_set_full_grad(weight, direction)
            else:
                access.safe_set_local_grad(weight, self._own_slice(weight, direction))

    def _return_freed_memory(self) -> None:
        """Stage 3 gathers and frees weights all the time, and the gaps would cost most of what it saves."""
        if self._stage == 3 and self.device.type == "cpu":
            return_freed_memory()

    def _whole_weight(self, parameter: Tensor) -> Tensor:
        with self._deepspeed.zero.GatheredParameters([parameter], enabled=self._stage == 3):
            return parameter.detach()

    def _whole_moment(self, parameter: Tensor, moment: str) -> Tensor:
        if self._stage == 0:
            return self._optimizer.state[parameter][moment]
        return self._deepspeed.utils.safe_get_full_optimizer_state(parameter, moment)

    def _own_slice(self, parameter: Any, whole: Tensor) -> Tensor:
        """At stage 3, the functions that set whole tensors fail on sizes that the ranks do not divide."""
        size = parameter.ds_tensor.ds_numel
        padded = nn.functional.pad(whole.flatten(), (0, size * self.ranks - whole.numel()))
        return padded[self.rank * size : (self.rank + 1) * size]

    def _moments(self) -> Iterator[tuple[str, Any, str]]:
        for name, parameter in self.update.trained.items():
            yield from ((f"{name}.{moment}", parameter, moment) for moment in self._moment_names)
