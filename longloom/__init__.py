"""Longloom: train and judge long-text generation models."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from longloom.data_shards.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    from longloom.trainer.decoding.storyteller import Storyteller

# With its telemetry on, the hub's client calls its server even to load a model that is cached.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = ["InputError", "__version__", "load"]


def load(path: str | Path, *, device: str = "auto", precision: str = "auto") -> Storyteller:
    """Open a run folder, an exported model or a checkpoint, ready to `.generate(...)`."""
    from longloom.trainer.decoding.storyteller import Storyteller

    return Storyteller.load(path, device=device, precision=precision)
