import pytest
import torch

from longloom.benchmarks.host_calls import HostCalls, IdleCompiler

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "read", [float, bool, torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu, torch.nonzero]
)
def test_every_way_to_read_a_tensor_is_counted_once(read):
    counts, x = HostCalls(), torch.ones(1)
    counts.start()
    read(x + x)
    with counts.paused():
        read(x + x)
    x.neg()
    counts.stop()
    assert counts.reads == 1 and counts.calls in (2, 3, 4)


def test_a_graph_is_counted_for_each_shape_and_its_calls_are_not():
    counts, weight = HostCalls(), torch.ones(1, requires_grad=True)
    compiler = IdleCompiler(counts)
    inputs, function = [torch.ones(size) for size in (2, 3, 2)], compiler(lambda x: (x * weight).sum(), CPU)
    counts.start()
    for x in inputs:
        function(x)
    counts.stop()
    assert (compiler.shapes, counts.calls) == (2, 0)
    with pytest.raises(torch._dynamo.exc.Unsupported):
        compiler(lambda x: x * weight if x.sum() else x, CPU)(inputs[0])


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_counts_hold_on_generated_texts(cli):
    cases = cli("bench", "step", "--json").json["cases"]
    assert list(cases) == ["post-train", "fine-tune", "insertion"]
    for case in cases.values():
        assert 1 < case["shapes"] <= 8 and 0 < case["filler_share"] <= 0.1 and case["batches"] >= 1000
        assert case["host_reads"] == 0 and 10 < case["calls_outside_graph"] <= 100
