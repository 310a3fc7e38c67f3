import base64
import csv
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from lxml import html
from markdown_it import MarkdownIt
from pylatexenc.latex2text import LatexNodes2Text

from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.compare.systems import compare
from longloom.eval.report import latex, markdown, page, plots, spreadsheet
from longloom.eval.report.marks import mark_repeats
from longloom.eval.sections import csv_cell
from tests.compared import HOSTILE, curve, entry, translation_findings

TITLE, ENDING = " ".join(HOSTILE), " " + " ".join(HOSTILE)
FLAT = [re.sub("[\n\x1b]", " ", name) for name in HOSTILE]


@pytest.fixture(scope="module")
def hostile():
    entries = [
        entry(name, seed, repeats=0.1 if seed else 0.9, ending=ENDING) for seed, name in enumerate(HOSTILE)
    ]
    return compare(entries, title=TITLE, metrics=["ppl", "d-4", "order"], paper="hint/table-7")


@pytest.fixture(scope="module")
def report(hostile):
    return page.render(hostile)


def words_of(svg):
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_markdown_keeps_text_as_text(hostile):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    shown = html.fromstring(parser.render(markdown.render(hostile)))
    rows = shown.xpath("(//table)[1]/tbody/tr")
    assert [row[0].text_content() for row in rows] == FLAT and {len(row) for row in rows} == {4}
    assert shown.find("h1").text_content() == " ".join(FLAT)
    assert not shown.xpath("//script | //em | //code | //a | //s")
    assert (
        len(shown.xpath("//strong"))
        == sum("better" in cell.text_content() for row in rows for cell in row)
        > 0
    )
    assert not re.search(r"(?<!\\)\$", markdown.render(hostile))
    assert "order|judge:0123|accuracy:0.812" in shown.text_content()


def test_a_cell_shows_value_stars_interval_spread_and_paper():
    entries = [entry("BART", loss=3), entry("HINT", 1), entry("HINT", 2), entry("Plan&Write", 3, loss=None)]
    table = compare(
        [*entries, entry("GPT-2", 4, vocabulary="9-a")], metrics=["ppl,sr-1"], paper="hint/table-2"
    )
    text, score = markdown.render(table), table.to_json()["scores"]["HINT"]["ppl"]
    figures = r"**{value:.2f}** \*\* better \[{low:.2f}, {high:.2f}\] ±{seed_sd:.2f}".format(**score)
    assert f"| HINT | {figures} paper 9.20 |" in text and "paper (0.619)† |" in text
    assert "| Plan&amp;Write | – |" in text and "| GPT-2 | n/c |" in text


def test_csv_holds_no_formula_and_keeps_numbers(hostile):
    header, *lines = csv.reader(io.StringIO(spreadsheet.render(hostile)), quoting=csv.QUOTE_NONNUMERIC)
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    assert [row["system"] for row in rows[::3]] == [name.replace("=1+1", "'=1+1") for name in HOSTILE]
    assert rows[0]["value"] == hostile.systems[0].runs[0].metrics["ppl"]
    assert min(row["difference_low"] for row in rows[3:]) < 0 and "accuracy:0.812" in rows[2]["signature"]
    assert "it is another test set" in rows[0]["notes"]
    for text in ("+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1"):
        assert csv_cell(text) == "'" + text


def test_latex_keeps_text_as_text(hostile):
    text = latex.render(hostile)
    assert text.isascii() and r"\input" not in text and "accuracy:0.812" in text
    assert r"{\textbackslash}input{\{}/no/such/file{\}} &" in text and "\n{[}MALE{]} {*}one{*}" in text
    assert LatexNodes2Text().latex_to_text(latex.escape("Δ=0.1 λ ü ł ≤ $&%--")) == "Δ=0.1 λ ü ł ≤ $&%--"
    assert latex.escape("ж«故") == "{[U+0436]}{[U+00AB]}{[U+6545]}"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_latex_compiles(hostile, tmp_path):
    every_character = latex.escape(" ".join(map(chr, range(0x2300))))
    body = latex.render(hostile) + every_character
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]


def test_the_page_keeps_text_as_text_and_needs_nothing_else(hostile, report):
    shown = html.fromstring(report.replace("\x1b", " "))
    assert not shown.xpath("//script | //link | //iframe")
    assert all(address.startswith(("#", "data:")) for address in shown.xpath("//@src | //@href"))
    assert shown.findtext(".//h1") == TITLE.replace("\x1b", " ")
    stories = [node.text_content() for node in shown.xpath("(//div[@class='versions'])[1]/div/p")]
    assert stories[1:] == [s.runs[0].samples[0]["text"].replace("\x1b", " ") for s in hostile.systems]
    assert "20 of the 30 records" in report and "accuracy:0.812" in report
    picture = base64.b64decode(shown.xpath("//img/@src")[0].partition(",")[2])
    assert set(FLAT[1:]) <= set(words_of(picture)) and FLAT[0] in "".join(words_of(picture))


@pytest.mark.parametrize(
    ("lines", "marked"),
    [
        (["[MALE] ran to it. Then [MALE] ran  to it!"], ["[MALE] ran to it", "[MALE] ran  to it"]),
        (["[MALE] ran far, and [MALE] ran far."], []),
        (["A b c d, a b c d"], []),
        (["no no no no no yes"], ["no no no no no"]),
        (["x a b c d", "", "a b", "c d y"], ["a b c d", "a b", "c d"]),
        ([""], []),
    ],
)
def test_repeats_are_marked_as_lr_counts_them(lines, marked):
    found = mark_repeats(lines)
    assert ["".join(text for text, _ in line) for line in found] == lines
    assert [text for line in found for text, is_marked in line if is_marked] == marked


def test_curves_leave_out_auxiliary_terms_and_keep_vocabularies_apart():
    entries = [entry("A"), entry("B", 1), entry("GPT-2", 2, vocabulary="9-a"), entry("_$x$", loss=None)]
    words = words_of(plots.curves(compare(entries, metrics=["b-1"])))
    assert {"Validation loss_lm", "Training loss_lm of GPT-2", "Training loss_lm of _$x$"} <= set(words)
    assert not [word for word in words if word.startswith(("90.", "91.", "92."))]
    assert not plots.curves(compare([ComparedRun("A", entries[0].findings)]))


def test_the_page_shows_translations_by_sentence():
    ours, theirs = (translation_findings(seed, sentences=14) for seed in (0, 1))
    table = compare([ComparedRun("A", ours, curve(term="loss_insertion")), ComparedRun("B", theirs, curve())])
    shown = html.fromstring(text := page.render(table))
    columns = [[p.text_content() for p in div.findall("p")] for div in shown.find_class("versions")[0]]
    first = ours.samples[0]
    expected = first["source"], first["target"], first["translation"], theirs.samples[0]["translation"]
    assert columns == [lines[:12] for lines in expected] and "The first 12 of 14 sentences" in text
    picture = base64.b64decode(shown.xpath("//img/@src")[1].partition(",")[2])
    assert {"Training loss_insertion", "Training loss_lm of B"} <= set(words_of(picture))
