"""A GPU's branch through the real operator of FlexAttention, traced, with torch's plain kernels for a CPU."""

from contextlib import contextmanager

import torch
from torch.nn.attention import flex_attention as stock

from longloom.trainer.backbones import attention, flex_attention


@contextmanager
def flex_everywhere(monkeypatch):
    """Yields a list that grows with each call outside a compiled step.

    The plain kernels ignore the list of blocks, so this checks that it leaves out no visible key.
    """
    calls = []
    traced = torch.compile(flex_attention._flex, fullgraph=True, dynamic=False, backend="aot_eager")

    def checked(q, k, v, rules, scale):
        calls.append(1)
        blocks = flex_attention._block_mask(rules, k.shape[2]).to_dense()[0, 0].bool()
        visited = blocks.repeat_interleave(128, 0).repeat_interleave(128, 1)
        assert visited[rules.sees(torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2]))].all()
        return traced(q, k, v, rules, scale)

    with monkeypatch.context() as patch:
        patch.setattr(stock, "_validate_device", lambda *_: None)
        patch.setattr(flex_attention, "_LEAST_ROWS", 128)
        patch.setattr(flex_attention, "_compiled_flex", lambda: checked)
        patch.setattr(attention, "takes_flex", lambda *_: True)
        yield calls
