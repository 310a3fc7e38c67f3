"""How a model turns the product of a query and a key into a score."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Scoring:
    """cap · tanh(scale · q·k / cap) + bias, for the keys within the window."""

    scale: float | None = None
    """One over the root of the head's width, if it is None."""
    window: int | None = None
    """A causal query sees so many keys, its own included."""
    cap: float | None = None
    bias: Tensor | None = None
    """[heads, 2 · reach + 1], by the key's position less the query's. The ends serve all that lie further."""

    @property
    def changes_scores(self) -> bool:
        """Whether it asks for more than the fused kernels have."""
        return self.cap is not None or self.bias is not None

    def scale_for(self, head_width: int) -> float:
        return head_width**-0.5 if self.scale is None else self.scale


PLAIN = Scoring()
