"""Choosing the likeliest tokens."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longloom.trainer.backbones.output_layer import OutputLayer
from longloom.trainer.backbones.packing import to_device

_CPU_ROWS = 128  # Their logits stay in the processor's cache.
_GPU_LOGITS = 1 << 28
_BLOCK = 128  # Tokens.


def rows_at_once(states: Tensor, vocabulary: int) -> int:
    return _CPU_ROWS if states.is_cpu else _GPU_LOGITS // vocabulary


def best_tokens(output: OutputLayer, states: Tensor, offsets: Tensor) -> NDArray[np.int64]:
    """The likeliest token for each state, after `offsets`, [vocabulary], are added to the logits."""
    rows = rows_at_once(states, len(offsets))
    chunks = (output.logits(chunk).add_(offsets) for chunk in states.split(rows))
    if states.is_cpu:  # numpy's arg-max is ten times as fast as torch's.
        return np.concatenate([logits.numpy().argmax(-1) for logits in chunks])
    return np.array(torch.cat([logits.argmax(-1) for logits in chunks]).tolist())


def likeliest_tokens(
    output: OutputLayer, states: Tensor, count: int, offsets: Mapping[int, float], renormalize: bool
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Each state's likeliest tokens and, before them, their log-probabilities. Both are [states, count].

    `offsets` are added to some tokens' log-probabilities. A single token's is given as 0: it has no rival.
    """
    vocabulary = len(output.bias)
    changed, amounts = to_device(
        [torch.tensor(list(offsets), dtype=torch.long), torch.tensor(list(offsets.values()))], states.device
    )
    values, tokens = [], []
    for chunk in states.split(rows_at_once(states, vocabulary)):
        logits = output.logits(chunk)
        before = logits[:, changed]
        logits[:, changed] = before + amounts
        if count == 1:
            best = torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)
            values.append(logits.new_zeros(len(logits), 1))
            tokens.append(best[:, None])
            continue
        top, ids = _top(logits, min(count, vocabulary))
        peak = top[:, :1]
        if offsets and not renormalize:
            logits[:, changed] = before
            peak = torch.maximum(peak, before.amax(1, keepdim=True))
        values.append(top - peak - logits.sub_(peak).exp_().sum(1, keepdim=True).log())
        tokens.append(ids)
    return torch.cat(values).cpu().numpy(), torch.cat(tokens).cpu().numpy()


def _top(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk`, which is slow on a CPU. The largest logits lie in the blocks that have the largest ones."""
    blocks = logits.shape[1] // _BLOCK
    if not logits.is_cpu or blocks <= count:
        return logits.topk(count)
    peaks = logits[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(2)
    inside = (peaks.topk(count).indices[:, :, None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    rest = torch.arange(blocks * _BLOCK, logits.shape[1]).expand(len(logits), -1)
    ids = torch.cat([inside, rest], 1)
    top, places = logits.gather(1, ids).topk(count)
    return top, ids.gather(1, places)
