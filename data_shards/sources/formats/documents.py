"""One side of a translation, as documents of segments."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

Role = Literal["source", "reference", "system"]


@dataclass
class Document:
    sentences: list[str]
    id: str = ""
    segment_ids: list[str] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    paragraphs: list[int] = field(default_factory=list)
    """The number of segments in each paragraph, or nothing where that is unknown."""


@dataclass
class TranslationSide:
    """The text of one language from one hand: the source, a reference or a system's output."""

    file: str
    format: str
    documents: list[Document]
    mark: str = "markup"
    """How the file marks documents. Where it marks none this is "", and each segment is a document."""
    name: str = ""
    language: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    role: Role | None = None
    """The one that its markup declares."""
    lines: list[str] | None = None
    """Of plain text or a table's column, every line. Only another file can tell an empty one from a break."""
    places: list[int] = field(default_factory=list)
    """Where each sentence stands among the lines."""

    def __str__(self) -> str:
        return f"{self.file} ({self.name})" if self.name and self.format == "xml" else self.file

    @property
    def sizes(self) -> list[int]:
        return [len(document.sentences) for document in self.documents]

    @property
    def sentences(self) -> list[str]:
        return [sentence for document in self.documents for sentence in document.sentences]

    @property
    def has_ids(self) -> bool:
        return bool(self.mark) and all(document.id for document in self.documents)


def count_paragraphs(starts: list[int], segments: int) -> list[int]:
    """The sizes of the paragraphs that start at these segments."""
    edges = sorted({0, *starts, segments}) if starts else []
    return [end - start for start, end in pairwise(edges)]


def one_line(text: str) -> str:
    return " ".join(filter(None, map(str.strip, text.split("\n")))) if "\n" in text else text.strip()
