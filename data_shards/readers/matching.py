"""Puts the sides of a test set in step: by id where both have ids, and otherwise by position."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.documents import Document, Side
from longloom.data_shards.readers.line_layout import cut, is_tag, pick, segment_lines, usual_places


@dataclass(frozen=True)
class Text:
    """A side as its own marks divide it and, if it is plain text, all its lines."""

    side: Side
    lines: list[str] | None = None

    @property
    def sizes(self) -> list[int]:
        return [len(document.sentences) for document in self.side.documents]

    @property
    def sentences(self) -> list[str]:
        return [each for document in self.side.documents for each in document.sentences]

    @property
    def is_named(self) -> bool:
        return self.side.marked and all(document.id for document in self.side.documents)


def match(text: Text, frame: Text, *, partial: bool = False) -> list[list[str]]:
    """The text's sentences for each document of `frame`. A `partial` text has none for those it lacks."""
    if text is frame:
        return [document.sentences for document in frame.side.documents]
    if text.is_named and frame.is_named and not _are_same_ids(text, frame):
        return _by_id(text, frame, partial)
    if text.lines is not None:
        return _by_line(text, text.lines, frame)
    if text.sizes == frame.sizes or (partial and len(text.sizes) == len(frame.sizes)):
        pairs = zip(text.side.documents, frame.side.documents, strict=True)
        return [
            [] if partial and not ours.sentences else _segments(text, ours, frame, theirs)
            for ours, theirs in pairs
        ]
    if (not text.side.marked or len(text.sizes) == 1) and sum(text.sizes) == sum(frame.sizes):
        return cut(text.sentences, frame.sizes)
    raise _out_of_step(text, frame)


def _are_same_ids(text: Text, frame: Text) -> bool:
    return [each.id for each in text.side.documents] == [each.id for each in frame.side.documents]


def _by_id(text: Text, frame: Text, partial: bool) -> list[list[str]]:
    ours, theirs = _index(text.side), _index(frame.side)
    for has, lacks, names in (
        (frame, text, [] if partial else [name for name in theirs if name not in ours]),
        (text, frame, [name for name in ours if name not in theirs]),
    ):
        if names:
            raise InputError(
                f"{_title(lacks.side)} lacks {len(names)} document(s) of {_title(has.side)}, first "
                f"'{names[0]}'. Give files with the same documents."
            )
    return [_segments(text, ours[name], frame, each) if name in ours else [] for name, each in theirs.items()]


def _index(side: Side) -> dict[str, Document]:
    for name, count in Counter(document.id for document in side.documents).items():
        if count > 1:
            raise InputError(f"{_title(side)} has {count} documents named '{name}'. Give each its own id.")
    return {document.id: document for document in side.documents}


def _segments(text: Text, ours: Document, frame: Text, theirs: Document) -> list[str]:
    if len(ours.sentences) != len(theirs.sentences):
        raise _other_size(text, len(ours.sentences), frame, frame.side.documents.index(theirs))
    if not (ours.segment_ids and theirs.segment_ids) or ours.segment_ids == theirs.segment_ids:
        return ours.sentences
    by_id = dict(zip(ours.segment_ids, ours.sentences, strict=True))
    if sorted(by_id) == sorted(theirs.segment_ids):
        return [by_id[name] for name in theirs.segment_ids]
    own, other = next((a, b) for a, b in zip(ours.segment_ids, theirs.segment_ids, strict=True) if a != b)
    raise InputError(
        f"In document '{theirs.id}', {_title(text.side)} has segment '{own}' where {_title(frame.side)} has "
        f"'{other}'. Give the segments the same ids."
    )


def _by_line(text: Text, lines: Sequence[str], frame: Text) -> list[list[str]]:
    # A file that mirrors the frame line for line may have any text in its segments, even none.
    is_lines = frame.lines is not None and frame.side.format == "lines"
    mirrored = pick(lines, segment_lines(frame.lines or [], frame.side)) if is_lines else None
    if mirrored is not None and (text.side.mark != "d" or not any(map(is_tag, mirrored))):
        return cut(mirrored, frame.sizes)
    if text.sizes == frame.sizes:
        return cut(text.sentences, frame.sizes)
    for places in usual_places(frame.sizes):
        picked = pick(lines, places)
        if picked is not None and (text.side.mark != "d" or not any(map(is_tag, picked))):
            return cut(picked, frame.sizes)
    raise _out_of_step(text, frame)


def _out_of_step(text: Text, frame: Text) -> InputError:
    # A few empty lines in a long file are more likely empty translations than marks.
    if text.side.marked and frame.side.marked and 2 * len(text.sizes) > len(frame.sizes):
        for index, (ours, theirs) in enumerate(zip(text.sizes, frame.sizes, strict=False)):
            if ours != theirs:
                return _other_size(text, ours, frame, index)
        return InputError(
            f"{_title(text.side)} has {len(text.sizes)} documents and {_title(frame.side)} has "
            f"{len(frame.sizes)}. Give files with the same documents."
        )
    count, unit = (sum(text.sizes), "segments") if text.lines is None else (len(text.lines), "lines")
    if text.side.mark == "d":
        count, unit = sum(text.sizes), "segments"
    empty = next((number for number, line in enumerate(text.lines or [], 1) if not line), None)
    note = f" Its line {empty} is empty." if empty else ""
    return InputError(
        f"{_title(text.side)} has {count} {unit}, but {_title(frame.side)} has {sum(frame.sizes)} segments."
        f"{note} Give one for each segment, in the same order, with an empty line for an empty one."
    )


def _other_size(text: Text, size: int, frame: Text, index: int) -> InputError:
    document, where, remedy = frame.side.documents[index], "", ""
    if text.lines is not None and text.side.format == "lines" and text.side.mark in ("empty", "d"):
        last = sum(text.sizes[:index]) + min(size, len(document.sentences)) - 1
        where = f", so they part at line {segment_lines(text.lines, text.side)[last] + 2} of {text.side.path}"
        remedy = ", or pass `--marks none` if empty lines are segments" if text.side.mark == "empty" else ""
    return InputError(
        f"Document {repr(document.id) if document.id else index + 1} has {size} segment(s) in "
        f"{_title(text.side)} and {len(document.sentences)} in {_title(frame.side)}{where}. "
        f"Give one translation for each segment{remedy}."
    )


def union(texts: Sequence[Text]) -> Text:
    """All the documents of one file's sides. A second translator may have done only some of them."""
    first = texts[0]
    if not all(text.is_named for text in texts):
        return first
    known = {document.id for document in first.side.documents}
    others = chain.from_iterable(text.side.documents for text in texts[1:])
    further = {document.id: document for document in others if document.id not in known}
    documents = [*first.side.documents, *further.values()]
    return Text(replace(first.side, documents=documents, name="")) if further else first


def _title(side: Side) -> str:
    return f"{side.path} ({side.name})" if side.name and side.format == "xml" else str(side.path)
