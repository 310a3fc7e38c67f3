"""The figures that the two papers report, and where ours cannot be held against them."""

import csv
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from longloom import configs
from longloom.errors import InputError, suggest

_FIGURES = Path(configs.__file__).parent / "papers"


@dataclass(frozen=True)
class PaperTable:
    name: str
    source: str
    data: str
    records: int | None
    """The size of its test set, where the paper gives it."""

    @cached_property
    def _rows(self) -> dict[str, dict[str, str]]:
        with (_FIGURES / f"{self.name}.csv").open(encoding="utf-8", newline="") as file:
            return {row.pop("system"): row for row in csv.DictReader(file)}

    @property
    def systems(self) -> list[str]:
        return list(self._rows)

    def figures(self, system: str) -> dict[str, str]:
        """By metric, with the digits that the paper prints. Empty if it has no such system."""
        row = next((row for name, row in self._rows.items() if _plain(name) == _plain(system)), {})
        return {metric: figure for metric, figure in row.items() if figure}


_HINT = "of Guan et al. (2021)"
TABLES = {
    table.name: table
    for table in (
        PaperTable("hint/table-2", f"Table 2 {_HINT}", "the test split of ROCStories", 4909),
        PaperTable("hint/table-3", f"Table 3 {_HINT}", "a test set drawn from WritingPrompts", 2000),
        PaperTable("hint/table-6", f"Table 6 {_HINT}", "the validation split of ROCStories", 4908),
        PaperTable("hint/table-7", f"Table 7 {_HINT}", "the test split of ROCStories", 4909),
        PaperTable("big-bird/table-1", "Table 1 of Li and Chan (2019)", "newstest2019 (en-de)", None),
    )
}


def paper_table(name: str) -> PaperTable:
    if name not in TABLES:
        raise InputError(f"No paper's table is named '{name}'. {suggest(name, TABLES)}")
    return TABLES[name]


def _plain(name: str) -> str:
    """Without case and punctuation, except a decimal point: 1.0 is not 10."""
    return "".join(re.findall(r"[^\W_]|(?<=\d)\.(?=\d)", name.casefold()))
