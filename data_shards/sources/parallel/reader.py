"""The records of parallel text, from aligned lines, from rows or from markup."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from longloom.data_shards.sources.columns import check_row_ids
from longloom.data_shards.sources.files import File, read_aligned
from longloom.data_shards.sources.formats.detection import OBJECTS, refuse_ids_in_lines
from longloom.data_shards.sources.formats.documents import one_line
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.document_marks import (
    OPENING,
    MarkedLine,
    Survey,
    group,
    with_ids,
    without_empty_end,
)
from longloom.data_shards.sources.parallel.file_pairs import ParallelFile
from longloom.data_shards.sources.parallel.length_check import LengthCheck
from longloom.data_shards.sources.parallel.sides import align, read_sides
from longloom.data_shards.sources.parallel.tables import PairSchema, read_segments
from longloom.data_shards.sources.residue import Residue
from longloom.data_shards.text.languages import (
    UNKNOWN,
    Languages,
    agree,
    detect_language,
    language_code,
    languages_in_name,
)
from longloom.data_shards.text.size import text_size
from longloom.errors import InputError

log = logging.getLogger(__name__)

# Mined corpora have a stray empty line now and then, which makes no documents of what lies between.
_MAX_MEAN_DOCUMENT = 2000
_MAX_MEAN_OF_FEW = 400
_FEW_DOCUMENTS = 5
_SAMPLED_PAIRS = 300
_FEWEST_PAIRS = 15


@dataclass
class Bitext:
    records: Iterator[tuple[bool, dict[str, Any]]]
    """Each with whether it is a document, and not a lone sentence."""
    languages: Languages
    """As the files state them."""
    guessed: Languages
    """By the text, or else by a name such as news.en-de.src."""
    is_monolingual: bool
    """Whether there is enough text to tell that both sides are in one language."""


def read_parallel(pair: ParallelFile, ledger: Ledger) -> Bitext:
    """Check the text in a first pass, and open the stream of its records."""
    first = pair.files[0]
    schema = PairSchema(pair.files[0])
    whole = None
    stated = (first.language, pair.files[-1].language)
    if pair.formats == ("xml",) or (len(pair.files) == 2 and pair.formats != ("text", "text")):
        whole, stated = _of_sides(pair, ledger)

    def segments(ledger: Ledger) -> Iterable[MarkedLine]:
        if whole is not None:
            return whole
        if len(pair.files) == 2:
            return _cleaned(pair, _of_lines(first, pair.files[1], ledger), ledger)
        return _cleaned(pair, without_empty_end(read_segments(pair.formats[0], schema, ledger)), ledger)

    survey = Survey()
    lengths = LengthCheck()
    sample: list[tuple[str, ...]] = []
    for segment in segments(Ledger()):
        survey.add(segment)
        lengths.add(segment.line, segment.cells[0], segment.cells[1])
        if len(sample) < _SAMPLED_PAIRS and not segment.tag():
            sample.append(segment.cells)
    if whole is None and len(pair.files) == 1:
        stated = schema.languages
    mark = "ids" if pair.ids else survey.mark(first, pair.has_lines, schema.has_guessed_ids)
    if pair.has_lines and mark in ("", "empty") and first.reading.marks != "none":
        _check_empty_lines(pair, survey, segments(Ledger()))
    lengths.check(first, str(pair))

    named = UNKNOWN if any(stated) or schema.chosen else languages_in_name(first.name)
    guessed = [detect_language(cells[side] for cells in sample) or named[side] for side in (0, 1)]
    codes = [language_code(language, rare=True) for language in stated]
    is_monolingual = len(set(sample)) >= _FEWEST_PAIRS and all(guessed) and agree(*guessed)
    records = _records(pair, segments(ledger), mark, ledger)
    return Bitext(records, (codes[0], codes[1]), (guessed[0], guessed[1]), is_monolingual)


def _records(
    pair: ParallelFile, segments: Iterable[MarkedLine], mark: str, ledger: Ledger
) -> Iterator[tuple[bool, dict[str, Any]]]:
    has_objects = pair.formats[0] in OBJECTS
    for run in group(with_ids(segments, pair.files[0], pair.ids) if pair.ids else segments, mark, ledger):
        try:
            source, target, *further = map(list, zip(*(segment.cells for segment in run), strict=True))
        except ValueError:
            raise InputError(
                f"{pair} has a document, from {pair.files[0].unit} {run[0].line}, whose sentences have "
                "unequal numbers of references. Even them."
            ) from None
        record: dict[str, Any] = {"source": source, "target": target}
        if mark == "ids" and run[0].id:
            record["id"] = run[0].id
        if further:
            record["references"] = further
        # Rows that name their fields can be documents and lone sentences side by side.
        yield bool(mark and (not has_objects or run[0].id or len(run) > 1)), record


def _of_lines(source: File, target: File, ledger: Ledger) -> Iterator[MarkedLine]:
    refuse_ids_in_lines(source)
    refuse_ids_in_lines(target)
    for number, left, right in read_aligned(source, target):
        if (left.lower() == OPENING) != (right.lower() == OPENING) and source.reading.marks != "none":
            raise InputError(
                f"{source} and {target} part at line {number}: only the "
                f"{'first' if left.lower() == OPENING else 'second'} has {OPENING} there. Aligned files need "
                "their documents to start at the same lines."
            )
        yield MarkedLine(number, (ledger.take(left), ledger.take(right)))


def _cleaned(pair: ParallelFile, segments: Iterable[MarkedLine], ledger: Ledger) -> Iterator[MarkedLine]:
    source, target = Residue(pair.files[0], ledger), Residue(pair.files[-1], ledger)
    for segment in segments:
        cells = (source.clean(segment.cells[0]), *map(target.clean, segment.cells[1:]))
        yield segment if cells == segment.cells else segment._replace(cells=tuple(map(one_line, cells)))
    source.check()
    target.check()


def _of_sides(pair: ParallelFile, ledger: Ledger) -> tuple[list[MarkedLine], Languages]:
    """Of markup, or of a table for each language. They are read whole."""
    first, last = pair.files[0], pair.files[-1]
    source, *others = read_sides(first, pair.formats[0], "source", Ledger() if first is last else ledger)
    if others:
        raise InputError(f"{first} holds {len(others) + 1} texts where one source belongs. Give it second.")
    found = read_sides(last, pair.formats[-1], "reference", ledger)
    references = [side for side in found if agree(side.language, last.reading.languages[1])] or found
    unused = [side.sentences for side in found if side not in references]
    ledger.leave_out("other_versions", "".join(chain(*unused)))
    if first is last:  # It was read twice, and its source is no other version.
        ledger.left_out["other_versions"] -= text_size("".join(source.sentences))
    languages = sorted({side.language for side in references if side.language})
    if len(languages) > 1:
        raise InputError(f"{last} has references in {' and '.join(languages)}. Pick one with --languages.")
    # The side that marks its documents best sets them for all.
    source_leads = source.mark == "markup" or (source.mark and references[0].mark != "markup")
    frame = source if source_leads else references[0]
    sides = [align(side, frame, partial=side.format == "xml") for side in (source, *references)]
    if not (source.has_ids and references[0].has_ids):
        check_row_ids(pair.files)
    segments: list[MarkedLine] = []
    for number, (document, own, *versions) in enumerate(zip(frame.documents, *sides, strict=True), 1):
        if own and not any(versions):  # WMT's XML carries test suites, which have a source alone.
            ledger.drop("documents_without_reference", "".join(own))
            continue
        for cells in zip(own, *filter(None, versions), strict=True):
            segments.append(MarkedLine(len(segments) + 1, cells, document.id, number if frame.mark else 0))
    return segments, (source.language, languages[0] if languages else "")


def _check_empty_lines(pair: ParallelFile, survey: Survey, segments: Iterable[MarkedLine]) -> None:
    file = pair.files[0]
    if len(pair.files) == 2 and survey.first_gap and not file.reading.empty_segments:
        _check_breaks(segments, pair)
        if survey.breaks:
            log.warning(
                f"Line {survey.first_gap} is empty in only one file of {pair}, and is taken for an empty "
                "segment. If it is a document break, the files are out of step there. If not, "
                "--empty-segments silences this."
            )
    if survey.breaks and file.reading.marks == "auto":
        breaks = (
            f"{survey.breaks} empty line(s) among {survey.segments:,}, the first at line {survey.first_break}"
        )
        longest = _MAX_MEAN_OF_FEW if survey.breaks < _FEW_DOCUMENTS else _MAX_MEAN_DOCUMENT
        # Published corpora have empty rows between documents. In a spreadsheet, a lone one is often a slip.
        is_slip = survey.breaks == 1 and file.suffix in (".csv", ".xlsx")
        if survey.segments > longest * (survey.breaks + 1) or is_slip:
            raise InputError(
                f"{file} has only {breaks}. Give --marks empty if they part documents, or --marks none if "
                "they are stray or are empty segments."
            )
        log.info(f"{file} has {breaks}. They part documents (with `--marks none` they do not).")


def _check_breaks(segments: Iterable[MarkedLine], pair: ParallelFile) -> None:
    """Refuse files that, between two breaks that they share, have about as many empty lines of their own.

    That is how breaks at different lines look. Empty segments seldom fall so evenly.
    """
    first = 0
    counts = [0, 0]
    for segment in chain(segments, [MarkedLine(0, ("", ""))]):
        if not segment.is_empty:
            if not all(segment.cells):
                first = first or segment.line
                counts[segment.cells.index("")] += 1
        elif 2 * min(counts) > max(counts):
            raise InputError(
                f"{pair.files[0]} and {pair.files[1]} part at line {first}: it is empty in one of them, and "
                "the other has an empty line of its own further on. Put document breaks at the same lines "
                "or, if these are empty segments, give --empty-segments."
            )
        else:
            first = 0
            counts = [0, 0]
