"""A comparison as one HTML file, which fetches nothing and has no script."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from longloom.eval.compare import counts, wording
from longloom.eval.compare.score_table import Comparison
from longloom.eval.report import plots
from longloom.eval.report.passages import passages, unmarked


def render(comparison: Comparison) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        comparison=comparison,
        wording=wording,
        colours=plots.colours(comparison),
        counts=counts,
        glossary=wording.glossary(comparison),
        intervals=[plots.intervals(comparison, size) for size in (plots.WIDE, plots.NARROW)],
        curves=[plots.curves(comparison, size) for size in (plots.WIDE, plots.NARROW)],
        passages=passages(comparison),
        unmarked=unmarked(comparison),
        embedded=_embedded,
        silent=[system.name for system in comparison.systems if not system.runs[0].samples],
    )


def _embedded(svg: str) -> str:
    """As an image's address, where a browser runs nothing that the picture holds."""
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
