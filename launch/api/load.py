"""`longloom.load`."""

from pathlib import Path

from longloom.trainer.record.card import Card, StoryCard, find_model
from longloom.trainer.tasks.hint.storyteller import Storyteller
from longloom.trainer.tasks.translation.translator import Translator


def load(path: str | Path, *, device: str = "auto", precision: str = "auto") -> Storyteller | Translator:
    """Open a run folder, an exported model or a checkpoint, ready to `.generate` or `.translate`."""
    kind = Storyteller if isinstance(Card.read(find_model(path)), StoryCard) else Translator
    return kind.load(path, device=device, precision=precision)
