"""Work that may be spread over a cluster, by code that knows no cluster."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

A = TypeVar("A")
B = TypeVar("B")


class Spread(Protocol):
    """Like the builtin `map`, which is the case of one machine: results come in the order of the items.

    The function, items and results may be pickled, and items may be read some way ahead of the results.
    """

    def __call__(self, function: Callable[[A], B], items: Iterable[A], /) -> Iterator[B]: ...
