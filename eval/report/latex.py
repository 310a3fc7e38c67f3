"""A comparison as a LaTeX table in plain ASCII, which needs only graphicx."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from longloom.eval.compare.score_table import Comparison
from longloom.eval.report import wording
from longloom.eval.report.section import BETTER

_CHARACTERS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # At the start of a row, the line break before would take `[` and `*` for its own. `--` is a ligature.
    **{character: f"{{{character}}}" for character in "[]*-`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}\allowbreak{}",
    '"': r"\texttt{\char34}",
    "ß": r"\ss{}",
    "–": "{--}",
    "—": "{---}",
    "‘": "{`}",
    "’": "{'}",
    "“": "{``}",
    "”": "{''}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"\dag{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_GREEK = "ΓΔΘΛΞΠΣΥΦΨΩαβγδεζηθικλμνξπρστυφχψω"  # The others look like Latin letters, and have no command.


def escape(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", wording.one_line(text))))


def _character(character: str) -> str:
    if character in _CHARACTERS or character.isascii():
        return _CHARACTERS.get(character, character)
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if character.isupper() else name}$"
    parts = re.fullmatch("([A-Za-z])(.)", unicodedata.normalize("NFD", character))
    if parts and parts[2] in _ACCENTS:
        return f"\\{_ACCENTS[parts[2]]}{{{parts[1]}}}"
    return f"{{[U+{ord(character):04X}]}}"  # pdflatex has no glyph for it, and would stop.


def render(comparison: Comparison) -> str:
    lines = [
        r"% Needs \usepackage{graphicx}.",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{escape(wording.title(comparison))}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * len(comparison.columns)}}}",
        r"\hline",
        _row("System", [escape(wording.heading(column)) for column in comparison.columns]),
        r"\hline",
        *(line for name, cells in wording.overview(comparison).items() for line in _system(name, cells)),
        r"\hline",
        r"\end{tabular}}",
        r"\par\smallskip\raggedright\scriptsize",
        *map(escape, comparison.notes),
        r"\par\smallskip",
        *(escape(f"{heading}: {meaning}") for heading, meaning in wording.glossary(comparison)),
        r"\par\smallskip\tiny",
        *(rf"{escape(signature)}\par" for signature in wording.signatures(comparison)),
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _system(name: str, cells: Sequence[wording.Shown]) -> Iterator[str]:
    yield _row(escape(name), [_value(cell) for cell in cells])
    for title, parts in (("", [cell.interval for cell in cells]), ("paper", [cell.paper for cell in cells])):
        if any(parts):
            yield _row(r"\quad" + _small(title), [_small(part) for part in parts])


def _value(cell: wording.Shown) -> str:
    value = rf"\textbf{{{escape(cell.value)}}}" if cell.verdict == BETTER else escape(cell.value)
    stars = cell.stars and f"$^{{{cell.stars}}}$"
    return " ".join([value + stars, *(_small(part) for part in (cell.verdict, cell.spread) if part)])


def _small(text: str) -> str:
    return text and rf"{{\scriptsize {escape(text)}}}"


def _row(first: str, cells: Sequence[str]) -> str:
    return " & ".join([first, *cells]) + r" \\"
