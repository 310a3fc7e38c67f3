"""What cannot be measured is missing, with its reason, and is neither ranked nor tested."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.evaluators.stories import StoryRequest
from longloom.eval.findings import Findings
from longloom.eval.metrics.table import definition_of
from longloom.eval.scoring import score_texts
from longloom.eval.significance import paired_test
from longloom.eval.statistics.jackknife import interval_between_texts
from longloom.eval.translation_scoring import compare_translations, score_translations
from longloom.trainer.recipe import Judges, Sampling
from longloom.trainer.run_folder import RunFolder
from tests.judges import counted_stories, lively_judge
from tests.samples import make_corpus, save_model

LOOPING, PLAIN = "we went out and we went out and", "we went out at nine"


def stored_run(path, texts):
    """A run whose one evaluation is of these texts."""
    samples = [{"prompt": "Go.", "text": text, "reference": PLAIN} for text in texts]
    settings = {"corpus": "c0ffee", "split": "test", "records": len(texts)}
    findings = Findings(1, settings, samples=samples)
    findings.add(score_texts(texts, ["lr-2"]))
    findings.store(RunFolder(path), "test")
    return path


def test_texts_too_short_for_a_metric_give_no_figure(cli, tmp_path):
    (texts := tmp_path / "texts.txt").write_text("Yes\nNo\n")
    (references := tmp_path / "references.txt").write_text("Yes indeed\nOf course\n")
    arguments = ("score", texts, "--ref", references, "--metrics", "b-1,b-2,lr-2,d-1,d-4,sr-1")
    result = cli(*arguments, "--json").json
    missing = ["b-2", "lr-2", "d-4", "sr-1"]
    assert [name for name, value in result["metrics"].items() if value is None] == missing
    assert list(result["missing"]) == missing and list(result["intervals"]) == ["b-1", "d-1"]
    printed = cli(*arguments).out
    assert "0.0000" not in printed.split("95%")[0] and f"d-4 is n/a. {result['missing']['d-4']}" in printed


def test_a_true_zero_stays_a_figure():
    scores = score_texts([PLAIN] * 2, ["b-2", "lr-2"], references=[["nothing alike here"]] * 2)
    assert scores.metrics == {"b-2": 0, "lr-2": 0}


def test_writing_nothing_does_not_lower_lexical_repetition():
    written = [LOOPING, PLAIN] * 4
    full, padded = score_texts(written, ["lr-2"]), score_texts([*written, *[""] * 40, "Hi"], ["lr-2"])
    assert full.metrics == padded.metrics == {"lr-2": 0.5}
    assert padded.intervals["lr-2"] == pytest.approx(full.intervals["lr-2"], abs=0.02)


def test_one_measured_text_has_no_interval():
    assert not score_texts([LOOPING, "", ""], ["lr-2", "d-4"]).intervals


def test_a_judge_gives_no_verdict_on_a_prompt_alone(tmp_path):
    corpus = make_corpus(tmp_path / "corpus", counted_stories(8))
    lively_judge(corpus, tmp_path / "judge", aspect="order")

    def order(texts):
        options = {"prompts": ["sea."] * len(texts), "judges": Judges(order=str(tmp_path / "judge"))}
        return score_texts(texts, ["order"], device="cpu", **options).metrics["order"]

    assert order(["", " "]) is None
    assert order(["0 sea. 1 sea.", ""]) == pytest.approx(order(["0 sea. 1 sea."]), abs=1e-5)


def test_translations_with_nothing_to_measure_give_no_figure():
    names = ["bleu", "doc-bleu", "chrf", "length-ratio", "repeated-ngrams"]
    documents, references = [["Ja"], ["Nein"]], [[[""]], [[""]]]
    scores = score_translations(documents, references, names)
    assert set(scores.metrics.values()) == {None} and not scores.intervals and not scores.statistics
    assert not compare_translations(documents, documents, references, names)


def test_heads_that_were_never_trained_give_no_figure(task, corpus, tmp_path):
    request = StoryRequest(
        task="hint",
        model=save_model(task, task.build_model(), tmp_path / "model"),
        step=1,
        corpus=corpus,
        split="test",
        limit=None,
        metrics=["order-auc", "similarity-r"],
        sampling=Sampling(),
        teacher=corpus.teacher,
        precision="fp32",
    )
    findings = evaluate_here(request)
    assert findings.metrics == {"order-auc": None, "similarity-r": None}
    assert not findings.intervals and not findings.statistics
    assert all("never trained" in reason for reason in findings.missing.values())
    one_story = evaluate_here(replace(request, limit=1, metrics=["order-auc"]))
    assert one_story.metrics == {"order-auc": None}


def test_compare_neither_ranks_nor_tests_a_missing_score(cli, tmp_path):
    systems = {"silent": [""] * 12, "loops": [LOOPING] * 12, "mixed": [LOOPING, PLAIN] * 6}
    runs = {name: stored_run(tmp_path / name, texts) for name, texts in systems.items()}
    for order in (["silent", "loops", "mixed"], ["loops", "silent", "mixed"]):
        scores = cli("compare", *(runs[name] for name in order), "--json").json["scores"]
        silent, mixed = scores["silent"]["lr-2"], scores["mixed"]["lr-2"]
        assert (silent["value"], silent["p"], silent["best"]) == (None, None, False)
        assert "4-grams" in silent["missing"] and mixed["best"]
        assert mixed["tests_in_family"] == (None if order[0] == "silent" else 1)


def test_a_seed_that_wrote_nothing_is_not_averaged_away(cli, tmp_path):
    seeds = [stored_run(tmp_path / name, [text] * 3) for name, text in (("a", ""), ("b", LOOPING))]
    found = cli("compare", *(f"ours={seed}" for seed in seeds), "--json").json["scores"]["ours"]["lr-2"]
    assert found["value"] is None and "1 of the 2 seeds" in found["missing"]


def version_1(folder, texts, metrics, statistics, counts):
    """An evaluation as the first version of the format held it."""
    run = RunFolder(folder)
    content = {
        **{"format": "longloom-evaluation", "format_version": 1, "label": "", "step": 1, "settings": {}},
        "metrics": metrics,
        "signatures": {name: f"{name}|some:setting" for name in metrics},
        "intervals": {name: [value, value] for name, value in metrics.items()},
        "counts": {"texts": len(texts), **counts},
        "statistics": statistics,
    }
    for place in (run.evaluations, run.samples):
        Path(place).mkdir(parents=True)
    (run.evaluations / "step-00000001.json").write_text(json.dumps(content))
    lines = [json.dumps({"prompt": "Go.", "text": text, "reference": PLAIN}) + "\n" for text in texts]
    (run.samples / "step-00000001.jsonl").write_text("".join(lines))
    return Findings.read(run, "step-00000001")


def test_an_older_evaluation_opens_with_its_false_figures_missing(tmp_path):
    false = {"lr-2": 0.0, "d-4": 0.0, "sr-1": 0.0, "order-auc": 0.5, "similarity-r": 0.0}
    rows = {"lr-2": [0, 1], "d-4": [0] * 4, "sr-1": [0.0, 0], "order-auc": [0.5, 1], "similarity-r": [0.0, 1]}
    statistics = {name: [row] * 2 for name, row in (rows | {"bpb": [3.0, 2]}).items()}
    counts = {"empty": 2, "under_four_tokens": 2, "under_two_sentences": 2}
    found = version_1(tmp_path, ["", ""], false | {"bpb": 1.5}, statistics, counts)
    assert found.metrics == dict.fromkeys(false) | {"bpb": 1.5}
    assert set(found.missing) == set(false) and list(found.intervals) == ["bpb"]
    assert found.signatures["lr-2"] == "lr-2|some:setting"
    assert paired_test("order-auc", [found], [found]) is None


def test_an_older_evaluation_opens_without_its_empty_texts_in_lexical_repetition(tmp_path):
    statistics = {"lr-2": [[1, 1], [0, 1], [0, 1], [0, 1]], "order-auc": [[0.75, 1], [0.25, 1]] * 2}
    metrics, counts = {"lr-2": 0.25, "order-auc": 0.5}, {"under_four_tokens": 2}
    found = version_1(tmp_path, [LOOPING, PLAIN, "", "Hi"], metrics, statistics, counts)
    assert found.metrics == {"lr-2": 0.5, "order-auc": 0.5}


def test_an_older_verdict_on_the_start_of_texts_is_not_set_beside_a_whole_one(tmp_path):
    from longloom.eval.compare.comparability import same_signature

    texts, figures = ["It rained all day."] * 2, ({"order": 0.7}, {"order": [[0.6, 1], [0.8, 1]]})
    whole, cut = (version_1(tmp_path / str(n), texts, *figures, {"cut_for_order": n}) for n in (0, 1))
    assert cut.metrics == whole.metrics == {"order": 0.7}
    assert not same_signature(cut.signatures["order"], whole.signatures["order"])


def test_the_interval_of_an_unknown_figure_has_no_bounds():
    values = [27.0, 29.5, 30.0, 31.0, 32.5]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    found = interval_between_texts(definition_of("wit"), [30.0], [[[value, 1] for value in values]])
    assert found == pytest.approx(list(expected))


def test_a_judge_gives_no_verdict_on_a_text_that_it_was_trained_on(tmp_path):
    from longloom.data_shards.leaks.digests import Digests
    from longloom.trainer.record.trained_on import TrainingRecord

    corpus, folder = make_corpus(tmp_path / "corpus", counted_stories(8)), tmp_path / "judge"
    lively_judge(corpus, folder, aspect="order")
    record = TrainingRecord(corpus, None)
    record.add([Digests.of([{"prompt": "sea.", "sentences": ["0 sea.", "1 sea."]}])])
    record.write(folder)

    def score(*texts):
        return score_texts(texts, ["order"], prompts=["sea."] * len(texts), judges=Judges(order=str(folder)))

    assert "trained on" in score("0 sea. 1 sea.").missing["order"]
    mixed = score("0 sea. 1 sea.", PLAIN)
    assert mixed.metrics == pytest.approx(score(PLAIN).metrics, abs=1e-5)
    assert mixed.counts["trained_on_by_order"] == 1
