"""A comparison as a LaTeX table in plain ASCII, which needs only graphicx."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from pylatexenc.latexencode import UnicodeToLatexEncoder

from longloom.eval.compare import wording
from longloom.eval.compare.score_table import Comparison
from longloom.eval.sections import BETTER, one_line

# Of pylatexenc's commands, half need a package, and pdflatex would stop. These characters' need none.
_NEED_NO_PACKAGE = re.compile("(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų])[ -~¡-žΑ-Ωα-ω–—‘’“”†‡•…‰€™←-↕−∞≈≠≤≥]")
_OWN_RULES = {
    # At the start of a row, the line break before would take `[` and `*` for its own. `--` is a ligature.
    **{character: f"{{{character}}}" for character in "[]*-`"},
    "|": r"\textbar{}\allowbreak{}",  # The default font has a dash in its place.
    '"': r"\texttt{\char34}",  # pylatexenc would make it a closing quote.
}
_ENCODER = UnicodeToLatexEncoder(replacement_latex_protection="braces-all", unknown_char_warning=False)


def escape(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", one_line(text))))


def _character(character: str) -> str:
    if character in _OWN_RULES:
        return _OWN_RULES[character]
    encoded = _ENCODER.unicode_to_latex(character)
    if _NEED_NO_PACKAGE.match(character) and encoded.isascii():
        return encoded
    return f"{{[U+{ord(character):04X}]}}"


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
