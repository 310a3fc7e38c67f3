"""Compiling the steps of decoding, and checking them against the same steps uncompiled."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor, nn

from longloom.errors import first_line
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.compiler import Compiler, compiled

log = logging.getLogger(__name__)

_CHECKED_CALLS = 3  # On a GPU, the first call warms up, the second records the graph, and the third replays.
_TOLERANCE = {"fp32": 1e-3, "bf16": 5e-2}


class StepCompiler:
    """One model's compiled steps, and the caches that they use."""

    def __init__(self, precision: str, compiler: Compiler = compiled) -> None:
        self.works = True
        """False after a failure. From then on, steps run uncompiled."""
        self.lock = threading.RLock()
        """To hold while decoding, since all calls share the caches."""
        self._tolerance, self._compile = _TOLERANCE[precision], compiler
        self._compiled: dict[Callable[..., Tensor], Callable[..., Tensor]] = {}
        self._calls: Counter[Hashable] = Counter()
        self._static: dict[Hashable, list[Tensor]] = {}

    @classmethod
    def of(cls, body: nn.Module, precision: str) -> "StepCompiler | None":
        """Nothing, with a warning, for a model whose steps cannot be compiled."""
        if not isinstance(body, EncoderDecoder) or precision not in _TOLERANCE:
            reason = "it computes in int8" if isinstance(body, EncoderDecoder) else "its backbone is not BART"
            log.warning("This model decodes uncompiled, because %s.", reason)
            return None
        if precision == "bf16":  # Autocast keeps no copies inside a graph, and would round at every step.
            for layer in body.decoder.modules():
                if isinstance(layer, nn.Linear):
                    layer.to(torch.bfloat16)
        return cls(precision)

    def static(self, name: str, values: Sequence[Tensor], shape: Sequence[int]) -> list[Tensor]:
        """The values, filled up with zeros, in the tensors that are kept for this name and shape.

        A CUDA graph holds addresses. It copies any other input at each replay, and cannot change it.
        """
        key = name, *shape
        if key not in self._static:
            self._static[key] = [value.new_empty(shape) for value in values]
            for tensor in self._static[key]:
                torch._dynamo.mark_static_address(tensor, guard=False)
        corner = tuple(slice(size) for size in values[0].shape)
        for tensor, value in zip(self._static[key], values, strict=True):
            tensor.zero_()[corner] = value
        return self._static[key]

    def run(
        self, step: Callable[..., Tensor], shape: Hashable, *arguments: object, changed: Sequence[Tensor] = ()
    ) -> Tensor:
        """`step(*arguments)`, which is checked in its first calls at each shape.

        `changed` is the argument that the step writes to. A step that runs again must write the same.
        """
        if self.works:
            self._calls[step, shape] += 1
            try:
                if self._calls[step, shape] <= _CHECKED_CALLS:
                    return self._checked(step, arguments, changed)
                return self._replayed(step, arguments)
            except Exception as error:  # The compiler's errors have no common class.
                log.warning("Decoding goes on uncompiled, because compiling failed: %s", first_line(error))
                self.works = False
                self._static.clear()
        return step(*arguments)

    def _replayed(self, step: Callable[..., Tensor], arguments: Sequence[object]) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return self._compiled[step](*arguments).clone()  # The next replay writes over the graph's own.

    def _checked(
        self, step: Callable[..., Tensor], arguments: Sequence[object], changed: Sequence[Tensor]
    ) -> Tensor:
        copies = [tensor.clone() for tensor in changed]
        expected = step(*(copies if argument is changed else argument for argument in arguments))
        if step not in self._compiled:
            self._compiled[step] = self._compile(step, expected.device)
        try:
            found = self._replayed(step, arguments)
            if not all(map(self._agree, [found, *changed], [expected, *copies])):
                raise RuntimeError(f"{step.__name__} gave other results than it does uncompiled.")
        finally:  # Whatever a faulty step wrote is undone.
            for tensor, copy in zip(changed, copies, strict=True):
                tensor.copy_(copy)
        return found

    def _agree(self, found: Tensor, expected: Tensor) -> bool:
        if expected.is_floating_point():
            return bool((found - expected).float().norm() <= self._tolerance * expected.float().norm())
        # Rounding may tip one row's draw over to the next token.
        return int((found != expected).any(-1).sum()) <= 1


def compiling(compiler: StepCompiler | None) -> StepCompiler | None:
    """The compiler, unless it has failed. Fixed shapes are then only a cost."""
    return compiler if compiler and compiler.works else None


def fixed_size(size: int, least: int, factor: int) -> int:
    """The first of least, least · factor, least · factor², ... that holds `size`."""
    while least < size:
        least *= factor
    return least
