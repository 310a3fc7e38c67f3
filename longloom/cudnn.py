"""Keeping torch's attention off cuDNN, for every model that Longloom runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """On H100 and B200 torch prefers cuDNN, which builds a plan for each shape, and ours seldom recur.

    Unlike `sdpa_kernel`, this leaves the caller's choice among the other back ends as it is.
    """
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)
