"""A HINT model on disk: a folder that `transformers` opens, with the two heads in a file beside it."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from longloom.errors import InputError
from longloom.storage.identity import is_folder, is_folder_identity, mark_of, model_identity
from longloom.storage.locations import Location
from longloom.trainer.backbones.files import open_tensors
from longloom.trainer.backbones.loading import Shape, body_weights, load_body, open_backbone
from longloom.trainer.run_folder import RUN_FORMAT, RunFolder
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tensor_file import TensorFile

HEADS = "heads.safetensors"


def find_teacher(teacher: str, model: Location, *places: str) -> str:
    """A card knows a teacher in a folder by its content. It may be in `places`, or where the run says."""
    if not is_folder_identity(teacher):
        return teacher
    run = RunFolder.of_model(model)
    recorded = RUN_FORMAT.read(run.identity).get("recipe", {}) if run else {}
    for place in (*places, recorded.get("teacher")):
        if place and is_folder(place) and mark_of(model_identity(place)) == mark_of(teacher):
            return place
    return teacher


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


def read_hint(folder: Path, device: torch.device, may_halve: bool = False) -> HintModel:
    shape, _ = open_backbone(folder, trained=True)
    model = HintModel(load_body(folder, shape, device, may_halve))
    model.heads.load_state_dict(read_heads(folder, shape))
    return model.to(device)


def hint_weights(state: Mapping[str, Tensor], shape: Shape) -> list[TensorFile]:
    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

    return [body_weights(under("body."), shape), TensorFile(HEADS, under("heads."))]
