"""Counting what a step asks of the host, with the compiled graphs traced but never computed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from longloom.trainer.compiler import compiled

# Operators whose result, or its shape, needs a value on the host.
_READING = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape
_READING_METHODS = Tensor.tolist, Tensor.numpy, Tensor.cpu, Tensor.__array__


class HostCalls:
    """This thread's calls of operators, and its reads of tensors. Every tensor counts as on the device."""

    def __init__(self) -> None:
        self.calls = self.reads = 0
        self._modes: ExitStack | None = None

    def start(self) -> None:
        self._modes = ExitStack()
        self._modes.enter_context(_Methods(self))
        self._modes.enter_context(_Operators(self))

    def stop(self) -> None:
        if self._modes:
            self._modes.close()
        self._modes = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_on = self._modes is not None
        self.stop()
        yield
        if was_on:
            self.start()


class _Operators(TorchDispatchMode):
    def __init__(self, counts: HostCalls) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._counts.calls += 1
        self._counts.reads += any(tag in func.tags for tag in _READING)
        return func(*args, **kwargs or {})


class _Methods(TorchFunctionMode):
    """On a CPU, these reach no operator."""

    def __init__(self, counts: HostCalls) -> None:
        super().__init__()
        self._counts = counts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._counts.reads += func in _READING_METHODS
        return func(*args, **kwargs or {})


class IdleCompiler:
    """`torch.compile` traces each graph, and refuses a break. In its place come zeros, at no cost."""

    def __init__(self, counts: HostCalls) -> None:
        self._counts = counts
        self.shapes = 0
        """The graphs of forward and backward passes so far."""

    def __call__(self, function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
        traced = compiled(function, device, self._backend)

        def uncounted(*arguments: Any) -> Any:
            with self._counts.paused():
                return traced(*arguments)

        return uncounted

    def _backend(self, graph: torch.fx.GraphModule, inputs: Sequence[Tensor]) -> Callable[..., Any]:
        (result,) = (node.meta["example_value"] for node in graph.graph.output_node().args[0])  # type: ignore
        self.shapes += result.requires_grad
        zeros = [torch.zeros(x.shape) if x.requires_grad else None for x in inputs]

        class Idle(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *inputs: Tensor) -> Tensor:
                return torch.zeros(result.shape)

            @staticmethod
            def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
                return tuple(zeros)

        return lambda *inputs: (Idle.apply(*inputs),)
