"""Greedy decoding and beam search, with the results of `generate` in `transformers`.

At each step a source keeps its `beam` likeliest texts that go on. A text that ends, and is among the `beam`
likeliest of that step, is finished, with the score log P / length^length_penalty. The best of those wins.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby, takewhile
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from longloom.errors import InputError
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.loading import Body
from longloom.trainer.backbones.output_layer import OutputLayer
from longloom.trainer.backbones.packing import Borrowed, Packed, joined, spans_of, to_device
from longloom.trainer.decoding import BATCH_TOKENS
from longloom.trainer.decoding.beam_cache import BeamDecoder, PaddedBeamDecoder, Sources
from longloom.trainer.decoding.cache import pack_decoder, with_fewest_moves
from longloom.trainer.decoding.continuous import short_rotation_limit
from longloom.trainer.decoding.greedy import likeliest_tokens

log = logging.getLogger(__name__)

_LARGEST_PENALTY = 10
# With the values that change nothing. These punish a translation for repeating what its source repeats.
_NOT_APPLIED = {"no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0, "repetition_penalty": 1}
_NOT_APPLIED |= {"min_length": 0, "min_new_tokens": 0}


@dataclass(frozen=True)
class Request:
    source: Sequence[int]
    prefix: Sequence[int]
    """The decoder's first tokens. A decoder-only model's prompt is the source and then these."""
    limit: int
    """The most tokens to write, the end token among them."""


@dataclass(frozen=True)
class Found:
    tokens: list[int]
    """Without the prefix and the end token."""
    capped: bool
    """Whether the limit, or the model's last position, stopped it."""
    end: int | None


@dataclass(frozen=True)
class Search:
    ends: tuple[int, ...]
    beam: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    """When a source with `beam` finished texts is done. True: at once. False: once none that goes on would
    beat the worst of them if it ended now. "never": once none could at any length."""
    first_token: int | None = None
    """Follows a prefix of one token. It counts in the length penalty, but not in the limit or the result."""
    forced_end: int | None = None
    """The only token that the last step allows."""
    offsets: Mapping[int, float] = field(default_factory=dict)
    """Added to these tokens' log-probabilities. -inf forbids one."""
    renormalize: bool = False
    """Whether the probabilities are made to sum to 1 after that."""

    def __post_init__(self) -> None:
        if type(self.beam) is not int or self.beam < 1:
            raise InputError(f"beam is {self.beam!r}. Give a whole number from 1 on.")
        penalty = self.length_penalty
        if not isinstance(penalty, int | float) or not abs(penalty) <= _LARGEST_PENALTY:
            raise InputError(
                f"length_penalty is {penalty!r}. "
                f"Give a number from -{_LARGEST_PENALTY} to {_LARGEST_PENALTY}."
            )

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Search":
        """From the keys of a generation_config.json."""
        given = {key: value for key, value in settings.items() if value is not None}
        ends, bad = _listed(given.get("eos_token_id", [])), given.get("bad_words_ids", [])
        forbidden = [
            *given.get("suppress_tokens", []),
            *(w[0] for w in bad if len(w) == 1 and w[0] not in ends),
        ]
        ignored = [key for key, neutral in _NOT_APPLIED.items() if given.get(key, neutral) != neutral]
        ignored += ["bad words of several tokens"] * any(len(word) > 1 for word in bad)
        if ignored:
            log.info("These of the model's settings are not applied: %s.", ", ".join(ignored))
        return cls(
            ends=tuple(ends),
            beam=given.get("num_beams", 1),
            length_penalty=given.get("length_penalty", 1.0),
            early_stopping=given.get("early_stopping", False),
            first_token=given.get("forced_bos_token_id"),
            forced_end=next(iter(_listed(given.get("forced_eos_token_id", []))), None),
            offsets=dict.fromkeys(forbidden, -math.inf),
            renormalize=given.get("renormalize_logits", False),
        )


def _listed(tokens: int | Sequence[int]) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens)


@torch.no_grad()
def beam_search(
    body: Body,
    requests: Sequence[Request],
    search: Search,
    batch_tokens: int = BATCH_TOKENS,
    report: Callable[[float], None] = lambda done: None,
) -> list[Found]:
    """What is found for each request, which does not depend on the others but for rounding."""
    return _Searcher(body, search).run(requests, batch_tokens, report)


class _Searcher:
    def __init__(self, body: Body, search: Search) -> None:
        self._body, self._search, self._device = body, search, body.output.weight.device
        self._positions = body.shape.max_position_embeddings
        self._has_encoder = self._is_packed = True
        if not isinstance(body, EncoderDecoder):
            self._has_encoder, self._is_packed = body.shape.config.is_encoder_decoder, body.shape.is_packed
            rotation = short_rotation_limit(body.network.get_decoder().config)
            self._positions = min(self._positions, rotation or self._positions)
        pack_decoder(body, self)

    def run(
        self, given: Sequence[Request], batch_tokens: int, report: Callable[[float], None]
    ) -> list[Found]:
        requests = [self._fitted(request) for request in given]
        found: dict[int, Found] = {}
        for indices in self._batches(requests, batch_tokens):
            batch = [requests[index] for index in indices]
            decoder, prefixes = self._decoder(batch), self._prefixes(batch)
            limits = [request.limit for request in batch]
            forced = [self._takes_first_token(given[index]) for index in indices]
            results = search_batch(decoder, prefixes, self._body.output, self._search, limits, forced)
            found.update(zip(indices, results, strict=True))
            report(len(found))
        return [found[index] for index in range(len(requests))]

    def _takes_first_token(self, request: Request) -> bool:
        length = len(request.prefix) + (0 if self._has_encoder else len(request.source))
        return self._search.first_token is not None and length == 1

    def _fitted(self, request: Request) -> Request:
        """With all that the decoder reads in its prefix, and a limit that the model's positions allow."""
        source, prefix = list(request.source), list(request.prefix)
        if self._search.first_token is not None and self._takes_first_token(request):
            prefix.append(self._search.first_token)
        if not self._has_encoder:
            source, prefix = [], source + prefix
        if not prefix or request.limit < 1 or (self._has_encoder and not source):
            raise ValueError("A request needs a source, a prefix, and a limit of at least 1.")
        longest = max(len(source), len(prefix))
        if longest > self._positions:
            raise InputError(
                f"A text has {longest} tokens, and the model takes {self._positions}. "
                "Give shorter sentences, or less context."
            )
        return Request(source, prefix, min(request.limit, self._positions - len(prefix) + 1))

    def _batches(self, requests: Sequence[Request], batch_tokens: int) -> Iterator[list[int]]:
        """Longest first. A batch's cache has about `batch_tokens` places to read, and as many to write."""

        def places(index: int) -> int:
            request = requests[index]
            read = len(request.source) + len(request.prefix)
            return read + self._search.beam * min(read, request.limit // 2)  # Limits leave a wide margin.

        def group(index: int) -> int:
            return 0 if self._is_packed else len(requests[index].prefix)

        order = sorted(range(len(requests)), key=lambda index: (group(index), -places(index)))
        for _, members in groupby(order, group):
            waiting, first = list(members), 0
            while first < len(waiting):
                size = max(1, 2 * batch_tokens // places(waiting[first]))
                yield waiting[first : first + size]
                first += size

    def _decoder(self, batch: Sequence[Request]) -> BeamDecoder | PaddedBeamDecoder:
        sources = [request.source for request in batch]
        source = to_device(Packed.of(sources, [[0] * len(own) for own in sources]), self._device)
        if isinstance(self._body, EncoderDecoder) or self._is_packed:
            return BeamDecoder(self._body, Sources.of(self._body, source) if self._has_encoder else None)
        return PaddedBeamDecoder(self._body, source)

    def _prefixes(self, batch: Sequence[Request]) -> Packed:
        """What all prompts of a decoder-only model begin with, such as an instruction, is read once."""
        prefixes = [request.prefix for request in batch]
        if self._has_encoder or not self._is_packed:
            return Packed.of(prefixes)
        columns = zip(*(prefix[:-1] for prefix in prefixes), strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        skipped = [0] + [shared] * (len(batch) - 1)
        own = Packed.of([prefix[skip:] for prefix, skip in zip(prefixes, skipped, strict=True)])
        rows = np.split(np.arange(len(own.tokens)), own.starts[1:-1].numpy())
        whole = joined([np.r_[:skip, rest] for skip, rest in zip(skipped, rows, strict=True)])
        positions = own.positions + torch.tensor(skipped).repeat_interleave(torch.tensor(own.lengths))
        borrowed = Borrowed(**vars(spans_of(list(map(len, prefixes)))), rows=whole)
        return replace(own, positions=positions, borrowed=borrowed)


class _Finished:
    """One source's best finished texts."""

    def __init__(self, search: Search, limit: int, is_first_forced: bool) -> None:
        self._search, self._limit, self._forced = search, limit, int(is_first_forced)
        self.best: list[tuple[float, Found]] = []

    def _score(self, log_probability: float, length: int) -> float:
        return log_probability / (length + self._forced) ** self._search.length_penalty

    def add(self, log_probability: float, tokens: list[int]) -> None:
        was_forced = len(tokens) == self._limit and self._search.forced_end is not None
        if was_forced or tokens[-1] in self._search.ends:
            found = Found(tokens[:-1], was_forced, tokens[-1])
        else:
            found = Found(tokens, True, None)
        self.best.append((self._score(log_probability, len(tokens)), found))
        self.best.sort(key=lambda entry: -entry[0])
        del self.best[self._search.beam :]

    def is_done(self, best_going_on: float, length: int) -> bool:
        search = self._search
        if length == self._limit or len(self.best) < search.beam:
            return length == self._limit
        if search.early_stopping is True or search.beam == 1:
            return True
        is_hopeful = search.early_stopping == "never" and search.length_penalty > 0
        return self._score(best_going_on, self._limit if is_hopeful else length) <= self.best[-1][0]


def search_batch(
    decoder: BeamDecoder | PaddedBeamDecoder,
    prefixes: Packed,
    output: OutputLayer,
    search: Search,
    limits: Sequence[int],
    is_first_forced: Sequence[bool] | None = None,
) -> list[Found]:
    """A source leaves the batch as soon as it is done."""
    forced = is_first_forced or [False] * len(limits)
    everyone = finished = [_Finished(search, *own) for own in zip(limits, forced, strict=True)]
    last_steps, states = np.array(limits), decoder.start(prefixes)
    scores = np.zeros((len(limits), 1), np.float32)  # [sources, beams]: log-probabilities.
    written = np.zeros((len(limits), 1, 0), np.int64)  # [sources, beams, steps]
    for step in count(1):
        is_last = last_steps == step
        totals, parents, tokens = _candidates(output, states, scores, search, is_last)
        ends = np.isin(tokens, search.ends) | is_last[:, None]
        for row, rank in np.argwhere((ends & (totals != -np.inf))[:, : search.beam]):
            text = [*written[row, parents[row, rank]].tolist(), int(tokens[row, rank])]
            finished[row].add(float(totals[row, rank]), text)

        ranks = ends.argsort(1, kind="stable")[:, : search.beam]
        scores = np.take_along_axis(np.where(ends, np.float32(-np.inf), totals), ranks, 1)
        bests = zip(finished, scores[:, 0].tolist(), strict=True)
        going = with_fewest_moves(
            [row for row, (own, best) in enumerate(bests) if not own.is_done(best, step)]
        )
        if not going:
            break
        if len(going) < len(finished):
            decoder.keep(going)
        finished, last_steps, scores = [finished[row] for row in going], last_steps[going], scores[going]
        rows = np.array(going)[:, None]
        parents, tokens = parents[rows, ranks[going]], tokens[rows, ranks[going]]
        written = np.concatenate([written[rows, parents], tokens[:, :, None]], 2)
        states = decoder.advance(parents, tokens)
    return [own.best[0][1] for own in everyone]


def _candidates(
    output: OutputLayer, states: Tensor, scores: np.ndarray, search: Search, is_last: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Longer texts, likeliest first: their log-probabilities, beams and tokens, [sources, candidates]."""
    # Even if one beam's likeliest tokens are all ends, enough of its others are here to fill every beam.
    wanted = 1 if search.beam == 1 else search.beam + len(search.ends)
    found = likeliest_tokens(output, states, wanted, search.offsets, search.renormalize)
    log_probabilities, tokens = (part.reshape(*scores.shape, -1) for part in found)
    if search.forced_end is not None:
        log_probabilities[is_last], tokens[is_last] = -np.inf, search.forced_end
        log_probabilities[is_last, :, 0] = 0
    totals = (scores[:, :, None] + log_probabilities).reshape(len(scores), -1)
    order = (-totals).argsort(1, kind="stable")
    rows = np.arange(len(scores))[:, None]
    return totals[rows, order], order // tokens.shape[2], tokens.reshape(totals.shape)[rows, order]
