"""A module that a baseline has beside its story model, in a file of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from longloom.errors import InputError
from longloom.storage.formats import Format
from longloom.trainer.backbones.files import open_tensors

WEIGHTS_FORMAT = Format("longloom-extra-weights", 1)


@dataclass(frozen=True)
class ExtraWeights:
    name: str
    """The module's name in its model, and the stem of its file."""

    def path(self, folder: Path) -> Path:
        return folder / f"{self.name}.safetensors"

    def write(self, folder: Path, state: Mapping[str, Tensor]) -> None:
        """`state` is the whole model's."""
        prefix = f"{self.name}."
        own = {
            name.removeprefix(prefix): value.contiguous()
            for name, value in state.items()
            if name.startswith(prefix)
        }
        save_file(own, self.path(folder), metadata={WEIGHTS_FORMAT.name: str(WEIGHTS_FORMAT.version)})

    def check(self, folder: Path) -> None:
        """Refuse a file that is missing, damaged or too new, without reading its weights."""
        with open_tensors(path := self.path(folder)) as file:
            version = (file.metadata() or {}).get(WEIGHTS_FORMAT.name, "")
        if not version.isdecimal():
            raise self._foreign(folder)
        WEIGHTS_FORMAT.check_version(path, int(version))

    @torch.no_grad()
    def load(self, folder: Path, module: nn.Module) -> None:
        """Overwrite every parameter. Buffers are optional, as they vary with the version of transformers."""
        self.check(folder)
        with open_tensors(self.path(folder)) as file:
            stored = set(file.keys())
            buffers = [(name, buffer) for name, buffer in module.named_buffers() if name in stored]
            for name, tensor in (*module.named_parameters(), *buffers):
                if name not in stored or file.get_slice(name).get_shape() != list(tensor.shape):
                    raise self._foreign(folder)
                tensor.copy_(file.get_tensor(name))

    def _foreign(self, folder: Path) -> InputError:
        return InputError(f"{self.path(folder)} does not belong to this model. Restore it from a copy.")


CLASSIFIER, PLANNER = ExtraWeights("classifier"), ExtraWeights("planner")
