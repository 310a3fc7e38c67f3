import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from longloom.trainer.backbones.linear import _HAS_ONEDNN, _packed, keep_packed, linear


class Decoder:
    pass


LASTING = Decoder()


def drawn(rows, inputs=520, outputs=513):
    random = torch.Generator().manual_seed(rows)
    x, weight, bias = (
        torch.randn(*s, generator=random) for s in ((rows, inputs), (outputs, inputs), [outputs])
    )
    return x, weight / inputs**0.5, bias


def exactly(x, weight, bias):
    return (x.double() @ weight.double().T + bias).float()


@torch.no_grad()
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("shape", [(0,), (1,), (5,), (33,), (300,), (7, 3, 2), (70, 128, 128)])
def test_the_product_is_the_exact_one_at_every_size(packed, shape):
    x, weight, bias = drawn(*shape)
    keep_packed([weight] * packed, LASTING)
    for rows in (x, x.T.contiguous().T):
        found = linear(rows, weight, bias)
        torch.testing.assert_close(found, exactly(x, weight, bias), atol=1e-4, rtol=0)
        assert found.is_contiguous()


@torch.no_grad()
def test_a_packed_copy_follows_its_weight_and_the_precision_and_dies_with_it():
    x, weight, bias = drawn(8)
    before = len(_packed)
    for change in (weight.neg_, weight.data[3].neg_, lambda: weight.data.copy_(weight.flip(0))):
        decoder = Decoder()
        keep_packed([weight], decoder)
        torch.testing.assert_close(linear(x, weight, bias), exactly(x, weight, bias), atol=1e-4, rtol=0)
        del decoder
        change()
        torch.testing.assert_close(linear(x, weight, bias), exactly(x, weight, bias), atol=1e-4, rtol=0)
    keep_packed([weight], LASTING)
    torch.testing.assert_close(linear(x, weight, bias), exactly(x, weight, bias), atol=1e-4, rtol=0)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(linear(x, weight, bias), F.linear(x, weight, bias), atol=0.05, rtol=0)
    weight = None
    assert len(_packed) <= before


def test_a_gradient_reaches_a_packed_weight():
    x, weight, bias = drawn(8)
    keep_packed([weight.requires_grad_()], LASTING)
    linear(x, weight, bias).sum().backward()
    torch.testing.assert_close(weight.grad, x.sum(0).expand_as(weight))


@torch.no_grad()
@pytest.mark.skipif(not _HAS_ONEDNN, reason="This processor or this torch has no oneDNN.")
def test_a_weight_is_packed_once():
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            names.append(operator.name())
            return operator(*arguments, **options or {})

    (x, weight, bias), names = drawn(8), []
    with Recording():
        for _ in range(3):
            keep_packed([weight], LASTING)
            linear(x, weight, bias)
    assert [names.count(f"mkldnn::{name}") for name in ("_reorder_linear_weight", "_linear_pointwise")] == [
        1,
        3,
    ]
