"""The marks on a report's stories are what the metrics count."""

import numpy as np
import pytest
from lxml import html

import longloom
from longloom.data_shards.text.conventions import Conventions
from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.compare.systems import compare
from longloom.eval.findings import Findings
from longloom.eval.report import page
from longloom.eval.report.marks import cut_at, mark_repeats, most_alike
from longloom.eval.report.passages import passages, shown_indices
from longloom.eval.scoring import score_texts


def marked(version):
    return [text for text, is_marked in version.lines[0] if is_marked]


@pytest.mark.parametrize(
    ("texts", "references", "language", "expected"),
    [
        # Only in the references' lower case is "The" the same token as "the".
        (
            ["The old dog barked, and the old dog barked.", "It rained all day long."],
            ["a dog barked at night.", "it was wet outside."],
            "en",
            [["the old dog barked", "the old dog barked"], []],
        ),
        (["他走到河边，又走到河边。", "今天的天气很好。"], None, "zh", [["走到河边", "走到河边"], []]),
        # English tokens do not cut a run of Chinese characters.
        (["He said 走到河边 and then 走到河边 again.", "It rained all day long."], None, "en", [[], []]),
    ],
)
def test_a_story_has_marks_if_lr_counts_it(texts, references, language, expected):
    result = longloom.compare({"A": texts}, ref=references, metrics="lr-2", language=language)
    assert [marked(record.versions[-1]) for record in passages(result.comparison)] == expected
    assert result.scores["A"]["lr-2"]["value"] == sum(map(bool, expected)) / 2


@pytest.mark.parametrize("is_lowered", [False, True])
def test_a_runs_capitals_count_as_they_did_in_its_evaluation(is_lowered):
    texts = ["The old dog barked, and the old dog barked.", "It rained all day long."]
    human = ["a dog barked at night.", "it was wet outside."]
    own_style = Conventions(lower_case=not is_lowered)  # Texts that should be in lower case stay as they are.
    samples = [{"prompt": "", "text": t, "reference": r} for t, r in zip(texts, human, strict=True)]
    findings = Findings(1, {"corpus": "c", "split": "val", "records": 2}, samples=samples)
    findings.add(score_texts(texts, "lr-2", references=[[each] for each in human], written_in=own_style))
    first, _ = passages(compare([ComparedRun("A", findings)]))
    assert bool(marked(first.versions[-1])) == bool(findings.metrics["lr-2"]) == is_lowered


def test_the_shown_records_span_the_test_set():
    assert shown_indices(1000) == list(range(0, 1000, 50)) and shown_indices(3) == [0, 1, 2]


def by_first_letter(sentences):
    return np.eye(128, dtype=np.float32)[[ord(sentence[0]) for sentence in sentences]]


@pytest.mark.parametrize(
    ("prompt", "underlined"),
    [
        ("Zed came.", ["Ann  ran\nhome.", "Amy sat."]),
        ("Bob came.", ["Bill ate."]),
        ("Zed came. Zoe left.", []),
    ],
)
def test_the_most_alike_pair_is_found_in_the_text(prompt, underlined):
    text = " Ann  ran\nhome. Bill ate. Amy sat."
    pair = most_alike(prompt, text, "en", by_first_letter)
    parts = [
        ("".join(s for s, _ in part), is_in) for part, is_in in cut_at(mark_repeats([text])[0], pair.spans)
    ]
    assert [part for part, is_in in parts if is_in] == underlined and "".join(p for p, _ in parts) == text
    assert most_alike("", "One sentence.", "en", by_first_letter) is None


@pytest.mark.slow
def test_the_page_shows_the_pair_behind_sr_1():
    texts = ["He bought a <b>car</b>. It rained. He purchased a car.", "She sang. The cat slept. Snow fell."]
    result = longloom.compare({"A": texts}, prompts=["Tom had money.", "Ann sang a song."], metrics="sr-1")
    cosines = [record.versions[0].pair.cosine for record in passages(result.comparison)]
    assert sum(cosines) / 2 == pytest.approx(result.scores["A"]["sr-1"]["value"], abs=1e-5)
    shown = html.fromstring(page.render(result.comparison))
    underlined = [node.text_content() for node in shown.xpath("//div[@class='versions']//u")]
    assert underlined == ["He bought a <b>car</b>.", "He purchased a car.", "She sang."]
    assert "with the prompt" in shown.text_content() and "Dotted underline" in shown.text_content()
