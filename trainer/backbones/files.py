"""Finding a model's folder, and opening its weights. Nothing is unpickled."""

import logging
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from longloom.errors import InputError
from longloom.progress import paused
from longloom.storage.hub import cached_backbone, fetch_backbone, why_not_fetched

log = logging.getLogger(__name__)


def find_backbone(name: str, weights: bool = True) -> Path:
    """The folder of a model given by path or by its name on the hub. A cached one costs no request."""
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
        raise InputError(
            f"The backbone '{name}' is no folder and cannot be fetched from the hub. "
            + why_not_fetched(name, error)
        ) from None


def open_tensors(path: Path) -> Any:
    try:
        return safe_open(path, framework="pt")
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing. Weights must be in safetensors; pickled ones are never loaded."
        ) from None
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
