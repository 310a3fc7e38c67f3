"""Work that may be spread over a cluster, by code that knows no cluster."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol, TypeVar

A = TypeVar("A")
B = TypeVar("B")
Tag = TypeVar("Tag")

_CHUNK_CHARACTERS = 500_000
_ITEM_OVERHEAD = 50  # So that a run of empty items fills a chunk too.


class ParallelMap(Protocol):
    """Like the builtin `map`, which is the case of one machine: results come in the order of the items.

    The function, items and results may be pickled, and items may be read some way ahead of the results.
    """

    def __call__(self, function: Callable[[A], B], items: Iterable[A], /) -> Iterator[B]: ...


def in_chunks(
    parallel_map: ParallelMap, function: Callable[[A], B], items: Iterable[tuple[Tag, A, int]]
) -> Iterator[tuple[Tag, B]]:
    """Spread work on items that are too small for a task each: (tag, item, characters) to (tag, result)."""
    for results in parallel_map(partial(_map_chunk, function), _chunks(items)):
        yield from results


def _chunks(items: Iterable[tuple[Tag, A, int]]) -> Iterator[list[tuple[Tag, A]]]:
    chunk = []
    size = 0
    for tag, item, characters in items:
        chunk.append((tag, item))
        size += characters + _ITEM_OVERHEAD
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


def _map_chunk(function: Callable[[A], B], chunk: list[tuple[Tag, A]]) -> list[tuple[Tag, B]]:
    return [(tag, function(item)) for tag, item in chunk]
