"""One side of a translation, read whole from a file in any format, and put in step with the other sides."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise, zip_longest

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import CELLS, DOCUMENT_MARKUP
from longloom.data_shards.sources.formats.documents import Document, Role, TranslationSide, one_line
from longloom.data_shards.sources.formats.sgml import read_sgml
from longloom.data_shards.sources.formats.xml import TAGS, read_xml
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.document_marks import (
    MarkedLine,
    Survey,
    group,
    is_d,
    with_ids,
    without_empty_end,
)
from longloom.data_shards.sources.parallel.tables import PairSchema, read_segments
from longloom.data_shards.sources.residue import Residue
from longloom.errors import InputError


def read_sides(
    file: File, format: str, role: Role, ledger: Ledger, ids: File | None = None, tolerated: str = ""
) -> list[TranslationSide]:
    """The file's text in this role: one side, or several where it holds several references or systems.

    `tolerated` is as for `Residue`.
    """
    if ids and format not in ("text", *CELLS):
        raise InputError(f"{file} names its documents itself. Leave out the ids in {ids}.")
    residue = Residue(file, ledger, tolerated)
    if format in DOCUMENT_MARKUP:
        sides = _of_markup(file, format, role, ledger)
        for document in (document for side in sides for document in side.documents):
            document.sentences = [one_line(residue.clean(sentence)) for sentence in document.sentences]
    else:
        sides = _of_segments(file, format, role, ledger, ids, residue)
    residue.check()
    for side in sides:
        side.language = side.language or file.language
    return sides


def _of_markup(file: File, format: str, role: Role, ledger: Ledger) -> list[TranslationSide]:
    found = read_xml(file, ledger) if format == "xml" else read_sgml(file, ledger)
    sides = [side for side in found if side.role == role]
    if not sides and format == "xml":
        tag = next(tag for tag in TAGS if TAGS[tag] == role)
        also = " or, to score it, --ref FILE" if role == "reference" else ""
        raise InputError(f"{file} has no <{tag}>, so it holds no {role} text. Give a file that does{also}.")
    if not sides:  # An SGML set serves in any role: a reference can be scored, or translated back.
        return found
    for side in found:
        ledger.leave_out("other_versions", "".join(side.sentences) if side.role != role else "")
    return sides


def _of_segments(
    file: File, format: str, role: Role, ledger: Ledger, ids: File | None, residue: Residue
) -> list[TranslationSide]:
    schema = PairSchema(file, [role])
    has_lines = format in ("text", *CELLS)
    found: Iterable[MarkedLine]
    if format == "text":
        found = (MarkedLine(number, (ledger.take(line),)) for number, line in enumerate(file.lines(), 1))
    else:
        found = read_segments(format, schema, ledger)
    # From here on, a segment's line is its place.
    segments = [
        each._replace(line=place, cells=tuple(one_line(residue.clean(cell)) for cell in each.cells))
        for place, each in enumerate(found)
    ]
    if role == "source" and format in CELLS:  # A spreadsheet's last empty rows are nothing to translate.
        segments = list(without_empty_end(segments))
    if ids:
        segments = list(with_ids(segments, file, ids))
    survey = Survey()
    for segment in segments:
        survey.add(segment)
    mark = "ids" if ids else survey.mark(file, has_lines, schema.has_guessed_ids)
    # A system's last translation may well be empty.
    kept = segments if role == "system" or not mark else without_empty_end(segments)
    runs = list(group(kept, mark, ledger))
    language = schema.languages[0 if role == "source" else 1]
    sides = []
    for index in range(max((len(each.cells) for each in segments), default=1)):
        sides.append(
            TranslationSide(str(file), format, _documents(runs, index, mark), mark, language=language)
        )
    if has_lines:
        columns = zip_longest(*(each.cells for each in segments), fillvalue="")
        for side, lines in zip(sides, columns, strict=False):
            side.lines = list(lines)
            side.places = [each.line for run in runs for each in run]
    return sides


def _documents(runs: Sequence[Sequence[MarkedLine]], index: int, mark: str) -> list[Document]:
    """A document that lacks one of the references has no sentences in that side."""
    documents = []
    for run in runs:
        has_side = all(index < len(each.cells) for each in run)
        sentences = [each.cells[index] for each in run] if has_side else []
        documents.append(Document(sentences, run[0].id if mark == "ids" else ""))
    return documents


def align(side: TranslationSide, frame: TranslationSide, *, partial: bool = False) -> list[list[str]]:
    """The side's sentences for each document of `frame`.

    A `partial` side has none for the documents that it lacks, and "" for a segment that it lacks.
    """
    if side is frame:
        return [document.sentences for document in frame.documents]
    names = [[document.id for document in each.documents] for each in (side, frame)]
    if side.has_ids and frame.has_ids and names[0] != names[1]:
        return _by_id(side, frame, partial)
    if side.lines is not None:
        return _by_line(side, side.lines, frame)
    if side.sizes == frame.sizes or (partial and len(side.sizes) == len(frame.sizes)):
        pairs = zip(side.documents, frame.documents, strict=True)
        return [_segments(side, ours, frame, theirs, partial) for ours, theirs in pairs]
    if (not side.mark or len(side.sizes) == 1) and sum(side.sizes) == sum(frame.sizes):
        return _cut(side.sentences, frame.sizes)
    raise _out_of_step(side, frame)


def union(sides: Sequence[TranslationSide]) -> TranslationSide:
    """All the documents of one file's sides. A second translator may have done only some of them."""
    first = sides[0]
    if not all(side.has_ids for side in sides):
        return first
    known = {document.id for document in first.documents}
    others = chain.from_iterable(side.documents for side in sides[1:])
    further = {document.id: document for document in others if document.id not in known}
    return replace(first, documents=[*first.documents, *further.values()], name="") if further else first


def _by_id(side: TranslationSide, frame: TranslationSide, partial: bool) -> list[list[str]]:
    ours, theirs = _index(side), _index(frame)
    missing = [] if partial else [name for name in theirs if name not in ours]
    extra = [name for name in ours if name not in theirs]
    for has, lacks, names in ((frame, side, missing), (side, frame, extra)):
        if names:
            raise InputError(
                f"{lacks} lacks {len(names)} document(s) of {has}, first '{names[0]}'. Give files with the "
                "same documents."
            )
    return [
        _segments(side, ours[name], frame, each, partial) if name in ours else []
        for name, each in theirs.items()
    ]


def _index(side: TranslationSide) -> dict[str, Document]:
    for name, count in Counter(document.id for document in side.documents).items():
        if count > 1:
            raise InputError(f"{side} has {count} documents named '{name}'. Give each its own id.")
    return {document.id: document for document in side.documents}


def _segments(
    side: TranslationSide, ours: Document, frame: TranslationSide, theirs: Document, partial: bool
) -> list[str]:
    if partial and not ours.sentences:
        return []
    by_id = dict(zip(ours.segment_ids, ours.sentences, strict=False))
    wanted = set(theirs.segment_ids)
    are_unique = len(by_id) == len(ours.sentences) and len(wanted) == len(theirs.sentences)
    # In WMT's XML, a segment that was not translated is left out.
    lacks_some = partial and side.format == "xml" and by_id.keys() < wanted
    if are_unique and (by_id.keys() == wanted or lacks_some):
        return [by_id.get(name, "") for name in theirs.segment_ids]
    if len(ours.sentences) != len(theirs.sentences):
        raise _other_size(side, len(ours.sentences), frame, frame.documents.index(theirs))
    for own, other in zip(ours.segment_ids, theirs.segment_ids, strict=False):
        if own != other:
            raise InputError(
                f"In document '{theirs.id}', {side} has segment '{own}' where {frame} has '{other}'. Give "
                "the segments the same ids or, if they do belong together in order, save one side as plain "
                "lines."
            )
    return ours.sentences


def _by_line(side: TranslationSide, lines: Sequence[str], frame: TranslationSide) -> list[list[str]]:
    # A file that mirrors the frame line for line may have any text in its segments, even none.
    mirrored = _pick(side, lines, frame.places) if frame.format == "text" else None
    if mirrored is not None:
        return _cut(mirrored, frame.sizes)
    if side.sizes == frame.sizes or (side.mark == "tags" and sum(side.sizes) == sum(frame.sizes)):
        return _cut(side.sentences, frame.sizes)
    for places in _usual_places(frame.sizes):
        picked = _pick(side, lines, places)
        if picked is not None:
            return _cut(picked, frame.sizes)
    raise _out_of_step(side, frame)


def _usual_places(sizes: Sequence[int]) -> Iterator[list[int]]:
    """The segments' lines with no marks, with one between or before documents, and with tags around them."""
    owners = [document for document, size in enumerate(sizes) for _ in range(size)]
    for first, between in ((0, 0), (0, 1), (1, 1), (1, 2)):
        yield [number + first + between * document for number, document in enumerate(owners)]


def _pick(side: TranslationSide, lines: Sequence[str], places: Sequence[int]) -> list[str] | None:
    """The lines at these places, if they are all the lines with text and none of them is a mark."""
    tags = set(range(len(lines))) - set(side.places) if side.mark in ("d", "tags") else set()
    others = set(range(len(lines))) - set(places)
    if (places and places[-1] >= len(lines)) or any(lines[number] for number in tags - others):
        return None
    if any(lines[number] and not is_d(lines[number]) for number in others - tags):
        return None
    return [lines[number] for number in places]


def _cut(sentences: Sequence[str], sizes: Sequence[int]) -> list[list[str]]:
    return [list(sentences[start:end]) for start, end in pairwise([0, *accumulate(sizes)])]


def _out_of_step(side: TranslationSide, frame: TranslationSide) -> InputError:
    # A few empty lines in a long file are more likely empty translations than marks.
    if side.mark and frame.mark and 2 * len(side.sizes) > len(frame.sizes):
        for index, (ours, theirs) in enumerate(zip(side.sizes, frame.sizes, strict=False)):
            if ours != theirs:
                return _other_size(side, ours, frame, index)
        return InputError(
            f"{side} has {len(side.sizes)} documents and {frame} has {len(frame.sizes)}. Give files with the "
            "same documents."
        )
    count = sum(side.sizes)
    unit = "segments"
    if side.lines is not None and side.mark not in ("d", "tags"):
        count = len(side.lines)
        unit = "lines"
    empty = next((number for number, line in enumerate(side.lines or [], 1) if not line), None)
    note = f" Its line {empty} is empty." if empty else ""
    return InputError(
        f"{side} has {count} {unit}, but {frame} has {sum(frame.sizes)} segments.{note} Give one for each "
        "segment, in the same order, with an empty line for an empty one."
    )


def _other_size(side: TranslationSide, size: int, frame: TranslationSide, index: int) -> InputError:
    document = frame.documents[index]
    where = ""
    remedy = ""
    if side.format == "text" and side.mark in ("empty", "d", "tags"):
        last = sum(side.sizes[:index]) + min(size, len(document.sentences)) - 1
        where = f", so they part at line {side.places[last] + 2} of {side}"
        remedy = ", or pass `--marks none` if empty lines are segments" if side.mark == "empty" else ""
    return InputError(
        f"Document {repr(document.id) if document.id else index + 1} has {size} segment(s) in {side} and "
        f"{len(document.sentences)} in {frame}{where}. Give one translation for each segment{remedy}."
    )
