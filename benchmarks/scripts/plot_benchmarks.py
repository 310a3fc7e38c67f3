"""Draws each median ratio that `longloom bench ... --json` found, with the range of its steps.

python benchmarks/scripts/plot_benchmarks.py PICTURE train.json insertion.json ...

A file's name labels its cases.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

picture, *files = map(Path, sys.argv[1:])
cases = {
    f"{file.stem}: {name}": case
    for file in files
    for name, case in json.loads(file.read_text())["cases"].items()
    if "stock" in case["per_second"]
}
figure = Figure((7, 0.9 + 0.32 * len(cases)), dpi=110, layout="constrained")
axes = figure.subplots()
for row, case in enumerate(cases.values()):
    least, median, most = (case["step_ratios"][name] for name in ("least", "median", "most"))
    axes.barh(row, median, 0.6, color="#7fb0e6")
    axes.plot([least, most], [row, row], "|-", color="#1f2733", linewidth=1)
    axes.annotate(f"{median:.2f}×", (most, row), (6, 0), textcoords="offset points", va="center")
axes.axvline(1, color="#6b7482", linestyle=":")
axes.set_yticks(range(len(cases)), list(cases), parse_math=False)
axes.set_xlabel("Longloom's speed over its peer's: median step, and range")
axes.margins(x=0.12)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(picture)
