"""A comparison as CSV: a row for each system and metric, with unrounded figures. The first has the notes."""

import csv
import io

from longloom.eval.compare import counts, wording
from longloom.eval.compare.score_table import Comparison
from longloom.eval.sections import MISSING, csv_cell


def render(comparison: Comparison) -> str:
    scores = comparison.to_json()["scores"]
    rows = []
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
    writer.writerows(map(csv_cell, row.values()) for row in rows)
    return file.getvalue()
