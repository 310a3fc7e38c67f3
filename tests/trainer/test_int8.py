import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longloom
from longloom.trainer.backbones.int8 import Int8Linear
from longloom.trainer.tasks.task import make_task
from tests.samples import save_model, tiny_recipe


def drawn(seed, rows, inputs, outputs):
    random = torch.Generator().manual_seed(seed)
    return [torch.randn(*shape, generator=random) for shape in ((rows, inputs), (outputs, inputs), [outputs])]


@given(st.integers(0, 99), st.integers(0, 9), st.integers(1, 70), st.integers(1, 70))
def test_int8_is_the_exact_product_of_the_rounded_rows(seed, rows, inputs, outputs):
    def rounded(matrix, largest):
        step = matrix.abs().amax(1, keepdim=True) / largest
        return (matrix / step).round() * step

    x, weight, bias = drawn(seed, rows, inputs, outputs)
    expected = rounded(x, 127) @ rounded(weight, 63).T + bias
    torch.testing.assert_close(Int8Linear(weight, bias)(x), expected, atol=1e-4, rtol=0)


def test_the_largest_values_do_not_overflow_and_a_row_of_zeros_gives_the_bias():
    layer = Int8Linear(torch.ones(1, 256), torch.tensor([0.5]))
    found = layer(torch.tensor([[1.0], [-1.0], [0.0]]).expand(3, 256))
    assert found[:, 0].tolist() == pytest.approx([256.5, -255.5, 0.5])


def test_the_command_writes_in_int8_whatever_the_batch(cli, exported, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("One.\nA second, longer prompt.\nThree!\n")
    command = "generate", exported, "--input", prompts, "--precision=int8", "--max-tokens=20", "--json"
    assert cli(*command, "--batch=1").json == cli(*command).json
    layers = longloom.load(exported, precision="int8").model.body.decoder.modules()
    assert not any(isinstance(layer, torch.nn.Linear) for layer in layers)


def test_a_translator_refuses_int8(parallel, tmp_path):
    task = make_task(tiny_recipe(parallel, "unused"), parallel)
    task.fill_caches([], lambda done, total: None)
    with pytest.raises(longloom.InputError, match="int8 is only for writing and scoring stories"):
        longloom.load(save_model(task, task.build_model(), tmp_path / "model"), precision="int8")
