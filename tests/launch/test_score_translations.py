import json
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu

SYSTEM = {
    "a": ["Der Hund schläft im Garten & träumt.", "Er ist ist sehr müde heute."],
    "b": ["Morgen regnet es in der Stadt.", "", "Wir bleiben dann zu Hause."],
    "c": ["Das Boot liegt am Ufer."],
}
REFERENCE = {
    "a": ["Der Hund schläft im Hof & träumt.", "Er ist sehr müde heute."],
    "b": ["Morgen regnet es in der Stadt.", "Schade.", "Wir bleiben dann daheim."],
    "c": ["Das Boot liegt am anderen Ufer."],
}
SECOND = {"b": ["Es regnet morgen.", "Wie schade.", "Wir bleiben dann zu Hause."]}


def flat(documents):
    return [sentence for document in documents.values() for sentence in document]


BLEU = sacrebleu.corpus_bleu(flat(SYSTEM), [flat(REFERENCE)]).score
DOC_BLEU = sacrebleu.corpus_bleu([*map(" ".join, SYSTEM.values())], [[*map(" ".join, REFERENCE.values())]])


def write(name, text):
    Path(name).write_text(text if isinstance(text, str) else "\n".join(text) + "\n", encoding="utf-8")
    return name


def segments(sentences):
    return "".join(f'<seg id="{number}">{each}</seg>\n' for number, each in enumerate(sentences, 1))


def sgml(documents, tag="tstset"):
    body = "".join(f'<DOC docid="{name}">\n{segments(each)}</DOC>\n' for name, each in documents.items())
    return f'<{tag} trglang="de">\n{body}</{tag}>\n'


def xml(**sides):
    body = ""
    for name in REFERENCE:
        body += f'<doc id="{name}">'
        for side, documents in sides.items():
            tag, key = ("ref", "translator") if side.isupper() else ("hyp", "system")
            if name in documents:
                body += f'<{tag} {key}="{side}"><p>{segments(documents[name])}</p></{tag}>'
        body += "</doc>"
    return f"<dataset>{body.replace('&', '&amp;')}</dataset>"


def records(documents, key):
    return [json.dumps({"id": name, key: each}) for name, each in documents.items()]


def parted(documents):
    return "\n\n".join(map("\n".join, documents.values())) + "\n"


def opened(documents):
    return [line for document in documents.values() for line in ("<d>", *document)]


SYSTEMS = {
    "plain.txt": flat(SYSTEM),
    "parted.txt": parted(SYSTEM),
    "opened.txt": opened(SYSTEM),
    "out.sgm": sgml(SYSTEM),
    "out.xml": xml(ours=SYSTEM),
    "out.jsonl": records(SYSTEM, "translation"),
    "out.json": json.dumps({"documents": list(SYSTEM.values()), "iterations": [3, 3, 3]}, indent=1),
}
REFERENCES = {
    "ref-parted.txt": parted(REFERENCE),
    "ref-opened.txt": opened(REFERENCE),
    "ref.sgm": sgml(REFERENCE, "refset"),
    "ref.xml": xml(A=REFERENCE),
    "ref.jsonl": records(REFERENCE, "target"),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (SYSTEMS | REFERENCES | {"ref.txt": flat(REFERENCE)}).items():
        write(name, text)


def score(cli, *arguments):
    return cli("score", *arguments, "--json").json


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("reference", REFERENCES)
def test_any_format_against_any_other(cli, system, reference):
    result = score(cli, system, "--ref", reference, "--metrics", "bleu,doc-bleu")
    assert result["metrics"] == {"bleu": BLEU, "doc-bleu": DOC_BLEU.score}
    assert result["counts"] == {"documents": 3, "segments": 6, "empty": 1, "empty_references": 0}


def test_scores_equal_the_sacrebleu_commands(cli):
    write("more.txt", ["Der Hund schläft im Garten.", "Er ist müde.", "Es regnet.", "Ach.", "", "Ein Boot."])
    write("full.txt", [each or "Ach so." for each in flat(SYSTEM)])
    command = [sys.executable, "-m", "sacrebleu", "ref.txt", "more.txt", "-m", "bleu", "chrf", "-w", "8"]
    printed = subprocess.run([*command, "-i", "full.txt", "-f", "json"], capture_output=True, check=True)
    result = score(cli, "full.txt", "--ref", "ref.txt", "--ref", "more.txt", "--metrics", "bleu,chrf")
    for name, expected in zip(("bleu", "chrf"), json.loads(printed.stdout), strict=True):
        assert result["metrics"][name] == pytest.approx(expected["score"], abs=1e-7)
        assert result["signatures"][name] == f"{name}|{expected['signature']}"
    assert result["counts"]["empty_references"] == 1


def test_documents_and_segments_are_matched_by_id(cli):
    lines = sgml(dict(reversed(SYSTEM.items()))).splitlines()
    lines[-4], lines[-3] = lines[-3], lines[-4]
    assert score(cli, write("mixed.sgm", lines), "--ref", "ref.sgm")["metrics"]["bleu"] == BLEU


def test_the_default_metrics_follow_the_files(cli):
    for system, reference in (("plain.txt", "ref.sgm"), ("out.json", "ref.txt")):
        assert list(score(cli, system, "--ref", reference)["metrics"])[:3] == ["bleu", "doc-bleu", "chrf"]
    as_stories = score(cli, "plain.txt", "--ref", "ref.txt", "--kind", "stories")
    assert list(as_stories) == ["kind", "metrics", "signatures", "counts", "intervals", "missing"]


def test_without_documents_sentences_are_resampled(cli):
    result = score(cli, "plain.txt", "--ref", "ref.txt", "--language", "de")
    assert (result["metrics"]["bleu"], result["resampled"]) == (BLEU, "sentences")
    assert "doc-bleu" not in result["metrics"]
    assert result["intervals"]["bleu"][0] < BLEU < result["intervals"]["bleu"][1]


def test_a_file_of_ids_gives_documents(cli):
    write("ids.txt", list("aabbbc"))
    result = score(cli, "plain.txt", "--ref", "ref.txt", "--document-ids", "ids.txt")
    assert result["metrics"]["doc-bleu"] == DOC_BLEU.score


def test_references_inside_the_file_may_differ_in_number(cli):
    second = [None, None, *SECOND["b"], None]
    expected = sacrebleu.corpus_bleu(flat(SYSTEM), [flat(REFERENCE), second]).score
    rows = [{"translation": SYSTEM[name], "target": REFERENCE[name]} for name in SYSTEM]
    rows[1]["references"] = [SECOND["b"]]
    write("run.jsonl", map(json.dumps, rows))
    for name in ("run.jsonl", write("all.xml", xml(B=SECOND, A=REFERENCE, ours=SYSTEM))):
        result = score(cli, name)
        assert result["metrics"]["bleu"] == expected > BLEU
        assert "nrefs:var" in result["signatures"]["bleu"]


def test_a_baseline_gives_gaps(cli):
    write("all.xml", xml(A=REFERENCE, ours=SYSTEM, perfect=REFERENCE))
    gaps = score(cli, "out.sgm", "--ref", "ref.sgm", "--baseline", "ref.txt")["gaps"]
    assert gaps["bleu"]["difference"] == pytest.approx(BLEU - 100)
    assert gaps["bleu"]["low"] < gaps["bleu"]["difference"] < 0 and gaps["bleu"]["p"] == 2 / 2**3
    assert score(cli, "all.xml", "--system", "ours", "--baseline-system", "perfect")["gaps"] == gaps
    table = cli("score", "out.sgm", "--ref", "ref.sgm", "--baseline", "ref.txt")
    assert f"{BLEU - 100:.4f}" in table.out
    assert "only 3 documents" in table.err


def test_marks_that_slipped_are_refused_unless_they_are_segments(cli):
    write("one.txt", ["a", "b", "", "c"])
    write("two.txt", ["a", "", "b", "c"])
    arguments = ("one.txt", "--ref", "two.txt", "--metrics", "bleu")
    assert "line 2 of one.txt" in cli("score", *arguments).err
    counts = score(cli, *arguments, "--marks", "none")["counts"]
    assert counts == {"documents": 0, "segments": 4, "empty": 1, "empty_references": 1}


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (sgml({"a": SYSTEM["a"], "c": SYSTEM["c"]}), "--ref ref.sgm", "first 'b'"),
        (sgml(SYSTEM | {"z": ["x"]}), "--ref ref.sgm", "first 'z'"),
        (sgml(SYSTEM | {"c": ["x", "y"]}), "--ref ref.sgm", "Document 'c' has 2"),
        (sgml(SYSTEM).replace('"c"', '"a"'), "--ref ref.sgm", "named 'a'"),
        (sgml(SYSTEM).replace('id="3"', 'id="9"'), "--ref ref.sgm", "segment '9'"),
        (sgml(SYSTEM), "", "--ref FILE"),
        (sgml(SYSTEM), "--metrics d-4", "holds translations"),
        (xml(x=SYSTEM, y=SYSTEM), "--ref ref.sgm", "--system NAME"),
        (xml(x=SYSTEM), "--ref ref.sgm --system y", "no system 'y'"),
        (xml(x=SYSTEM), "", "--ref FILE"),
        (records(SYSTEM, "translation"), "", "--ref FILE"),
        (records(SYSTEM, "target"), "--ref ref.sgm", "is for --ref"),
        (['{"translation": ["a"], "target": ["a"]}', '{"translation": ["b"]}'], "", "line 2"),
        (['{"documents": [5]}'], "--ref ref.sgm", "list of sentences"),
        (["x"] * 5, "--ref ref.sgm", "has 5 lines"),
        (["x"] * 5, "--ref ref-parted.txt --metrics bleu", "has 6 segments"),
        (["x"] * 7, "--ref ref.txt --metrics bleu", "number 7"),
        (["x"] * 6, "--ref ref.txt --metrics doc-bleu", "--document-ids"),
        (["x"] * 6, "--ref ref.txt --metrics bleu,b-1", "a call of its own"),
        (["x"] * 6, "--ref ref.txt --metrics blue", "Did you mean 'bleu'?"),
        (["x"] * 6, "--ref ref.txt --metrics bleu-2", "Did you mean 'b-2'?"),
        (["x"] * 6, "--ref ref.txt --metrics iterations", "longloom evaluate"),
        (["x"] * 6, "--ref ref.txt --marks d", "<d>"),
        ("", "--ref ref.sgm", "is empty"),
    ],
)
def test_bad_input_is_named(cli, text, arguments, message):
    outcome = cli("score", write("bad", text), *arguments.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("Er schla\u0308ft.", "NFC"),
        ("\x1b[32mEr schläft.", "colour code"),
        ("Er schläft .", "tokenised"),
        ("", "empty translation"),
        ("Er schläft.", ""),
    ],
)
def test_what_distorts_a_score_gets_a_warning(cli, line, warning):
    outcome = cli("score", write("one", [line]), "--ref", write("two", ["Er schläft."]), "--metrics", "chrf")
    assert outcome.code == 0
    assert warning in outcome.err if warning else not outcome.err
