"""The account of a corpus's text: what came in, and each reason why some of it is in no record."""

from collections import Counter
from dataclasses import dataclass, field

from longloom.data_shards.text.size import text_size


@dataclass
class Ledger:
    """Text is measured by `text_size`. Of a table or of markup, it is the cells or the content that count."""

    read: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    """The size of the text, by reason."""
    dropped: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)
    """These two count records, lines and the like."""

    def take(self, text: str) -> str:
        self.read += text_size(text)
        return text

    def leave_out(self, reason: str, text: str) -> None:
        self.left_out[reason] += text_size(text)

    def drop(self, reason: str, text: str, count: int = 1) -> None:
        self.dropped[reason] += count
        self.leave_out(reason, text)
