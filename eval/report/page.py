"""A comparison as one HTML file, which fetches nothing and has no script."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from longloom.eval.report import plots, wording
from longloom.eval.report.passages import passages
from longloom.eval.score_table import Comparison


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
        intervals=_embedded(plots.intervals(comparison)),
        curves=_embedded(plots.curves(comparison)),
        passages=passages(comparison),
        embedded=_embedded,
        silent=[system.name for system in comparison.systems if not system.runs[0].samples],
    )


def _embedded(svg: str) -> str:
    """As an image's address, where a browser runs nothing that the picture holds."""
    return svg and "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
