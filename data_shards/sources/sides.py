"""One side of a translation, read whole from a file in any format."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from longloom.data_shards.sources.documents import Document, Role, Side, one_line
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats import CELLS, DOCUMENT_MARKUP
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.marks import Segment, Survey, group, with_ids, without_empty_end
from longloom.data_shards.sources.pair_columns import PairSchema
from longloom.data_shards.sources.pairs import read_segments
from longloom.data_shards.sources.residue import Residue
from longloom.data_shards.sources.sgml import read_sgml
from longloom.data_shards.sources.xml import TAGS, read_xml
from longloom.errors import InputError


def read_sides(
    file: File, format: str, role: Role, ledger: Ledger, ids: File | None = None, tolerated: str = ""
) -> list[Side]:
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


def _of_markup(file: File, format: str, role: Role, ledger: Ledger) -> list[Side]:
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
) -> list[Side]:
    schema, has_lines = PairSchema(file, [role]), format in ("text", *CELLS)
    found: Iterable[Segment]
    if format == "text":
        found = (Segment(number, (ledger.take(line),)) for number, line in enumerate(file.lines(), 1))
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
    runs = list(
        group(segments if role == "system" or not mark else without_empty_end(segments), mark, ledger)
    )
    sides = [
        Side(
            str(file),
            format,
            _documents(runs, index, mark),
            mark,
            language=schema.languages[role != "source"],
        )
        for index in range(max((len(each.cells) for each in segments), default=1))
    ]
    if has_lines:
        for side, lines in zip(
            sides, zip_longest(*(each.cells for each in segments), fillvalue=""), strict=False
        ):
            side.lines, side.places = list(lines), [each.line for run in runs for each in run]
    return sides


def _documents(runs: Sequence[Sequence[Segment]], index: int, mark: str) -> list[Document]:
    """A document that lacks one of the references has no sentences in that side."""
    return [
        Document(
            [each.cells[index] for each in run] if all(index < len(each.cells) for each in run) else [],
            run[0].id if mark == "ids" else "",
        )
        for run in runs
    ]
