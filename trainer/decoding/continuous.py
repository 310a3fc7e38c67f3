"""Continuous batching for decoder-only models: each row of the batch is at a position of its own.

One pass of the model takes a token of every row, and with them the prompts of the rows that have just begun.
What a prompt has in common with one that is in the cache is copied, and not read again.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longloom.trainer.backbones.huggingface.body import HuggingFaceBody
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.decoding.cache import with_fewest_moves
from longloom.trainer.decoding.causal_cache import CausalCache, Copy

_PROMPT_TOKENS = 2048  # The most that one pass reads. A longer prompt takes several.
_SHORT_PROMPT = 255
_SPARE_PLACES = 16384  # In the cache.


class Text(Protocol):
    inputs: list[int]
    """The prompt, and then what has been written. The list only grows: to go back, a text takes a new one."""
    has_ended: bool


AnyText = TypeVar("AnyText", bound=Text)


def decode_continuously(
    body: HuggingFaceBody, texts: Sequence[AnyText], batch: int
) -> Iterator[tuple[list[AnyText], Tensor]]:
    """At each step, the texts that have been read to their ends, and their last states, [texts, width].

    Before the next step, each of them must be given more inputs, or be ended. Nothing is read back from the
    body's device.
    """
    short = short_rotation_limit(body.network.get_decoder().config)
    yield from _Batch(CausalCache(body), texts, batch, short).steps()
    if not all(text.has_ended for text in texts):
        # All that these have in the cache is rotated for a short text, so they are read again.
        yield from _Batch(CausalCache(body, filler_position=short), texts, batch, None).steps()


def short_rotation_limit(config: Any) -> int | None:
    """LongRoPE rotates all tokens of a pass in another way once one of them is beyond this length.

    Dynamic scaling begins only beyond the model's positions, where no text goes.
    """
    rope = getattr(config, "rope_parameters", None) or {}
    kinds = [rope, *(own for own in rope.values() if isinstance(own, dict))]  # Gemma 3's go by layer.
    limits = (own["original_max_position_embeddings"] for own in kinds if own.get("rope_type") == "longrope")
    return next(limits, None)


def common_start(one: Sequence[int] | NDArray[np.int64], other: Sequence[int] | NDArray[np.int64]) -> int:
    """How many first tokens they share."""
    most = min(len(one), len(other))
    differences = np.flatnonzero(np.not_equal(one[:most], other[:most]))
    return int(differences[0]) if len(differences) else most


@dataclass(eq=False)
class _Row:
    text: Any
    prompt: NDArray[np.int64]
    cached: int = 0
    """The tokens that are in the cache, or that the next pass copies there."""
    count: int = 0
    """Those that the next pass reads."""
    inputs: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self.inputs = self.text.inputs

    def follow_text(self) -> None:
        """A text that has gone back is read like a prompt, from where it parts from the cache."""
        if self.text.inputs is not self.inputs:
            self.cached = common_start(self.inputs[: self.cached], self.text.inputs[:-1])
            self.inputs, self.prompt = self.text.inputs, np.array(self.text.inputs)

    def shared_with(self, other: "_Row") -> int:
        """The prompt's first tokens that are the other's too. Its last is always read, for its state."""
        return common_start(self.prompt[:-1], other.prompt)


def _order(text: Text) -> tuple[int, list[int]]:
    """Long prompts first, those within a factor of two together, and among them each next to its likest."""
    return -max(len(text.inputs), _SHORT_PROMPT).bit_length(), text.inputs


class _Batch:
    def __init__(self, cache: CausalCache, texts: Sequence[Text], size: int, longest: int | None) -> None:
        """A text leaves when it ends, or when it is longer than `longest`."""
        self._cache, self._size, self._longest = cache, size, longest
        self._waiting = deque(sorted(filter(self._stays, texts), key=_order))
        self._rows: list[_Row] = []

    def steps(self) -> Iterator[tuple[list[Any], Tensor]]:
        while self._waiting or any(self._stays(row.text) for row in self._rows):
            new, lender = self._plan()
            self._seat(new, lender)
            tokens = [row.text.inputs[row.cached : row.cached + row.count] for row in self._rows]
            states = self._cache.read(tokens, [row.cached for row in self._rows], self._copies(new, lender))
            for row in self._rows:
                row.cached += row.count
            read = [place for place, row in enumerate(self._rows) if row.cached == len(row.text.inputs)]
            if read:
                texts = [self._rows[place].text for place in read]
                yield texts, states[to_device(torch.tensor(read), states.device)]

    def _stays(self, text: Text) -> bool:
        return not text.has_ended and (self._longest is None or len(text.inputs) <= self._longest)

    def _plan(self) -> tuple[list[_Row], _Row | None]:
        """Set what each row reads next. Returns the rows that begin, and the old one that the first is like.

        No row begins while another would be left with a part of its prompt unread.
        """
        going, budget = [row for row in self._rows if self._stays(row.text)], _PROMPT_TOKENS
        for row in going:
            row.follow_text()
            unread = max(0, len(row.prompt) - row.cached)
            row.count = min(unread, _PROMPT_TOKENS) or 1
            budget -= unread
        new: list[_Row] = []
        lender = None
        lengths = [len(row.prompt) for row in going]
        while self._waiting and budget > 0 and self._has_room([*lengths, len(self._waiting[0].inputs)]):
            text = self._waiting.popleft()
            row = _Row(text, np.array(text.inputs))
            if not new:
                lender = max(self._rows, key=row.shared_with, default=None)
            like = new[-1] if new else lender
            row.cached = row.shared_with(like) if like else 0
            row.count = min(len(row.prompt) - row.cached, budget)
            budget -= row.count
            new.append(row)
            lengths.append(len(row.prompt))
        return new, lender

    def _has_room(self, prompts: Sequence[int]) -> bool:
        """All rows of the cache are of one length, so short prompts may wait for a long one to leave."""
        return len(prompts) <= self._size and len(prompts) * max(prompts) <= 2 * sum(prompts) + _SPARE_PLACES

    def _seat(self, new: list[_Row], lender: _Row | None) -> None:
        """New rows take the places of those that leave. The first takes its lender's, if that leaves."""
        rows = self._rows
        left = [place for place, row in enumerate(rows) if not self._stays(row.text)]
        left.sort(key=lambda place: rows[place] is not lender)
        for place, row in zip(left, new, strict=False):
            rows[place] = row
        rows += new[len(left) :]
        kept = with_fewest_moves([place for place, row in enumerate(rows) if self._stays(row.text)])
        self._cache.keep(kept)
        self._rows = [rows[place] for place in kept]

    def _copies(self, new: list[_Row], lender: _Row | None) -> list[Copy]:
        """Each new row's beginning is that of the one before it, which may itself be a copy."""
        if not new:
            return []
        places = {row: place for place, row in enumerate(self._rows)}
        holder = lender if lender and lender in places else new[0]
        holders, copies = np.full(new[0].cached, places[holder]), []
        for row in new:
            if row.cached and row is not holder:
                copies.append(Copy(places[row], holders[: row.cached]))
            holders = np.concatenate([holders[: row.cached], np.full(row.count, places[row])])
        return copies
