"""What the readers of translation data return."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Literal

from longloom.data_shards.shards import Record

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
class Side:
    """The text of one language from one hand: the source, a reference or a system's output."""

    path: Path
    format: str
    documents: list[Document]
    marked: bool = True
    """Whether the file marks documents. If not, one document holds all its lines, the empty ones too."""
    mark: str = ""
    """How it marks them: empty, d, ids or tags."""
    name: str = ""
    language: str = ""
    attributes: dict[str, str] = field(default_factory=dict)


@dataclass
class Bitext:
    """Sources with their translations, as a stream of a corpus's records."""

    records: Iterator[Record]
    mark: str
    """How documents are marked, as in `Side`. Without a mark, each record is one sentence."""
    languages: tuple[str, str] = ("", "")


def count_paragraphs(starts: list[int], segments: int) -> list[int]:
    """The sizes of the paragraphs that start at these segments."""
    edges = sorted({0, *starts, segments}) if starts else []
    return [end - start for start, end in pairwise(edges)]
