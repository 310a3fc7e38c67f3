"""The streaming writer, against the safetensors library."""

import weakref

import pytest
import torch
from safetensors.torch import load_file, save

from longloom.trainer.tensor_file import write_tensors


def test_the_library_reads_every_type_and_shape_in_any_order(tmp_path):
    numbers = torch.arange(-7.0, 8).view(3, 5)
    types = ("bool", "uint8", "int8", "float16", "bfloat16", "int16", "float32", "int32", "int64", "float64")
    tensors = {name: numbers.to(getattr(torch, name)) for name in types} | {
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
        "transposed": numbers.T,
        "one of a column": numbers[1:2, 2],
        "a later row": numbers[2],
        'schön "quoted"': torch.nn.Parameter(numbers / 3),
    }
    layout = {name: tensor.to("meta") for name, tensor in tensors.items()}
    write_tensors(tmp_path / "file", layout, reversed(tensors.items()))
    torch.testing.assert_close(load_file(tmp_path / "file"), tensors, atol=0, rtol=0)


@pytest.mark.parametrize(
    "tensors", [{}, {"a": torch.arange(3.0), "b": torch.tensor(5), "c": torch.arange(6.0).view(2, 3)}]
)
def test_the_bytes_are_the_librarys(tmp_path, tensors):
    write_tensors(tmp_path / "file", tensors, tensors.items())
    assert (tmp_path / "file").read_bytes() == save(tensors)


def test_written_tensors_are_let_go(tmp_path):
    layout, seen = dict.fromkeys("abcde", torch.zeros(4)), []

    def tensors():
        for name in layout:
            assert sum(reference() is not None for reference in seen) <= 1
            seen.append(weakref.ref(tensor := torch.ones(4)))
            yield name, tensor

    write_tensors(tmp_path / "file", layout, tensors())
    assert len(seen) == 5


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([], "'a' is in the layout, and never came"),
        ([("b", torch.ones(2))], "'b' comes twice"),
        ([("c", torch.ones(2))], "'c' .* not in the layout"),
        ([("a", torch.ones(1, 2))], "'a' has another shape"),
        ([("a", torch.ones(2, dtype=torch.int32))], "'a' has another shape or type"),
    ],
)
def test_tensors_that_differ_from_the_layout_leave_no_file(tmp_path, second, message):
    with pytest.raises(ValueError, match=message):
        write_tensors(tmp_path / "file", dict.fromkeys("ab", torch.ones(2)), [("b", torch.ones(2)), *second])
    assert not list(tmp_path.iterdir())
