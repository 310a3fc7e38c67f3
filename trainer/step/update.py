"""From gradients to new weights. Whether they are fit for that is decided on the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from longloom.trainer.compiler import Compiler, compiled
from longloom.trainer.optimizers import make_optimizer, make_preconditioner
from longloom.trainer.recipe import Recipe
from longloom.trainer.step.compiled_passes import require_close


class Update:
    """A step is `prepare`, or `require` for gradients that ZeRO has cut up, and then the optimizer's step.

    From the first number that is not finite, the optimizer changes nothing, in that step or any later one.
    """

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        self.trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.optimizer: Any = make_optimizer(model, recipe)
        self.optimizer.register_step_pre_hook(self._tell_optimizer)
        self.preconditioner = make_preconditioner(model, recipe)
        self._clip = recipe.clip
        self._device = next(model.parameters()).device
        self.has_halted = torch.zeros((), device=self._device)
        """0 or 1."""
        self._precondition: Callable[[Sequence[Tensor]], Tensor] = self._turn_into_directions

    def set_rate(self, learning_rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["rate_factor"]

    def require(self, value: Tensor) -> None:
        """Halt unless this number is finite."""
        self.has_halted = self.has_halted.where(value.isfinite(), 1)

    def _tell_optimizer(self, optimizer: Any, *_: object) -> None:
        """Fused optimizers read `found_inf` and `grad_scale`, which were made for `GradScaler`."""
        # ZeRO's stage 3 steps one group at a time, and leaves the others empty.
        weight = next(weight for group in optimizer.param_groups for weight in group["params"])
        optimizer.found_inf = self.has_halted.to(weight.device)  # With offload, that is the CPU.

    @torch.no_grad()
    def prepare(self) -> None:
        """Clip and precondition the weights' whole gradients."""
        gradients = []
        for weight in self.trained.values():
            if weight.grad is None:  # An unused weight is treated as it is under ZeRO.
                weight.grad = torch.zeros_like(weight)
            gradients.append(weight.grad)
        if self.preconditioner:
            self.require(self._precondition(gradients))
            return
        norm = total_norm(gradients)
        self.require(norm)
        if self._clip:
            self.optimizer.grad_scale = self.divisor(norm)  # It divides as it reads, which saves a pass.

    def divisor(self, norm: Tensor) -> Tensor:
        """What clipping divides the gradients by."""
        return ((norm + 1e-6) / self._clip).clamp(min=1)

    def direction(self, name: str, gradient: Tensor, norm: Tensor) -> Tensor:
        assert self.preconditioner is not None
        return self.preconditioner.direction(name, gradient / self.divisor(norm) if self._clip else gradient)

    def _turn_into_directions(self, gradients: Sequence[Tensor]) -> Tensor:
        norm = total_norm(gradients)
        for name, gradient in zip(self.trained, gradients, strict=True):
            gradient.copy_(self.direction(name, gradient, norm))
        return norm

    @torch.no_grad()
    def compile(
        self, gradients: Sequence[Tensor], compiler: Compiler = compiled, is_checked: bool = True
    ) -> None:
        """Compile the preconditioner for these very tensors. Raises unless it turns them as it did before."""
        if not self.preconditioner:
            return
        changed = [*gradients, *self.preconditioner.state.values()]
        for tensor in changed:  # A CUDA graph may change only what never moves.
            torch._dynamo.mark_static_address(tensor)
        fast, before = compiler(self._turn_into_directions, self._device), [x.clone() for x in changed]

        def directions(turn: Callable[[Sequence[Tensor]], Tensor]) -> list[Tensor]:
            try:
                turn(list(gradients))
                return [gradient.clone() for gradient in gradients]
            finally:
                for tensor, value in zip(changed, before, strict=True):
                    tensor.copy_(value)

        plain = directions(self._turn_into_directions)
        for _ in range(3 if is_checked else 0):  # A CUDA graph is tried, recorded and then replayed.
            require_close("the optimizer's directions", directions(fast), plain, 0.01)
        self._precondition = fast

    def forget_compiled(self) -> None:
        self._precondition = self._turn_into_directions


def total_norm(gradients: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(list(gradients))).norm()
