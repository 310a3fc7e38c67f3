"""A comparison as CSV: a row for each system and metric, with unrounded figures. The first has the notes."""

import csv
import io

from longloom.eval.score_table import Comparison


def escape(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. A negative number is no text."""
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value[:1].isspace()):
        return f"'{value}"
    return str(value).lower() if isinstance(value, bool) else value


def render(comparison: Comparison) -> str:
    shared = {"baseline": comparison.baseline, "test_set": str(comparison.records)}
    rows = [
        {"system": system, "metric": metric, **figures, **shared}
        for system, scores in comparison.to_json()["scores"].items()
        for metric, figures in scores.items()
    ]
    for row in rows:
        row["notes"] = " ".join(comparison.notes) if row is rows[0] else None
    file = io.StringIO()
    # All text is quoted, because a spreadsheet in some countries would start a new cell at a semicolon.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(map(escape, row.values()) for row in rows)
    return file.getvalue()
