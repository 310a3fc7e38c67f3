"""A comparison as CSV: a row for each system and metric, with unrounded figures. The first has the notes."""

import csv
import io

from longloom.eval.compare.score_table import Comparison
from longloom.eval.report import counts, wording
from longloom.eval.report.section import MISSING


def escape(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. A negative number is no text."""
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value[:1].isspace()):
        return f"'{value}"
    return str(value).lower() if isinstance(value, bool) else value


def render(comparison: Comparison) -> str:
    scores, rows = comparison.to_json()["scores"], []
    for system in comparison.systems:
        for column in comparison.columns:
            cell = column.cells[system.name]
            row = {"system": system.name, "metric": column.metric, **scores[system.name][column.metric]}
            if cell.missing:
                row["value"] = MISSING
            row |= {"baseline": comparison.baseline, "test_set": str(comparison.records)}
            row |= {"verdict": wording.show(column, cell).verdict, "meaning": wording.meaning(column)}
            for count in counts.recorded(comparison):
                row[count.key], row[f"{count.key}_of"] = count.found(system) or (None, None)
            rows.append(row)
    for row in rows:
        row["notes"] = " ".join(comparison.notes) if row is rows[0] else None
    file = io.StringIO()
    # All text is quoted, because a spreadsheet in some countries would start a new cell at a semicolon.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(map(escape, row.values()) for row in rows)
    return file.getvalue()
