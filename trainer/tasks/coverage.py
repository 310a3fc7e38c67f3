"""What a task makes of one record, found without a model or a teacher."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Coverage:
    characters: int
    cut_characters: int = 0
    """Those that lie outside the window."""
    prompt_cut: bool = False
    unserved: Mapping[str, str] = field(default_factory=dict)
    """The losses that the record gives no example, each with what it needs and the remedy."""
