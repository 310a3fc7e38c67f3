"""The weights of a model, or of one of its modules, in a file of their own."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from longloom.errors import InputError
from longloom.storage.formats import Format
from longloom.trainer.backbones.deferred import load
from longloom.trainer.backbones.files import open_tensors
from longloom.trainer.tensor_file import TensorFile

WEIGHTS_FORMAT = Format("longloom-extra-weights", 1)


@dataclass(frozen=True)
class WeightsFile:
    name: str
    """The stem of the file."""
    prefix: str
    """What the names of its tensors begin with in the whole model."""

    def path(self, folder: Path) -> Path:
        return folder / f"{self.name}.safetensors"

    def of(self, state: Mapping[str, Tensor]) -> TensorFile:
        """`state` is the whole model's."""
        own = {name.removeprefix(self.prefix): state[name] for name in state if name.startswith(self.prefix)}
        return TensorFile(self.path(Path()).name, own, {WEIGHTS_FORMAT.name: str(WEIGHTS_FORMAT.version)})

    def check(self, folder: Path) -> None:
        """Refuse a file that is missing, damaged or too new, without reading its weights."""
        path = self.path(folder)
        with open_tensors(path) as file:
            version = (file.metadata() or {}).get(WEIGHTS_FORMAT.name, "")
        if not version.isdecimal():
            raise self._foreign(folder)
        WEIGHTS_FORMAT.check_version(path, int(version))

    @torch.no_grad()
    def load(self, folder: Path, module: nn.Module, remedy: str = "") -> None:
        """Overwrite every parameter. Buffers are optional, as they vary with the version of transformers."""
        self.check(folder)
        with open_tensors(self.path(folder)) as file:
            stored = set(file.keys())
            buffers = [(name, buffer) for name, buffer in module.named_buffers() if name in stored]
            for name, tensor in (*module.named_parameters(), *buffers):
                if name not in stored or file.get_slice(name).get_shape() != list(tensor.shape):
                    raise self._foreign(folder, remedy)
                load(tensor)
                tensor.copy_(file.get_tensor(name))

    def _foreign(self, folder: Path, remedy: str = "") -> InputError:
        return InputError(
            f"{self.path(folder)} does not belong to this model. {remedy or 'Restore it from a copy.'}"
        )
