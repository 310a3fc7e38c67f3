"""How a corpus writes its text, and the way between that style and ordinary prose."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Conventions:
    lower_case: bool = False
    placeholders: bool = False
    spaced_punctuation: bool = False

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Conventions":
        return cls(**content)
