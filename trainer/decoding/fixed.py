"""The cached decoder and the sampler at fixed shapes, for a compiler."""

from collections import deque
from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional as F

from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.decoding.cache import Cache, CachedDecoder, decoder_step
from longloom.trainer.decoding.nucleus import Random, draw, keep_likelier, probabilities, sample_nucleus
from longloom.trainer.decoding.step_compiler import StepCompiler, fixed_size

# A shape takes many seconds to compile, and filler costs a GPU little. So sizes are far apart.
_FACTOR = 4
_LEAST_ROWS, _LEAST_SOURCE, _LEAST_TARGET = 8, 32, 128
_TRIES = 4  # At a top_p of 0.9, fewer than one draw in 100,000 needs more.


class FixedDecoder(CachedDecoder):
    """Its caches never move and never shrink: a row that has left stays in them as filler."""

    def __init__(self, body: EncoderDecoder, source: Packed, compiler: StepCompiler) -> None:
        super().__init__(body, source)
        self._compiler, self._rows = compiler, list(range(len(source.lengths)))
        self.size = fixed_size(len(self._rows), _LEAST_ROWS, _FACTOR)
        """Rows, with the filler."""
        self._sources = self._grown(self._sources, max(source.lengths))

    def _step(self, inputs: Tensor) -> Tensor:
        rows = torch.tensor(self._rows)
        full = inputs.new_zeros(len(inputs), self.size)
        full[-1] = 1  # Filler has a source too, or its attention would be 0 / 0.
        full[:, rows] = inputs
        shape = self._own[0].shape, self._sources[0].shape
        arguments = self._body, to_device(full, self._device), self._own, self._sources
        states = self._compiler.run(decoder_step, shape, *arguments, changed=self._own)
        return states[to_device(rows, self._device)]

    def _cache_row(self, place: int) -> int:
        return self._rows[place]

    def _grown(self, cache: Cache, length: int) -> Cache:
        name, least = ("own", _LEAST_TARGET) if cache is self._own else ("sources", _LEAST_SOURCE)
        length = min(fixed_size(length, least, _FACTOR), self._body.shape.max_position_embeddings)
        _, heads, _, width = cache[0].shape
        return self._compiler.static(name, cache, (self.size, heads, length, width))

    def _keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]


class Lookahead:
    """Random numbers that can be seen before they are drawn."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._ahead: deque[float] = deque()

    def peek(self, count: int) -> list[float]:
        self._ahead += [self._random.random() for _ in range(count - len(self._ahead))]
        return list(islice(self._ahead, count))

    def random(self) -> float:
        return self._ahead.popleft() if self._ahead else self._random.random()


def sample_fixed(
    logits: Tensor,
    top_p: float,
    temperature: float,
    randoms: Sequence[Lookahead],
    compiler: StepCompiler,
    size: int,
) -> list[int]:
    """The tokens of `sample_nucleus`, from a step of `size` rows and one read of the device.

    Every row makes the same number of tries, and uses up only the random numbers that it needed.
    """
    if temperature == 0:
        return logits.argmax(-1).tolist()
    filler = size - len(logits)
    uniforms = [random.peek(_TRIES) for random in randoms] + [[0.0] * _TRIES] * filler
    numbers = torch.tensor([[top_p, temperature, *row] for row in uniforms], dtype=torch.float64)
    arguments = F.pad(logits, (0, 0, 0, filler)), to_device(numbers, logits.device)
    tokens = []
    for row, (token, misses) in enumerate(compiler.run(_tries, size, *arguments).tolist()[: len(logits)]):
        if misses < _TRIES:
            for _ in range(misses + 1):
                randoms[row].random()
        else:
            token = int(sample_nucleus(logits[row, None], top_p, temperature, [randoms[row]]))
        tokens.append(token)
    return tokens


def _tries(logits: Tensor, numbers: Tensor) -> Tensor:
    """[rows, 2]: the first draw that is in the nucleus, and the misses before it.

    numbers: [rows, 2 + tries]. top_p and the temperature are among them, so that no graph holds either.
    """
    top_p, temperature = numbers[:, :1].float(), numbers[:, 1:2].float()
    mass = probabilities(logits, temperature)
    tokens = misses = torch.zeros_like(top_p, dtype=torch.long)
    missed = torch.ones_like(top_p, dtype=torch.bool)
    for uniform in numbers[:, 2:].split(1, -1):
        tokens = torch.where(missed, draw(mass, uniform), tokens)
        missed = missed & (keep_likelier(mass, tokens).sum(-1, keepdim=True) >= top_p)
        misses = misses + missed
    return torch.cat([tokens, misses], -1)
