"""`compare` on files and lists of texts, alone and beside runs."""

import csv
import json
import random
from pathlib import Path

import pytest
import sacrebleu

import longloom
from longloom import InputError
from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.data_shards.text.conventions import Conventions
from longloom.eval.findings import Findings, digest_of_texts
from longloom.eval.scoring import score_texts
from longloom.launch.compare.matching import Keys, match_records
from longloom.launch.evaluation import files_beside_runs
from tests.compared import run_folder, translation_findings

WORDS = [
    "bread",
    "milk",
    "rain",
    "town",
    "river",
    "horse",
    "garden",
    "letter",
    "window",
    "market",
    "winter",
    "candle",
]
METRICS = ["b-1", "lr-2", "d-4"]
PAPER_STYLE = Conventions(lower_case=True, placeholders=True, spaced_punctuation=True)


def stories(seed, repeats, size=40):
    draw = random.Random(seed)

    def sentence():
        return "The {} and the {} met a {} by the {}.".format(*draw.sample(WORDS, 4))

    firsts = [sentence() for _ in range(size)]
    return [f"{first} {first if draw.random() < repeats else 'Soon it was over.'}" for first in firsts]


PROMPTS = [f"Mary woke up on day {number}." for number in range(40)]
HUMAN, FRESH, LOOPING = stories(0, 0.1), stories(1, 0.2), stories(2, 0.9)


def write(name, *columns):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join("|||".join(row) + "\n" for row in zip(*columns, strict=True)))
    return name


def in_paper_style(texts):
    return [PAPER_STYLE.apply(text)[0] for text in texts]


def run_of(name, texts, records=range(25), restyle=list, metrics=METRICS):
    """A run that wrote `texts` for some of the records."""
    prompts, texts, human = (restyle([own[i] for i in records]) for own in (PROMPTS, texts, HUMAN))
    scores = score_texts(texts, metrics, references=[[each] for each in human], prompts=prompts)
    scores.measure("ppl", [[20 + number, 10] for number in records], "vocabulary:9-a")
    rows = zip(prompts, texts, human, strict=True)
    findings = Findings(
        20,
        {"corpus": "c0ffee", "split": "test", "records": len(texts)},
        samples=[dict(zip(("prompt", "text", "reference"), row, strict=True)) for row in rows],
        test_set=digest_of_texts(human),
    )
    findings.add(scores)
    run_folder(Path(name), test=findings)
    return findings


def values(result, system):
    return {name: own["value"] for name, own in result["scores"][system].items() if own["value"] is not None}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("human.txt", PROMPTS, HUMAN)
    write("fresh.txt", PROMPTS, FRESH)
    write("lr=1/looping.txt", LOOPING)


def test_files_get_the_figures_and_the_test_of_score(cli):
    before = {path: path.read_bytes() for path in Path().rglob("*.txt")}
    done = cli("compare", "fresh.txt", "a=b=lr=1/looping.txt", "--ref", "human.txt", "--out", "out", "--json")
    assert done.json["systems"] == ["fresh", "a=b", "Golden"] and done.json["steps"]["fresh"] == [None]
    alone = longloom.score("lr=1/looping.txt", "human.txt", baseline="fresh.txt")
    for name, found in done.json["scores"]["a=b"].items():
        assert [found["value"], found["low"], found["high"]] == [alone.metrics[name], *alone.intervals[name]]
        assert (found["p"], found["signature"]) == (alone.gaps[name]["p"], alone.signatures[name])
    assert values(done.json, "Golden") == longloom.score(HUMAN).metrics
    assert done.json["scores"]["a=b"]["lr-2"]["p_holm"] < 0.01
    rows = list(csv.DictReader(Path("out/table.csv").read_text().splitlines()))
    assert float(rows[0]["value"]) == values(done.json, "fresh")["b-1"]
    assert {p: p.read_bytes() for p in Path().rglob("*") if p.is_file() and p.parts[0] != "out"} == before


def test_lists_do_in_place_of_files(cli):
    expected = cli("compare", "a/b=fresh.txt", "B=lr=1/looping.txt", "--ref", "human.txt", "--json").json
    records = ({"text": text} for text in LOOPING)
    assert longloom.compare({"a/b": FRESH, "B": records}, ref=HUMAN).scores == expected["scores"]
    assert longloom.compare(FRESH, LOOPING).systems == ["System 1", "System 2"]
    with pytest.raises(InputError, match="my runs/a is no run"):
        longloom.compare({"A": ["my runs/a", "my runs/b"]})
    with pytest.raises(InputError, match=r"seed 1\.txt"):
        longloom.compare({"A": ["seed 1.txt", "seed 2.txt"]})
    assert longloom.compare(["Plain BART=fre*.txt", "The other=hum*.txt"]).systems == [
        "Plain BART",
        "The other",
    ]


def test_a_reordered_file_gives_each_record_the_prompt_that_fits_it_best():
    def matched(records, given):
        return match_records(Keys(records, str), Keys(given, str), "prompt", "").indices

    records = ["[MALE] went to the doctor .", "[FEMALE] bought a house .", "[MALE] bought a house ."]
    names = [
        "It rained.",
        "Tom bought a house.",
        "Last week I went to the doctor.",
        "Go.",
        "Sue bought a house.",
    ]
    assert matched(records, [*names, "Bob went to the doctor."]) == [5, 4, 1]
    assert matched(records[1:], ["go .", records[2], records[1]]) == [2, 1]
    assert matched(records[1:], ["Go.", "Tom bought a house.", "Zuleikha bought a house."]) == [2, 1]


def test_a_further_column_in_a_few_lines_is_named(caplog):
    Path("columns.txt").write_text("Go.|||We went.\nRun.|||We ran.|||0.7\nSit.|||We sat.\n")
    longloom.score("columns.txt", metrics=["d-1"])
    assert "line 2, has '|||' more than once" in caplog.text


def test_files_of_one_name_are_seeds(cli):
    seeds = [stories(seed, 0.5) for seed in (3, 4)]
    for number, texts in enumerate(seeds):
        write(f"seed-{number}.txt", texts)
    result = cli("compare", "S=seed-*.txt", "fresh.txt", "--metrics", "lr-2", "--json").json
    shares = [sum("Soon" not in text for text in texts) / 40 for texts in seeds]
    found = result["scores"]["S"]["lr-2"]
    assert found["seeds"] == 2 and found["value"] == pytest.approx(sum(shares) / 2)
    assert any("2 for S" in note for note in result["notes"])
    again = longloom.compare({"S": seeds[0]}, {"S": seeds[1], "fresh": FRESH}, metrics="lr-2")
    assert again.scores == result["scores"]


def test_several_references_an_empty_text_and_the_humans_as_a_system(cli):
    write("gap.txt", ["", *FRESH[1:]])
    references = ["--ref", "human.txt", "--ref", write("second.txt", stories(9, 0))]
    result = cli("compare", "gap.txt", "People=human.txt", *references, "--json").json
    assert values(result, "gap") == cli("score", "gap.txt", *references, "--json").json["metrics"]
    notes = " ".join(result["notes"])
    assert "Empty: 1 of 40 for gap" in notes and "The human texts (People)" in notes
    assert result["systems"] == ["gap", "People"] and not result["scores"]["People"]["b-1"]["best"]
    assert cli("compare", "gap.txt", *references, "--no-golden", "--json").json["systems"] == ["gap"]


def test_every_file_is_scored_in_one_style(cli):
    write("lower.txt", in_paper_style(FRESH))
    result = cli("compare", "fresh.txt", "lower.txt", "--ref", "human.txt", "--json").json
    assert values(result, "fresh") == values(result, "lower")
    assert any("The texts of fresh were put into the style" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["fresh.txt", "short.txt"], "line 40 of fresh.txt has no partner"),
        (["fresh.txt", "human.txt", "turned.txt"], "turned.txt, line 1 has 'Mary woke up on day 39.'"),
        (["one.jsonl", "other.jsonl"], "have other references"),
        (["S=fresh.txt", "S=./fresh.txt"], "given twice for 'S'"),
        (["fresh.txt", "./fresh.txt"], "given twice"),
        (["fresh.txt", "A=gone.txt"], "is no run and no file"),
        (["fresh.txt", "--metrics", "ppl"], "needs a model"),
        (["fresh.txt", "--metrics", "b-1"], "--ref FILE"),
        (["fresh.txt", "--split", "val"], "Drop them"),
        (["table.csv", "--out", ".", "--overwrite"], "is an input of this command"),
        (["run", "--ref", "human.txt"], "--ref is for files of texts"),
        (["run", "short.txt"], "short.txt has 39 stories, and the test evaluation of 'run' has 25 records"),
        (["run", "lacking.txt"], "day 7.', where lacking.txt, line 8 has 'Mary woke up on day 8.'"),
        (["run", "early.txt"], "no text for it after early.txt, line 20"),
        (["run", "fresh.txt", "--metrics", "bleu"], "the run 'run' is for stories"),
    ],
)
def test_bad_input(cli, arguments, told):
    run_of("run", LOOPING)
    write("short.txt", FRESH[1:])
    write("turned.txt", PROMPTS[::-1], FRESH)
    write("lacking.txt", PROMPTS[:7] + PROMPTS[8:], FRESH[1:])
    write("early.txt", PROMPTS[:20], FRESH[:20])
    write("table.csv", ["text", *FRESH])
    for name, human in (("one.jsonl", HUMAN), ("other.jsonl", HUMAN[::-1])):
        write(name, [json.dumps({"text": t, "reference": r}) for t, r in zip(FRESH, human, strict=True)])
    done = cli("compare", *arguments)
    assert done.code == 2 and told in " ".join(done.err.split()), done.err


@pytest.mark.parametrize("how", ["prompts", "shuffled", "references", "order", "whole split"])
def test_a_file_is_matched_to_the_records_of_a_run(cli, how, monkeypatch):
    records = [number for number in range(27) if number not in (3, 11)]
    stored = run_of("run", LOOPING, records)
    twin = run_of("twin", FRESH, records)
    split = [{"prompt": prompt} for prompt in PROMPTS]
    monkeypatch.setattr(files_beside_runs, "whole_split", lambda *_: split if how == "whole split" else [])
    arguments = {
        "prompts": ["F=fresh.txt"],
        "shuffled": ["F=" + write("turned.txt", PROMPTS[::-1], FRESH[::-1])],
        "references": ["F=" + write("bare.txt", FRESH), "--ref", write("gold.txt", HUMAN)],
        "order": ["F=" + write("cut.txt", [*(FRESH[number] for number in records), ""])],
        "whole split": ["F=bare.txt"],
    }[how]
    result = cli("compare", "run", *arguments, "--no-golden", "--json").json
    as_runs = cli("compare", "run", "twin", "--json").json
    assert values(result, "run") == stored.metrics and result["test_set"] == as_runs["test_set"]
    assert all(result["scores"]["F"][name] == as_runs["scores"]["twin"][name] for name in METRICS)
    assert twin.metrics["ppl"] and "needs the model" in result["scores"]["F"]["ppl"]["missing"]
    assert any("order alone" in note for note in result["notes"]) == (how in ("order", "whole split"))


def test_a_few_prompts_may_be_worded_otherwise(cli):
    run_of("run", LOOPING)
    write("reworded.txt", ["Mary slept.", *PROMPTS[1:]], FRESH)
    write("all.txt", [f"Day {number}." for number in range(40)], FRESH)
    done = cli("compare", "run", "fresh.txt", "reworded.txt", "--json")
    assert values(done.json, "reworded") == values(done.json, "fresh") and "1 of 25 prompts" in done.err
    assert cli("compare", "run", "all.txt").code == 2
    allowed = cli("compare", "run", "all.txt", "--allow-other-prompts", "--json").json
    assert values(allowed, "all") == values(done.json, "fresh")


def test_prose_takes_the_style_of_a_run_and_a_run_that_of_a_file(cli):
    texts = ["The old dog barked, and the old dog barked.", *FRESH[1:]]  # A repeat only in lower case.
    write("fresh.txt", PROMPTS, texts)
    styled = run_of("styled", texts, restyle=in_paper_style).metrics
    expected = {name: styled[name] for name in METRICS}
    assert values(cli("compare", "fresh.txt", "styled", "--json").json, "fresh") == expected

    prose = run_of("prose", texts).metrics
    before = {path: path.read_bytes() for path in Path("prose").rglob("*.json*")}
    write("lower.txt", in_paper_style(PROMPTS), in_paper_style(LOOPING))
    result = cli("compare", "prose", "lower.txt", "--json").json
    assert values(result, "prose") == expected | {"ppl": prose["ppl"]} != prose
    assert any("stored texts of prose were scored again" in note for note in result["notes"])
    assert before == {path: path.read_bytes() for path in Path("prose").rglob("*.json*")}


def words(sample):
    return len(sample.text.split())


def test_a_runs_own_metric_is_used_only_if_it_is_named():
    run_of("run", LOOPING, metrics=["d-4", words])
    assert (
        "never imported unasked" in longloom.compare("run", "fresh.txt").scores["fresh"]["words"]["missing"]
    )
    scores = longloom.compare("run", "fresh.txt", metrics=[words, "lr-2"]).scores
    assert scores["fresh"]["words"]["value"] == pytest.approx(len(" ".join(FRESH[:25]).split()) / 25)
    assert scores["run"]["lr-2"]["value"] == sum("Soon" not in text for text in LOOPING[:25]) / 25


def lines_of(findings, key):
    return [line for sample in findings.samples for line in sample[key]]


def test_translations_against_sacrebleu(cli):
    found = [translation_findings(seed, errors=errors) for seed, errors in ((0, 0.3), (1, 0.1))]
    target = lines_of(found[0], "target")
    systems = [lines_of(each, "translation") for each in found]
    names = [write(f"{name}.de", lines) for name, lines in zip("ab", systems, strict=True)]
    result = cli("compare", *names, "--ref", write("ref.de", target), "--out", "out", "--json").json
    assert result["systems"] == names and result["scores"]["b.de"]["bleu"]["p"] < 0.05
    for name, lines in zip(names, systems, strict=True):
        assert values(result, name)["bleu"] == pytest.approx(sacrebleu.corpus_bleu(lines, [target]).score)
    assert systems[1][0] in Path("out/report.html").read_text()


def test_translations_beside_a_run(cli):
    ours, theirs = translation_findings(0), translation_findings(1, errors=0.1)
    run_folder(Path("run"), val=ours)
    run_folder(Path("twin"), val=theirs)
    expected = cli("compare", "run", "twin", "--json").json["scores"]["twin"]
    lines, target = lines_of(theirs, "translation"), lines_of(theirs, "target")
    assert cli("compare", "run", "F=" + write("exact.de", lines), "--json").json["scores"]["F"] == expected

    more = ["w1 w2 w3 w4 w5 w6 w7 w8"]
    longer = "F=" + write("longer.de", more + lines)
    done = cli("compare", "run", longer)
    assert done.code == 2 and "25 lines" in done.err and "--ref" in done.err
    result = cli("compare", "run", longer, "--ref", write("ref.de", more + target), "--json").json
    assert result["scores"]["F"] == expected


@pytest.mark.slow
def test_a_runs_corpus_judge_and_embedders_are_found(corpus, tmp_path):
    from longloom.eval.stories import score_references
    from longloom.trainer.recipe import Judges
    from tests.judges import lively_judge
    from tests.samples import begun, tiny_recipe

    judge = tmp_path / "judge"
    lively_judge(corpus, judge)
    run = begun(
        tiny_recipe(corpus, tmp_path / "run", cache=corpus.path / "cache", judges__relatedness=judge)
    ).run
    metrics = ["sr-1", f"sr-1@{DEFAULT_TEACHER}", "relatedness"]
    stored = score_references(corpus, "val", 3, metrics, teacher=DEFAULT_TEACHER, judges=Judges(str(judge)))
    stored.step = 20
    stored.store(run, "val-3")
    texts = [" ".join(record["sentences"]) for record in corpus.records("val")]
    assert len(texts) > 3

    result = longloom.compare("run", {"F": texts}).to_json()
    assert values(result, "F") == pytest.approx(stored.metrics) and len(stored.metrics) == 3
    assert not any("scored again" in note for note in result["notes"])
    judge.rename("moved")
    assert (
        "--relatedness JUDGE" in longloom.compare("run", {"F": texts}).scores["F"]["relatedness"]["missing"]
    )
    assert values(longloom.compare("run", {"F": texts}, relatedness="moved").to_json(), "F") == values(
        result, "F"
    )


def test_the_systems_of_one_xml_file_are_picked_by_name(cli):
    def side(tag, attribute, text):
        return f'<{tag} lang="de" {attribute}><p><seg id="1">{text}</seg></p></{tag}>'

    right, wrong = "Der Hund lief schnell nach Hause.", "Eine Katze schlief dort sehr lange"
    sides = (
        side("ref", 'translator="A"', right)
        + side("hyp", 'system="Good"', right)
        + side("hyp", 'system="Bad"', wrong)
    )
    write("test.xml", ['<dataset id="t">', *(f'<doc id="{n}">{sides}</doc>' for n in range(2)), "</dataset>"])
    result = cli("compare", "Bad=test.xml", "Good=test.xml", "--metrics", "bleu", "--json").json
    assert [values(result, name)["bleu"] for name in ("Bad", "Good")] == pytest.approx([0, 100])
    assert "has no system 'test'" in cli("compare", "test.xml").err
