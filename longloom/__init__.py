"""Longloom: train and judge long-text generation models."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from longloom.data_shards.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    from longloom.trainer.decoding.storyteller import Storyteller
    from longloom.trainer.decoding.translator import Translator

# With its telemetry on, the hub's client calls its server even to load a model that is cached.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = ["InputError", "__version__", "load"]


def load(path: str | Path, *, device: str = "auto", precision: str = "auto") -> Storyteller | Translator:
    """Open a run folder, an exported model or a checkpoint, ready to `.generate` or `.translate`."""
    from longloom.trainer.decoding.storyteller import Storyteller
    from longloom.trainer.decoding.translator import Translator
    from longloom.trainer.models.card import Card, StoryCard, find_model

    kind = Storyteller if isinstance(Card.read(find_model(path)), StoryCard) else Translator
    return kind.load(path, device=device, precision=precision)
