"""Choosing the likeliest tokens."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longloom.trainer.backbones.output_layer import OutputLayer

_CPU_ROWS = 128  # Their logits stay in the processor's cache.
_GPU_LOGITS = 1 << 28


def best_tokens(output: OutputLayer, states: Tensor, offsets: Tensor) -> NDArray[np.int64]:
    """The likeliest token for each state, after `offsets`, [vocabulary], are added to the logits."""
    rows = _CPU_ROWS if states.is_cpu else _GPU_LOGITS // len(offsets)
    chunks = (output.logits(chunk).add_(offsets) for chunk in states.split(rows))
    if states.is_cpu:  # numpy's arg-max is ten times as fast as torch's.
        return np.concatenate([logits.numpy().argmax(-1) for logits in chunks])
    return np.array(torch.cat([logits.argmax(-1) for logits in chunks]).tolist())
