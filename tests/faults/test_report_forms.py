"""Markdown, LaTeX, CSV and HTML tell the same: what is significant, what is missing, and what was cut."""

import csv
import io
import re
from xml.etree import ElementTree

import pytest
from lxml import html

from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.compare.systems import compare
from longloom.eval.metrics.table import OTHER_FIGURES, STORY_METRICS, TRANSLATION_METRICS
from longloom.eval.report import latex, markdown, page, plots, spreadsheet
from longloom.eval.scoring import score_texts
from tests.compared import entry, translation_findings


def rows_of(comparison):
    rows = csv.DictReader(io.StringIO(spreadsheet.render(comparison)))
    return {(row["system"], row["metric"]): row for row in rows}


def prose(comparison):
    """The three forms that are read as text."""
    shown = " ".join(html.fromstring(page.render(comparison)).body.text_content().split())
    return markdown.render(comparison), latex.render(comparison).replace("{-}", "-"), shown


def test_bold_means_significantly_better_in_every_form():
    entries = [entry("base"), entry("good", 1, loss=1.5), entry("bad", 2, loss=2.5)]
    table = compare(entries, metrics=["ppl", "order"])
    scores, rows = table.to_json()["scores"], rows_of(table)
    assert min(scores[name]["order"]["p_holm"] for name in ("good", "bad")) > 0.05
    good, bad = (f"{scores[name]['ppl']['value']:.2f}" for name in ("good", "bad"))
    text, tex = markdown.render(table), latex.render(table)
    assert re.findall(r"\*\*([\d.]+)\*\*", text) == re.findall(r"\\textbf{(.*?)}", tex) == [good]
    assert rf"**{good}** \*\* better" in text and rf"{bad} \*\* worse" in text
    assert rf"{bad}$^{{**}}$ {{\scriptsize worse}}" in tex
    verdicts = {key: row["verdict"] for key, row in rows.items() if row["verdict"]}
    assert verdicts == {("good", "ppl"): "better", ("bad", "ppl"): "worse"}
    assert "Perplexity" in rows["bad", "ppl"]["meaning"] and "Perplexity" in text and "Perplexity" in tex


def test_a_metric_without_a_direction_is_neither_better_nor_worse():
    entries = [entry("base"), entry("other", 1, loss=2.5)]
    for own in entries:
        found = own.findings
        found.statistics["z"], found.signatures["z"] = found.statistics["ppl"], "z|x:y"
        found.metrics["z"] = sum(row[0] for row in found.statistics["z"]) / (12 * 30)
    assert rows_of(compare(entries, metrics=["z"]))["other", "z"]["verdict"] == "higher"


@pytest.mark.parametrize(
    "family", [metric.name for metric in (*STORY_METRICS, *TRANSLATION_METRICS, *OTHER_FIGURES)]
)
def test_every_metric_has_a_meaning(family):
    from longloom.eval.compare.score_table import Column
    from longloom.eval.compare.wording import meaning

    assert "signature" not in meaning(Column(family.replace("-N", "-3"), "", {}))


def test_the_counts_that_qualify_a_system_are_in_every_form():
    entries = [entry("base"), entry("cut", 1), entry("seeds", 2), entry("seeds", 3)]
    entries[1].findings.counts |= {"stopped_at_limit": 27, "truncated_references": 4, "truncated_prompts": 3}
    entries[1].findings.counts |= {"trained_on": 1}
    for own, empty in zip(entries[2:], (2, 5), strict=True):
        own.findings.counts |= {"empty": empty, "stopped_at_limit": 0, "trained_on": 0}
    table = compare(entries, metrics=["b-1"])
    forms = prose(table)
    for text in forms:
        assert "Cut off: 27 of 30 for cut." in text and "Empty: 7 of 60 for seeds." in text
        assert "References cut: 4 of 30 for cut." in text and "Prompts cut: 3 of 30 for cut." in text
        assert "Trained on: 1 of 30 for cut." in text and "Trained on: unknown for base," in text
    assert "| base | – | 0 of 30 | 0 of 30 | – | – | unknown |" in forms[0]
    assert "The evaluation of cut does not say which" in forms[2]
    rows = rows_of(table)
    assert [rows[name, "b-1"]["stopped_at_limit"] for name in ("base", "cut", "seeds")] == ["", "27", "0"]
    assert rows["seeds", "b-1"]["empty_of"] == "60"


def test_a_model_that_knows_only_some_of_its_training_texts_is_not_called_clean():
    entries = [entry("none"), entry("one", 1)]
    for number, own in enumerate(entries):
        own.findings.counts |= {"trained_on": number, "unknown_if_trained_on": 30 - number}
        own.findings.counts["left_out_as_trained_on"] = 4
    entries[1].findings.counts["trained_on_by_order"] = 2
    notes = " ".join(compare(entries).notes)
    assert "Trained on: at least 1 of 30 for one." in notes and "Trained on: unknown for none," in notes
    assert "Known to the order judge: 2 of 30 for one." in notes
    assert "4 record(s) of the split are left out" in notes


def test_a_translators_counts_are_of_its_passages_and_sentences():
    found = translation_findings()
    found.counts |= {"passages": 11, "stopped_at_limit": 9, "empty": 10}
    notes = " ".join(compare([ComparedRun("A", found)]).notes)
    assert "Cut off: 9 of 11 for A" in notes and "Empty: 10 of 24 for A" in notes


@pytest.mark.parametrize("baseline", ["short", "A"])
def test_what_cannot_be_measured_is_missing_with_its_reason_in_every_form(baseline):
    entries = [entry("A"), entry("short", 1)]
    found = entries[1].findings
    del found.statistics["lr-2"], found.intervals["lr-2"]
    found.add(score_texts(["Too short"] * 30, ["lr-2"]))
    found.signatures["lr-2"] = entries[0].findings.signatures["lr-2"]
    table = compare(entries, metrics=["lr-2"], baseline=baseline)
    row = rows_of(table)["short", "lr-2"]
    assert (row["value"], row["p"], row["best"], row["verdict"]) == ("n/a", "", "false", "")
    assert row["missing"] == "No text is long enough to have 4-grams."
    reason, forms = f"LR-2 is n/a for short: {row['missing']}", prose(table)
    svg = ElementTree.fromstring(plots.intervals(table))
    words = [node.text for node in svg.iter("{http://www.w3.org/2000/svg}text")]
    assert all(reason in text for text in (*forms, words)) and "n/a" in words
    assert "| short | n/a |" in forms[0] and r"short & n/a \\" in forms[1]
