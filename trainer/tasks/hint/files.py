"""A HINT model on disk: a folder that `transformers` opens, with the two heads in a file beside it."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from longloom.errors import InputError
from longloom.trainer.backbones.files import open_tensors
from longloom.trainer.backbones.loading import Shape, load_body, open_backbone, write_body
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.tasks.hint.model import HintModel

HEADS = "heads.safetensors"


def read_heads(folder: Path, shape: Shape) -> dict[str, Tensor]:
    with open_tensors(folder / HEADS) as file:
        heads = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (It is no dict.)
    square = (shape.d_model, shape.d_model)
    if {name: w.shape for name, w in heads.items()} != {"similarity.weight": square, "order.weight": square}:
        raise InputError(f"{folder / HEADS} does not belong to this model. Restore it from a copy.")
    return heads


def check_hint(folder: Path) -> None:
    """Raise what loading would raise, as far as that shows without reading the weights."""
    shape, _ = open_backbone(folder, trained=True)
    read_heads(folder, shape)


def read_hint(folder: Path) -> HintModel:
    shape, _ = open_backbone(folder, trained=True)
    model = HintModel(load_body(folder, shape))
    model.heads.load_state_dict(read_heads(folder, shape))
    return model


def write_hint(folder: Path, state: Mapping[str, Tensor], shape: Shape, vocabulary: Vocabulary) -> None:
    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

    write_body(folder, under("body."), shape, vocabulary)
    save_file(under("heads."), folder / HEADS)
