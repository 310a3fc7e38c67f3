"""Sentence pairs from sides that were read whole, as WMT's test sets are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.side import Bitext, Document, Side
from longloom.data_shards.shards import Record


def pair_sides(source: Side, references: Sequence[Side], dropped: Counter[str]) -> Bitext:
    languages = sorted({side.language for side in references if side.language})
    if len(languages) > 1:
        raise InputError(
            f"{references[0].path} has references in {' and '.join(languages)}. Pick one with --languages."
        )
    documents = source.documents if source.marked else _cut_like(source, references[0])
    translations = [_match(source, documents, side) for side in references]

    def records() -> Iterator[Record]:
        for document, *versions in zip(documents, *translations, strict=True):
            if not (found := [version for version in versions if version is not None]):
                # WMT's XML carries test suites, which have a source alone.
                dropped["documents_without_reference"] += 1
            elif document.sentences:
                yield {
                    "source": document.sentences,
                    "target": found[0],
                    **({"id": document.id} if document.id else {}),
                    **({"references": found[1:]} if found[1:] else {}),
                }

    return Bitext(records(), "tags", (source.language, languages[0] if languages else ""))


def _match(source: Side, documents: Sequence[Document], side: Side) -> list[list[str] | None]:
    """The side's translation of each document, or None where it has none."""
    theirs = side.documents if side.marked else _cut_like(side, source)
    ours_by_id, theirs_by_id = ({each.id: each for each in group if each.id} for group in (documents, theirs))
    if len(ours_by_id) == len(documents) and len(theirs_by_id) == len(theirs):
        missing = [name for name in theirs_by_id if name not in ours_by_id]
        if side.format != "xml":
            missing += [name for name in ours_by_id if name not in theirs_by_id]
        if missing:
            raise _parted(source, side, f"document '{missing[0]}': only one of them has it")
        matched = [theirs_by_id.get(document.id) for document in documents]
    elif len(theirs) == len(documents):
        matched = list(theirs)
    else:
        place = f"document {min(len(theirs), len(documents)) + 1}"
        raise _parted(source, side, f"{place}: they have {len(documents)} and {len(theirs)} documents")
    return [
        _segments(source, side, document, other, number) if other else None
        for number, (document, other) in enumerate(zip(documents, matched, strict=True), 1)
    ]


def _segments(source: Side, side: Side, ours: Document, theirs: Document, number: int) -> list[str]:
    by_id, our_ids = dict(zip(theirs.segment_ids, theirs.sentences, strict=False)), set(ours.segment_ids)
    has_ids = len(by_id) == len(theirs.sentences) and len(our_ids) == len(ours.sentences)
    # In WMT's XML, a segment that was not translated is left out.
    if has_ids and (by_id.keys() == our_ids or (side.format == "xml" and by_id.keys() < our_ids)):
        return [by_id.get(segment, "") for segment in ours.segment_ids]
    if len(ours.sentences) != len(theirs.sentences):
        counts = f"{len(ours.sentences)} and {len(theirs.sentences)}"
        name = f"'{ours.id}'" if ours.id else number
        raise _parted(source, side, f"document {name}: it has {counts} segments")
    return theirs.sentences


def _cut_like(plain: Side, marked: Side) -> list[Document]:
    lines = plain.documents[0].sentences
    total = sum(len(document.sentences) for document in marked.documents)
    if len(lines) < total or any(lines[total:]):
        place = f"segment {min(len(lines), total) + 1}"
        raise _parted(plain, marked, f"{place}: they have {len(lines)} and {total} segments")
    rest = iter(lines)
    return [Document(list(islice(rest, len(each.sentences))), each.id) for each in marked.documents]


def _parted(first: Side, second: Side, fault: str) -> InputError:
    files = f"The sides of {first.path}" if first.path == second.path else f"{first.path} and {second.path}"
    return InputError(f"{files} part at {fault}. A source and its translation need the same segments.")
