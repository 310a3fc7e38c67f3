"""Sentences with a judgement of their grammar: CoLA's four columns, or a table with a header."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from longloom.data_shards.accents import join_accents
from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.named_columns import Row, read_named
from longloom.data_shards.readers.story import Reading
from longloom.data_shards.readers.tables import first_rows, read_rows

_NAMES = {"sentence": ("sentence", "text"), "label": ("label", "acceptable", "acceptability")}
_LABELS = {
    **dict.fromkeys(("1", "1.0", "1e+00", "true", "yes", "acceptable"), True),
    **dict.fromkeys(("0", "0.0", "0e+00", "false", "no", "unacceptable"), False),
}


def read_judgements(path: Path, encoding: str | None, dropped: Counter[str]) -> Iterator[tuple[str, bool]]:
    """Each sentence, and whether it is acceptable."""
    rows = read_named(path, _NAMES, _NAMES, encoding)
    for line, cells in _cola_rows(path, encoding, dropped) if rows is None else rows:
        if (label := _LABELS.get(cells["label"].lower())) is None:
            raise InputError(
                f"{path}, line {line}, has the label '{cells['label'][:40]}'. Write 1 for an acceptable "
                "sentence, and 0 for any other."
            )
        if sentence := " ".join(join_accents(cells["sentence"]).split()):
            yield sentence, label
        else:
            dropped["empty"] += 1


def _cola_rows(path: Path, encoding: str | None, dropped: Counter[str]) -> Iterator[Row]:
    def fits(cells: list[str]) -> bool:
        return len(cells) >= 4 and not any(cell.strip() for cell in cells[4:])

    reading = Reading(encoding=encoding)
    fitting = {
        delimiter: sum(fits(row) and row[1].strip().lower() in _LABELS for row in rows)
        for delimiter, rows in first_rows(path, reading).items()
    }
    if not fitting[delimiter := max(fitting, key=fitting.__getitem__)]:
        raise InputError(
            f"{path} has neither a header with the columns sentence and label, nor CoLA's four columns: "
            "source, label, mark and sentence. Add such a header."
        )
    has_begun = False
    for line, cells in read_rows(path, reading, delimiter):
        if not has_begun and not any(cell.strip() for cell in cells[1:]):
            dropped["title_lines"] += 1
        elif has_begun := fits(cells):
            yield line, {"label": cells[1].strip(), "sentence": cells[3]}
        else:
            raise InputError(f"{path}, line {line}, has {len(cells)} cells, and CoLA has four. Mend it.")
