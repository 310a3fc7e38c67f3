"""What raters get: a page that works offline, and a CSV file for crowd platforms. Neither names a writer."""

import csv
import html
import io
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from longloom.data_shards.stored import write_text
from longloom.eval.findings import digest
from longloom.eval.human.study import QUESTIONS, Task
from longloom.eval.report.spreadsheet import escape

ANSWERS = tuple(
    name for n in (1, 2) for name in (*(f"{q}_{n}" for q in QUESTIONS), f"errors_{n}a", f"errors_{n}b")
)
_HERE = Path(__file__).parent


def write_sheets(tasks: Sequence[Task], folder: Path, as_html: bool) -> dict[str, str]:
    """Returns each file's path. `as_html` escapes the CSV's texts as HTML."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {"page": folder / "rate.html", "csv": folder / "tasks.csv"}
    write_text(files["page"], _page(tasks))
    write_text(files["csv"], _table(tasks, as_html))
    return {kind: str(path) for kind, path in files.items()}


def _page(tasks: Sequence[Task]) -> str:
    templates = Environment(loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined)
    script = (_HERE / "page.js").read_text(encoding="utf-8")
    shown = [{"id": t.id, "pairs": [{"prompt": p.prompt, "texts": p.texts} for p in t.pairs]} for t in tasks]
    return templates.get_template("page.html").render(
        data={"sheet": digest([task.id for task in tasks]), "columns": ANSWERS, "tasks": shown},
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _table(tasks: Sequence[Task], as_html: bool) -> str:
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
    shown = [name for n in (1, 2) for name in (f"prompt_{n}", f"text_{n}a", f"text_{n}b")]
    writer.writerow(["task", *shown, "rater", *ANSWERS])
    for task in tasks:
        texts = (text for pair in task.pairs for text in (pair.prompt, *pair.texts))
        cells = (escape(html.escape(text) if as_html else text) for text in texts)
        writer.writerow([task.id, *cells, *[""] * (1 + len(ANSWERS))])
    return file.getvalue()
