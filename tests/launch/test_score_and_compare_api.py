"""`longloom.score` and `longloom.compare`, against their commands and against sacreBLEU."""

import inspect
import json
from pathlib import Path

import pytest
import sacrebleu
from lxml import html

import longloom
from longloom import InputError
from tests.compared import run_folder, story_findings

PROMPTS = ["Ann had a cat.", "The bus was late.", "Bo baked a cake."]
TEXTS = ["The cat ran off. The cat ran off.", "So we walked. It rained all the way.", ""]
HUMAN = ["The cat slept. Then it ran off.", "So we took a cab. It cost a lot.", "Bo ate it. He was ill."]
OTHERS = ["The cat sat down. It slept.", "We waited. It never came.", "Bo sold it. He was glad."]

SOURCES = [["The house is small.", "It is on the hill."], ["We go home now.", "It is late.", "Good night."]]
GERMAN = [
    ["Das Haus ist klein.", "Es liegt am Berg."],
    ["Wir gehen jetzt heim.", "Es ist spät.", "Gute Nacht."],
]
FIRST = [["Das Haus ist klein.", "Es steht am Berg."], ["Wir gehen nun heim.", "Es ist spät.", "Gute Nacht!"]]
SECOND = [["Das Haus ist eng.", "Es liegt am Hang."], ["Wir gehen jetzt los.", "Spät ist es.", "Gute Nacht."]]


def flat(documents):
    return [sentence for document in documents for sentence in document]


def saved(name, lines):
    Path(name).write_text("".join(line + "\n" for line in lines))
    return name


def prompt_length(sample):
    return len(sample.prompt)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_stories_score_alike_as_values_as_files_and_by_the_command(cli):
    files = [saved(*each) for each in {"t": TEXTS, "h": HUMAN, "p": PROMPTS, "o": OTHERS}.items()]
    options = ["--ref", "h", "--prompts", "p", "--baseline", "o", "--json"]
    expected = cli("score", "t", *options, "--metrics", f"b-1,d-2,{__name__}:prompt_length").json
    assert expected["metrics"]["prompt_length"] == pytest.approx(47 / 3)
    records = [{"p": p, "t": t, "h": h} for p, t, h in zip(PROMPTS, TEXTS, HUMAN, strict=True)]
    rivals = [record | {"t": text} for record, text in zip(records, OTHERS, strict=True)]
    for given in (
        dict(zip(("texts", "references", "prompts", "baseline"), files, strict=True)),
        {"texts": TEXTS, "references": HUMAN, "prompts": PROMPTS, "baseline": OTHERS},
        {"texts": iter(TEXTS), "ref": ["h"], "prompts": Path("p"), "baseline": tuple(OTHERS)},
        {"texts": Path("t"), "references": [[own] for own in HUMAN], "prompts": PROMPTS, "baseline": "o"},
        {"texts": records, "baseline": rivals, "columns": {"text": "t", "prompt": "p", "reference": "h"}},
    ):
        result = longloom.score(**given, metrics=["b-1,d-2", prompt_length])
        assert result.to_json() == expected == {key: getattr(result, key) for key in expected}


def test_a_story_may_have_any_number_of_references():
    result = longloom.score(["a b c d", "e f"], [["a b x y", "c y z w"], ["e g"]], metrics="b-1")
    assert result.metrics == {"b-1": pytest.approx(4 / 6)} and "references:1-2" in result.signatures["b-1"]


@pytest.mark.parametrize(
    ("texts", "references", "streams", "unit"),
    [
        (GERMAN, FIRST, [FIRST], "documents"),
        (GERMAN, list(zip(FIRST, SECOND, strict=True)), [FIRST, SECOND], "documents"),
        (flat(GERMAN), flat(FIRST), [FIRST], "sentences"),
        (flat(GERMAN), list(zip(flat(FIRST), flat(SECOND), strict=True)), [FIRST, SECOND], "sentences"),
    ],
)
def test_translations_as_values_get_sacrebleus_score(texts, references, streams, unit):
    result = longloom.score(texts, references, metrics=["bleu"])
    oracle = sacrebleu.corpus_bleu(flat(GERMAN), list(map(flat, streams)))
    assert (result.metrics["bleu"], result.resampled) == (pytest.approx(oracle.score), unit)


def test_a_string_stays_one_segment_whether_empty_or_of_two_lines():
    texts, references = ["", "Es steht\nam Berg.", "Wir gehen nun heim.", ""], flat(FIRST)[:4]
    result = longloom.score(texts, references, metrics="chrf")
    assert result.metrics["chrf"] == pytest.approx(sacrebleu.corpus_chrf(texts, [references]).score)
    assert (result.counts["segments"], result.counts["empty"], result.resampled) == (4, 2, "sentences")


def test_documents_are_translations_and_strings_are_stories():
    assert "doc-bleu" in longloom.score(GERMAN, FIRST).metrics
    assert list(longloom.score(TEXTS).metrics) == ["lr-2", "lr-5", "d-4"]


def test_a_users_metric_reads_the_sources_of_translations(cli):
    expected = sum(len(" ".join(document)) for document in SOURCES) / 2
    metrics = ["chrf", prompt_length]
    given = longloom.score(GERMAN, FIRST, prompts=SOURCES, baseline=SECOND, metrics=metrics)
    assert given.metrics["prompt_length"] == expected and given.gaps["prompt_length"]["difference"] == 0
    keys = "source", "translation", "target"
    records = [dict(zip(keys, own, strict=True)) for own in zip(SOURCES, GERMAN, FIRST, strict=True)]
    file = saved("out.jsonl", map(json.dumps, records))
    found = cli("score", file, "--metrics", f"{__name__}:prompt_length", "--json").json
    assert (found["kind"], found["metrics"]) == ("translations", {"prompt_length": expected})
    assert longloom.score(GERMAN, FIRST, metrics=metrics).metrics["prompt_length"] == 0
    with pytest.raises(InputError, match="2 sources for 5 translated sentences"):
        longloom.score(GERMAN, FIRST, prompts=SOURCES[:1], metrics=metrics)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"texts": []}, "`texts` is empty"),
        ({"texts": "Once.\nTwice."}, "Give texts in a list"),
        ({"texts": {"text": TEXTS}}, "of the type dict"),
        ({"texts": ["One.", None]}, "item 2, holds None"),
        ({"texts": ["One.", ["Two."]]}, "mixes strings and lists"),
        ({"texts": TEXTS, "references": HUMAN[:2] * 2}, "`texts` has 3 entries and `references` has 4"),
        ({"texts": TEXTS, "references": [HUMAN]}, "3 texts but references for 1"),
        ({"texts": TEXTS, "kind": "story"}, "Did you mean 'stories'"),
        ({"texts": TEXTS, "metrics": []}, "names no metric"),
        ({"texts": TEXTS, "metrics": ["lr3"]}, "Did you mean 'lr-3'"),
        ({"texts": GERMAN, "references": FIRST, "metrics": ["chrff"]}, "Did you mean 'chrf'"),
        ({"texts": GERMAN}, "need references"),
    ],
)
def test_bad_values_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        longloom.score(**given)


def test_a_score_shows_as_a_table_and_can_be_silent(capsys):
    result = longloom.score(TEXTS, HUMAN, baseline=OTHERS, progress=False)
    assert capsys.readouterr() == ("", "")
    rows = html.fromstring(result._repr_html_()).xpath("//tr")[1:]
    assert {row[0].text: row[1].text for row in rows} == {k: f"{v:.4f}" for k, v in result.metrics.items()}


class Trained:
    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return str(self.path)


def test_compare_takes_paths_results_and_named_seeds(cli, tmp_path):
    names = "lr=1", "b", "c"
    a, b, c = (run_folder(tmp_path / name, n, test=story_findings(n)).path for n, name in enumerate(names))
    expected = cli("compare", f"<i>={a}", f"Two={b}", f"Two={c}", "--baseline", "Two", "--json").json
    result = longloom.compare({"<i>": Trained(a), "Two": [b, str(c)]}, baseline="Two")
    assert result.to_json() == expected == {key: getattr(result, key) for key in expected}
    assert result.scores["Two"]["ppl"]["seeds"] == 2
    shown = html.fromstring(result._repr_html_())
    assert [row[0].text for row in shown.xpath("//tr")] == ["System", "<i>", "Two"]
    assert f"{result.scores['Two']['ppl']['value']:.2f}" in repr(result)

    listed = longloom.compare([Trained(a), b], metrics=["d-4"], evaluation="test", out=tmp_path / "report")
    assert (listed.systems, listed.metrics) == (["lr=1", "b"], ["d-4"])
    assert "D-4" in Path(listed.files["markdown"]).read_text()
    assert longloom.compare(a, b).systems == listed.systems


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([], "nothing to compare"),
        ({"A": []}, "has no runs"),
        ([3], "type int"),
        ({"A": "gone"}, "gone is no run"),
    ],
)
def test_compare_refuses_what_is_no_run(runs, message):
    with pytest.raises(InputError, match=message):
        longloom.compare(runs)


@pytest.mark.parametrize("name", ["score", "compare"])
def test_the_function_takes_and_explains_every_option_of_its_command(cli, name):
    function = getattr(longloom, name)
    parameters = set(inspect.signature(function).parameters)
    options = {line.split()[0] for line in cli(name, "--help").out.splitlines() if line.startswith("  --")}
    assert {option[2:].replace("-", "_") for option in options} - parameters == {"json", "help"}
    assert all(f" {parameter}: " in function.__doc__ for parameter in parameters)
