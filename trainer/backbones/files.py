"""Finding a model's folder, and opening its weights. Nothing is unpickled."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from longloom.errors import InputError
from longloom.progress import paused
from longloom.storage.hub import cached_backbone, fetch_backbone, why_not_fetched

log = logging.getLogger(__name__)


def find_backbone(name: str, weights: bool = True, failure: str | None = None) -> Path:
    """The folder of a model given by path or by its name on the hub. A cached one costs no request.

    `failure` is what an error says before its cause.
    """
    if Path(name).is_dir():
        return Path(name)
    try:
        cached = cached_backbone(name, weights)
        if cached:
            return cached
        log.info("Fetching %s.", name)
        with paused():
            return fetch_backbone(name, weights)
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        failure = failure or f"The backbone '{name}' is no folder and cannot be fetched from the hub."
        raise InputError(f"{failure} {why_not_fetched(name, error)}") from None


def open_tensors(path: Path) -> Any:
    try:
        return safe_open(path, framework="pt")
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing. Weights must be in safetensors; pickled ones are never loaded."
        ) from None
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None


class StoredTensors:
    """Those of a model's file or shards. A file is mapped only for as long as a tensor from it is in use."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in paths:
            with open_tensors(path) as file:
                for name in file.keys():  # noqa: SIM118  (It is no dict.)
                    self._paths[name], self.shapes[name] = path, tuple(file.get_slice(name).get_shape())

    def name_of(self, name: str) -> str | None:
        """Its name in the files. A model that was saved without its head lacks the first part."""
        return next((own for own in (name, name.partition(".")[2]) if own in self.shapes), None)

    def read(self, name: str, shape: Sequence[int] | None = None) -> Tensor:
        """Filled up with zeros to `shape`."""
        with open_tensors(self._paths[name]) as file:
            tensor = file.get_tensor(name)
        if shape is None or tensor.shape == tuple(shape):
            return tensor
        grown = tensor.new_zeros(shape)
        grown[tuple(map(slice, tensor.shape))] = tensor
        return grown
