"""One text's sentences against one another, as a picture."""

import textwrap
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from longloom.eval.plotting import as_svg, styled
from longloom.eval.sections import one_line

_MOST_WITH_FIGURES = 12


def draw(figures: Mapping[str, Any], out: Path | None = None, out_format: str = "svg") -> str:
    """Returns the SVG, and saves the picture in `out`."""
    sentences = figures["sentences"]
    size = len(sentences)
    cosines = np.zeros((size, size))
    cosines[np.triu_indices(size, 1)] = [pair["state"]["raw"] for pair in figures["pairs"]]
    panels = []
    similarity = figures["heads"].get("similarity")
    if similarity:
        panels.append(("Predicted similarity", np.array(similarity), "Oranges"))
    order = figures["heads"].get("order")
    if order:
        panels.append(("Predicted to be the wrong way round", 1 - np.array(order), "Purples"))
    panels.append(("Cosine of the sentences' states", cosines, "Blues"))
    labels = [
        f"{textwrap.fill(one_line(text), 48, max_lines=2, placeholder='…')}  {n}"
        for n, text in enumerate(sentences, 1)
    ]
    with styled():
        side = min(max(3.0, 0.4 * size), 16)
        figure = Figure(figsize=(3.8 + side * len(panels), side + 0.8), layout="constrained")
        figure.suptitle(
            textwrap.fill(one_line(figures["prompt"]), 120, max_lines=1, placeholder="…"), style="italic"
        )
        for index, (title, matrix, colours) in enumerate(panels):
            panel = figure.add_subplot(1, len(panels), index + 1, title=title)
            _draw_panel(panel, matrix, colours)
            panel.set_yticks(range(size), [str(n + 1) if index else label for n, label in enumerate(labels)])
        if out:
            figure.savefig(out, format=out_format, dpi=130)
        return as_svg(figure)


def _draw_panel(panel: Axes, matrix: NDArray[np.float64], colours: str) -> None:
    """Above the diagonal, which is where the order head is trained."""
    size = len(matrix)
    shown = np.ma.masked_array(matrix, np.tri(size, dtype=bool))
    panel.pcolormesh(range(size), range(size), shown, cmap=colours, vmin=0, vmax=1, edgecolors="white")
    panel.set(aspect="equal", ylim=(size - 0.5, -0.5))
    panel.set_xticks(range(size), [str(number + 1) for number in range(size)])
    for i, j in combinations(range(size if size <= _MOST_WITH_FIGURES else 0), 2):
        ink = "white" if matrix[i, j] > 0.6 else "black"
        panel.text(j, i, f"{matrix[i, j]:.2f}", ha="center", va="center", color=ink)
