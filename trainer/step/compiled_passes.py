"""The forward and backward passes as compiled graphs, and their check against the plain ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from longloom.cudnn import without_cudnn_attention
from longloom.trainer.backbones.filling import Sizes
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.compiler import Compiler, compiled
from longloom.trainer.hardware import computing_in
from longloom.trainer.step.shapes import Shapes

_TOLERANCE = {"fp32": 2e-3, "bf16": 0.1}  # Of a difference, over the size of the whole.

_Result = tuple[Tensor, Sequence[Tensor]]  # The sums and the gradients.


class CompiledPasses:
    """Sums a step's gradients in `gradients`, with one call for all weights.

    `backward()` would make a call for each, and keep memory that the next replay of a CUDA graph overwrites.
    """

    def __init__(
        self,
        model: nn.Module,
        terms: Mapping[str, float],
        shapes: Shapes,
        precision: str,
        compiler: Compiler = compiled,
    ) -> None:
        self.shapes = shapes
        self._model, self._terms, self._precision = model, dict(terms), precision
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._device = self._weights[0].device
        self.gradients = [torch.zeros_like(weight) for weight in self._weights]
        self._compiled_sums = compiler(self._sums, self._device)

    def run(self, batches: Sequence[Any], scales: Tensor) -> Tensor:
        """Set `gradients` to those of Σ scale · sum, and return the sums. Both are [terms].

        The batches are filled and on the device. Dropout goes on from torch's present seed.
        """
        sums = torch.zeros_like(scales)
        if not batches:
            torch._foreach_zero_(self.gradients)
        with without_cudnn_attention():
            for index, batch in enumerate(batches):
                self._add([*self.gradients, sums], batch, scales, is_first=index == 0)
        return sums

    def _add(self, totals: list[Tensor], batch: Any, scales: Tensor, is_first: bool) -> None:
        torch.compiler.cudagraph_mark_step_begin()
        # A layer of transformers sets a global and puts it back, which is refused in a recomputed layer.
        lenient = torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True)
        with computing_in(self._precision, self._device), lenient:
            sums = self._compiled_sums(batch)
        gradients = torch.autograd.grad(sums, self._weights, scales, materialize_grads=True)
        with torch.no_grad():
            (torch._foreach_copy_ if is_first else torch._foreach_add_)(totals, [*gradients, sums])

    def _sums(self, batch: Any) -> Tensor:
        sums = self._model(batch)
        return torch.stack([sums[name] if on else sums[name].detach() for name, on in self._terms.items()])

    def check(self, sample: Sequence[Any]) -> None:
        """Compile every shape, and raise unless batches of the sample give what they do in the plain way.

        The compiler draws other dropout. So a model that has any is compared in one more graph, without it.
        """
        scales = to_device(torch.tensor(list(self._terms.values())), self._device)

        def plain(batch: Any) -> _Result:
            torch.manual_seed(0)
            with computing_in(self._precision, self._device):
                sums = self._sums(to_device(batch, self._device))
            return sums.detach(), torch.autograd.grad(sums, self._weights, scales, materialize_grads=True)

        def fast(batch: Any, room: Sizes, seed: int = 0) -> _Result:
            torch.manual_seed(seed)
            return self.run([to_device(self.shapes.fill(batch, room), self._device)], scales), self.gradients

        if not sample:
            return
        self._model.train()
        # By whether it draws numbers: at first, the dropout of adapters changes gradients but no loss.
        plain(sample[0])
        next_draw = torch.rand(4, device=self._device)
        torch.manual_seed(0)
        has_dropout = not torch.equal(next_draw, torch.rand(4, device=self._device))
        if has_dropout:
            self._model.eval()
            for batch in (*sample, *sample, *sample)[:3]:  # A CUDA graph is tried, recorded and replayed.
                self._require_same(fast(batch, self.shapes.rooms[-1]), plain(batch))
            self._model.train()
        for room in self.shapes.rooms:
            fitting = [batch for batch in sample if self.shapes.room_for(batch.sizes()) == room]
            if fitting:
                sums, gradients = fast(fitting[0], room)
                expected = (sums, [x.clone() for x in gradients]) if has_dropout else plain(fitting[0])
                fast(fitting[-1], room, seed=1)
                self._require_same(fast(fitting[0], room), expected)

    def _require_same(self, found: _Result, expected: _Result) -> None:
        require_close("the losses", [found[0]], [expected[0]], _TOLERANCE[self._precision])
        require_close("the gradients", found[1], expected[1], _TOLERANCE[self._precision])


def require_close(what: str, found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> None:
    """It fails on any number that is not finite."""
    error = torch.stack([(a - b).norm() for a, b in zip(found, expected, strict=True)]).norm()
    size = torch.stack([b.norm() for b in expected]).norm()
    if not error <= tolerance * size:
        raise ArithmeticError(f"{what} are off by {float(error / size):.1%}")
