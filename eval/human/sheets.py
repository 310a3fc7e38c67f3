"""What raters get: a page that works offline, and a CSV file for crowd platforms. Neither names a writer."""

import csv
import html
import io
import secrets
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from longloom.eval.findings import digest
from longloom.eval.human.study import QUESTIONS, RatingTask
from longloom.eval.sections import csv_cell
from longloom.storage.formats import Format, write_text
from longloom.storage.locations import Location

ANSWERS = tuple(
    name for n in (1, 2) for name in (*(f"{q}_{n}" for q in QUESTIONS), f"errors_{n}a", f"errors_{n}b")
)
ANSWERS_FORMAT = Format("longloom-answers", 2)
"""Of the file that the page saves. Version 1 has neither the column `browser_id` nor `format_version`."""
FILES = {"page": "rate.html", "csv": "tasks.csv"}
_HERE = Path(__file__).parent


def write_sheets(
    tasks: Sequence[RatingTask], folder: Location, as_html: bool, *, is_remaining: bool = False
) -> dict[str, str]:
    """Returns each file's path. `as_html` escapes the CSV's texts as HTML."""
    # A browser keeps answers under the sheet's id. Tasks that are asked again must open unanswered, even
    # if they are all of an earlier sheet's, whereas a study that is exported again keeps its progress.
    sheet = secrets.token_hex(3) if is_remaining else digest([task.id for task in tasks])
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / FILES["page"], _page(tasks, sheet))
    write_text(folder / FILES["csv"], _table(tasks, as_html))
    return {kind: str(folder / name) for kind, name in FILES.items()}


def _page(tasks: Sequence[RatingTask], sheet: str) -> str:
    templates = Environment(loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined)
    script = (_HERE / "page.js").read_text(encoding="utf-8")
    shown = [{"id": t.id, "pairs": [{"prompt": p.prompt, "texts": p.texts} for p in t.pairs]} for t in tasks]
    return templates.get_template("page.html").render(
        data={"sheet": sheet, "version": ANSWERS_FORMAT.version, "columns": ANSWERS, "tasks": shown},
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _table(tasks: Sequence[RatingTask], as_html: bool) -> str:
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
    shown = [name for n in (1, 2) for name in (f"prompt_{n}", f"text_{n}a", f"text_{n}b")]
    writer.writerow(["task", *shown, "rater", *ANSWERS])
    for task in tasks:
        texts = (text for pair in task.pairs for text in (pair.prompt, *pair.texts))
        cells = (csv_cell(html.escape(text) if as_html else text) for text in texts)
        writer.writerow([task.id, *cells, *[""] * (1 + len(ANSWERS))])
    return file.getvalue()
