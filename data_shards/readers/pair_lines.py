"""Sentence pairs that come a line each, from two aligned files or from one table."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.aligned import UnequalLengthsError, read_aligned
from longloom.data_shards.readers.languages import Languages, language_of
from longloom.data_shards.readers.marks import OPENING, Row, Survey, group, with_ids, without_empty_end
from longloom.data_shards.readers.pair_table import PairTable
from longloom.data_shards.readers.side import Bitext
from longloom.data_shards.shards import Record

log = logging.getLogger(__name__)

# Mined corpora have a stray empty line now and then, which makes no documents of what lies between.
_MAX_MEAN_DOCUMENT = 2000


@dataclass(frozen=True)
class LineReading:
    encoding: str | None = None
    marks: str = "auto"
    empty_segments: bool = False
    """Whether a line that is empty in one file only is known to be a segment, and no misplaced break."""


def read_line_pairs(source: Path, target: Path, ids: Path | None, reading: LineReading) -> Bitext:
    def rows() -> Iterator[Row]:
        for number, (left, right) in enumerate(read_aligned(source, target, reading.encoding), 1):
            yield Row(number, (left.strip(), right.strip()))

    has_marks = reading.marks != "none"
    survey = Survey.of(_naming_first_gap(_same_openings(rows(), source, target) if has_marks else rows()))
    if has_marks and survey.has_gaps and not (ids or survey.openings or reading.empty_segments):
        _check_breaks(rows(), source, target)
        if survey.breaks:
            gap = next(row.line for row in rows() if any(row.cells) and not all(row.cells))
            log.warning(
                f"Line {gap} is empty in only one of {source} and {target}, and is taken for an empty "
                "segment. If it is a document break, the files are out of step there. If not, "
                "--empty-segments silences this."
            )
    return _bitext(rows, survey, source, ids, reading, (language_of(source), language_of(target)))


def read_table_pairs(path: Path, ids: Path | None, reading: LineReading, wanted: Languages) -> Bitext:
    table = PairTable(path, reading.encoding, wanted)
    survey = Survey.of(table.rows())
    return _bitext(lambda: without_empty_end(table.rows()), survey, path, ids, reading, table.languages)


def _bitext(
    rows: Callable[[], Iterator[Row]],
    survey: Survey,
    path: Path,
    ids: Path | None,
    reading: LineReading,
    languages: Languages,
) -> Bitext:
    mark = "ids" if ids else survey.choose(reading.marks, path)
    if reading.marks == "auto" and mark == "empty":
        first = next(row.line for row in rows() if row.is_empty)
        breaks = f"{survey.breaks} empty line(s) among {survey.segments:,}, the first at line {first}"
        if survey.segments > _MAX_MEAN_DOCUMENT * (survey.breaks + 1):
            raise InputError(
                f"{path} has only {breaks}. Give --marks empty if they part documents, or --marks none if "
                "they are empty segments."
            )
        log.info(f"{path} has {breaks}. They part documents (with `--marks none` they do not).")

    def records() -> Iterator[Record]:
        for run in group(with_ids(rows(), path, ids, reading.encoding) if ids else rows(), mark):
            name = {"id": run[0].id} if mark == "ids" and run[0].id else {}
            yield {"source": [row.cells[0] for row in run], "target": [row.cells[1] for row in run], **name}

    return Bitext(records(), mark, languages)


def _same_openings(rows: Iterable[Row], source: Path, target: Path) -> Iterator[Row]:
    for row in rows:
        left, right = (cell.lower() == OPENING for cell in row.cells)
        if left != right:
            raise InputError(
                f"{source} and {target} part at line {row.line}: only the {'first' if left else 'second'} "
                f"has {OPENING} there. Aligned files need their documents to start at the same lines."
            )
        yield row


def _naming_first_gap(rows: Iterable[Row]) -> Iterator[Row]:
    """Files of different lengths more often part at a break that one of them lacks than at the end."""
    gap = 0
    try:
        for row in rows:
            if not gap and not row.is_empty and not all(row.cells):
                gap = row.line
            yield row
    except UnequalLengthsError as error:
        hint = f" Look first at line {gap}, which is empty in only one of them." if gap else ""
        raise InputError(f"{error}{hint}") from None


def _check_breaks(rows: Iterable[Row], source: Path, target: Path) -> None:
    """Refuse files that, between two breaks that they share, have about as many empty lines of their own.

    That is how breaks at different lines look. Empty segments seldom fall so evenly.
    """
    first, counts = 0, [0, 0]

    def check() -> None:
        if 2 * min(counts) > max(counts):
            raise InputError(
                f"{source} and {target} part at line {first}: it is empty in one of them, and the other has "
                "an empty line of its own further on. Put document breaks at the same lines or, if these are "
                "empty segments, give --empty-segments."
            )

    for row in rows:
        if row.is_empty:
            check()
            first, counts = 0, [0, 0]
        elif not all(row.cells):
            first = first or row.line
            counts[row.cells.index("")] += 1
    check()
