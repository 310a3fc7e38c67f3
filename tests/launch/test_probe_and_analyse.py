import json
import math
import re
import shutil
from itertools import combinations

import numpy as np
import pytest
import torch
from lxml import html
from mlflow import MlflowClient
from nltk.translate.bleu_score import sentence_bleu
from scipy.stats import pearsonr, ttest_rel, zscore
from transformers import BartForConditionalGeneration

import longloom
from longloom.data_shards.teacher import load_teacher
from longloom.eval.metrics.tokens import tokenize
from longloom.eval.representations.z_scores import misplacement
from longloom.launch.tracking.store import known_runs
from tests.analysed import STORIES, probed_corpus, story_run
from tests.compared import HOSTILE
from tests.samples import save_model

QUICK = "--no-filter", "--aspects=relatedness,negation,cause,time"
# The oracles compute in fp32, and the default is bf16 on processors that have it.
EXACT = "--precision=fp32", "--json"


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    return probed_corpus(tmp_path_factory.mktemp("probed"))


@pytest.fixture(scope="module")
def runs(corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    return [story_run(corpus, root / name, n, tracking__enabled=False) for n, name in enumerate("ab")]


def stock_pass(folder):
    """Gives the story, its loss a label, and its states, from transformers' BART."""
    network, layout = BartForConditionalGeneration.from_pretrained(folder), longloom.load(folder).layout

    @torch.no_grad()
    def run(prompt, sentences):
        story = layout.story(prompt, sentences)
        inputs = {"input_ids": [story.source], "decoder_input_ids": [story.inputs]}
        found = network(**{k: torch.tensor(v) for k, v in inputs.items()}, output_hidden_states=True)
        losses = -found.logits[0].log_softmax(-1)[range(len(story.labels)), story.labels]
        words = [i for i, label in enumerate(story.labels) if not i or label not in (layout.sen, layout.dis)]
        return story, losses[words].numpy(), found.decoder_hidden_states[-1][0].numpy()

    return run


def saved(file):
    head, *examples = map(json.loads, open(file, encoding="utf-8"))  # noqa: PTH123, SIM115
    return head, examples


def test_a_probes_figures_are_those_of_transformers_on_the_saved_examples(cli, runs, stories):
    found = cli("probe", runs[0].path, stories.path, *QUICK, "--baseline", runs[1].path, *EXACT).json
    passes, examples = [stock_pass(run.model) for run in runs], saved(found["file"])[1]
    assert {aspect: own["coherent_count"] for aspect, own in found["aspects"].items()} == {
        "relatedness": 1,
        "negation": 2,
        "cause": 3,
        "time": 4,
    }

    def losses(model, own, key):
        return [passes[model](example["prompt"], example[key])[1] for example in own]

    for aspect, figures in found["aspects"].items():
        coherent, edited = (
            [e for e in examples if e["aspect"] == aspect and bool(e["perturbed"]) == is_edited]
            for is_edited in (False, True)
        )
        before, after = losses(0, edited, "original"), losses(0, edited, "perturbed")
        for name, own in (
            ("coherent", losses(0, coherent, "original")),
            ("original", before),
            ("incoherent", after),
        ):
            assert figures[f"{name}_ppl"] == pytest.approx(math.exp(np.concatenate(own).mean()), rel=1e-4)
        assert figures["count"] == len(edited) > 2
        assert figures["prefers_original"] == np.mean(
            [a.mean() < b.mean() for a, b in zip(before, after, strict=True)]
        )
        theirs = math.exp(np.concatenate(losses(1, edited, "perturbed")).mean())
        gap = found["baseline"]["incoherent"][aspect][str(runs[0].path)]["difference"]
        assert gap == pytest.approx(figures["incoherent_ppl"] - theirs, rel=1e-3)


def test_with_stories_of_one_length_the_paired_test_is_the_t_test():
    from longloom.eval.analyses import Analysis
    from longloom.eval.probes.tables import probes_section

    losses = np.random.default_rng(0).normal(80, 1, (3, 200))

    def system(own, signature="ppl|vocabulary:x"):
        rows = {"coherent": [[loss, 40] for loss in own], "incoherent": [], "preference": []}
        content = {
            "rows": {"time": rows},
            "signature": signature,
            "truncated": 0,
            "settings": {"records": 9, "split": "test"},
        }
        return [Analysis("probe", 1, "probe", "set", {}, content)]

    section = probes_section(
        {"A": system(losses[0]), "B": system(losses[1] + 0.3), "C": system(losses[2], "ppl|vocabulary:y")},
        "A",
    )
    assert section.figures["coherent"]["time"]["B"]["p"] == pytest.approx(
        ttest_rel(losses[1] + 0.3, losses[0]).pvalue, rel=0.05
    )
    assert section.tables[0].rows[-1] == ["C", "n/c"]


def test_a_set_is_the_same_when_built_again_and_an_edited_one_is_another(cli, runs, stories, tmp_path):
    def probe(name, *options):
        return cli("probe", runs[0].path, stories.path, "--set", tmp_path / name, *options, "--json")

    first = probe("one", *QUICK).json
    assert probe("two", *QUICK).json["set"] == probe("one").json["set"] == first["set"]
    assert probe("three", *QUICK, "--seed=1").json["set"] != first["set"]
    assert "built with the seed 0, and not 1" in probe("one", "--seed=1").err
    head, *lines = (tmp_path / "one").read_text().splitlines()
    (tmp_path / "one").write_text("\r\n".join([head, *lines[:-1]]), encoding="utf-8-sig")
    assert probe("one").json["aspects"]["time"]["count"] == first["aspects"]["time"]["count"] - 1
    (tmp_path / "one").write_text(
        "\n".join([head, lines[0], lines[1].replace('"original": [', '"original": [1, ')])
    )
    assert "one, line 3, is damaged" in probe("one").err
    (tmp_path / "one").write_text(head.replace('"format_version": 1', '"format_version": 2'))
    assert "Upgrade Longloom" in probe("one").err


def test_a_runs_scores_are_reused_but_not_for_another_model_in_its_folder(cli, runs, stories, monkeypatch):
    def probe(model):
        return cli("probe", model, stories.path, "--no-filter", "--aspects=cause", "--json").json["aspects"]

    first, second = (probe(run.path) for run in runs)
    assert probe(shutil.copytree(runs[1].model, runs[0].path / "other")) == second != first
    monkeypatch.delattr("longloom.trainer.tasks.hint.storyteller.Storyteller.states")
    assert probe(runs[0].model) == first


def test_compare_averages_seeds_and_says_what_it_leaves_out(cli, corpus, stories, tmp_path):
    windows = {"a": 512, "b": 512, "short": 40, "unprobed": 512}
    made = [
        story_run(corpus, tmp_path / name, n, tracking__enabled=False, max_tokens=size).path
        for n, (name, size) in enumerate(windows.items())
    ]
    for aspect in ("time", "cause"):
        probed = [
            cli("probe", run, stories.path, "--no-filter", "--aspects", aspect, "--json").json
            for run in made[:3]
        ]
    command = "compare", f"A={made[0]}", f"A={made[1]}", *made[2:]
    found = cli(*command, "--json").json["analyses"]["probes"]
    seeds = [own["aspects"]["cause"]["incoherent_ppl"] for own in probed[:2]]
    assert found["incoherent"]["cause"]["A"]["value"] == pytest.approx(np.mean(seeds))
    assert list(found["preference"]["cause"]) == ["A"] and probed[2]["truncated"]
    assert re.search(
        r"window of short cut \d+ stories.*analysis: unprobed.*1 other set", cli(*command).out, re.S
    )


def test_the_filter_keeps_an_example_out_of_the_figures_but_in_the_file(cli, runs, stories, monkeypatch):
    def dislikes_did(texts, report):
        return [0.49 if "did not" in text else 0.5 for text in texts]

    monkeypatch.setattr("longloom.eval.probes.building.load_filter", lambda name, device: dislikes_did)
    found = cli("probe", runs[0].path, stories.path, "--aspects=negation", "--filter=picky", "--json").json
    edited = [e for e in saved(found["file"])[1] if e["perturbed"]]
    bad = sum(any("did not" in text for text in set(e["perturbed"]) - set(e["original"])) for e in edited)
    figures = found["aspects"]["negation"]
    assert (figures["filtered"], figures["count"]) == (bad, len(edited) - bad) and 0 < bad < len(edited)


@pytest.mark.slow
def test_the_default_models_paraphrase_and_filter(cli, runs, stories):
    found = cli("probe", runs[0].path, stories.path, "--json").json
    assert found["aspects"]["repetition"]["count"] and "flan-t5-base" in found["settings"]["paraphraser"][0]
    assert all(0 <= e["grammar"] <= 1 for e in saved(found["file"])[1] if e["perturbed"])


def cosine(one, other):
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


def vectors(run, prompt, sentences):
    """Hˢ, Hᵈ and the mean over its words, for each sentence. A token is a byte."""
    story, _, states = run(prompt, sentences)
    sizes = [len(text) + bool(k) for k, text in enumerate(sentences)]
    means = [states[end + 1 - size : end + 1].mean(0) for end, size in zip(story.sen, sizes, strict=True)]
    return {"sen": states[story.sen], "dis": states[np.add(story.sen, 1)], "mean": np.array(means)}


def test_one_texts_figures_are_the_papers_definitions(cli, runs, tmp_path):
    prompt, story, run = "It began.", [*STORIES[0], "The stove did not work."], stock_pass(runs[0].model)
    picture = tmp_path / "map.png"
    found = cli("analyse", runs[0].path, "--text", " ".join([prompt, *story]), "--out", picture, *EXACT).json[
        "text"
    ]
    own, words = vectors(run, prompt, story), [tokenize(text.lower()) for text in story]
    expected = {
        name: [cosine(*two) for two in combinations(own[key], 2)]
        for name, key in (("state", "sen"), ("mean", "mean"))
    }
    expected["overlap"] = [
        (sentence_bleu([a], b, [1]) + sentence_bleu([b], a, [1])) / 2 for a, b in combinations(words, 2)
    ]
    for name, values in expected.items():
        assert [pair[name]["z"] for pair in found["pairs"]] == pytest.approx(zscore(values), abs=1e-3)
    after = vectors(run, prompt, [story[0], story[2], story[1], story[3]])
    for name, key in (("state", "dis"), ("mean", "mean")):
        segments = [np.concatenate(own[key][k : k + 2]) for k in range(3)]
        others = [cosine(*two) for two in combinations(segments, 2)]
        raw = cosine(segments[1], np.concatenate([after[key][2], after[key][1]]))
        assert found["swaps"][1][name] == pytest.approx(
            {"raw": raw, "z": (raw - np.mean(others)) / np.std(others)}, rel=1e-2
        )
    heads, width = longloom.load(runs[0].path).model.heads, own["sen"].shape[1]
    s, q = (
        own[k] @ h.weight.detach().numpy() @ own[k].T / width**0.5
        for k, h in (("sen", heads.similarity), ("dis", heads.order))
    )
    np.testing.assert_allclose(found["heads"]["similarity"], 1 / (1 + np.exp(-s - s.T)), atol=1e-4)
    np.testing.assert_allclose(found["heads"]["order"], 1 / (1 + np.exp(-q)), atol=1e-4)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_sentence_that_was_moved_is_the_most_out_of_place():
    places = np.array([0, 3, 1, 2])
    assert misplacement((places[:, None] < places).astype(float)).tolist() == [0, 2 / 3, 1 / 3, 1 / 3]


def test_a_split_is_summed_up_and_is_a_texts_population(cli, runs, stories):
    text = " ".join(["Day 0 began.", *STORIES[0]])
    found, run = (
        cli("analyse", runs[0].path, stories.path, "--text", text, *EXACT).json,
        stock_pass(runs[0].model),
    )
    texts = [vectors(run, f"Day {n} began.", story)["sen"] for n, story in enumerate(STORIES)]
    states = [cosine(*two) for own in texts for two in combinations(own, 2)]
    words = [[tokenize(text.lower()) for text in story] for story in STORIES]
    overlaps = [
        sentence_bleu([a], b, [1]) + sentence_bleu([b], a, [1])
        for own in words
        for a, b in combinations(own, 2)
    ]
    assert found["counts"] == {
        "texts": 5,
        "pairs": 13,
        "swaps": 9,
        "truncated_texts": 0,
        "texts_of_one_sentence": 1,
    }
    assert found["sentences"]["state_with_overlap"]["value"] == pytest.approx(
        pearsonr(states, overlaps)[0], abs=1e-3
    )
    embedded = [load_teacher(stories.teacher).embed(story) for story in STORIES]
    teacher = [one @ other for own in embedded for one, other in combinations(own, 2)]
    assert found["sentences"]["state_with_teacher"]["value"] == pytest.approx(
        pearsonr(states, teacher)[0], abs=1e-3
    )
    assert found["examples"][0]["state"]["z"] == pytest.approx(
        zscore(states)[(zscore(states) - zscore(overlaps)).argmax()], abs=1e-3
    )
    assert [pair["state"]["z"] for pair in found["text"]["pairs"]] == pytest.approx(
        zscore(states)[:3], abs=1e-3
    )


def test_bf16_stays_near_fp32_and_neither_is_served_the_others_figures(cli, runs, stories):
    def figures(precision):
        given = runs[1].path, stories.path, f"--precision={precision}", "--json"
        probed, analysed = cli("probe", *given, *QUICK).json, cli("analyse", *given).json
        return probed["aspects"]["time"]["incoherent_ppl"], analysed["segments"]["state"]["z"]["value"]

    for exact, rounded in zip(figures("fp32"), figures("bf16"), strict=True):
        assert rounded != exact and rounded == pytest.approx(exact, rel=0.05)


def test_untrained_heads_are_not_drawn_and_two_sentences_have_no_z_scores(cli, task, tmp_path):
    folder = save_model(task, task.build_model(), tmp_path / "model")
    shown = cli("analyse", folder, "--text", "Go. We ran. It fell.", "--out", tmp_path / "map.svg")
    assert (
        "no trained similarity or order head" in shown.out
        and "n/a" in shown.out
        and "no run folder" in shown.err
    )
    assert "Predicted" not in (tmp_path / "map.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["probe", "CORPUS", "--aspects=tim"], "Did you mean 'time'"),
        (["probe", "CORPUS", "--split=val"], "is empty"),
        (["probe", "CORPUS", "--filter=x", "--no-filter"], "contradict"),
        (["probe", "CORPUS", "--filter", "MODEL"], "is for stories"),
        (["probe", "CORPUS", "--no-filter", "--paraphraser", "MODEL"], "is for stories"),
        (["probe", "CORPUS", "--words=/no/such"], "no folder of word lists"),
        (["probe", "CORPUS", "--set=/dev/null/set"], "Cannot write to --set"),
        (["analyse"], "Give a CORPUS"),
        (["analyse", "--text", "One. Two."], "1 sentence(s) after"),
        (["analyse", "--text", "It is. " * 99], "sentences fit"),
        (["analyse", "--text", "It is. " * 3, "--out=map.doc"], "no picture's name"),
    ],
)
def test_bad_input(cli, runs, stories, arguments, message):
    command, *rest = [{"CORPUS": stories.path, "MODEL": runs[1].path}.get(word, word) for word in arguments]
    outcome = cli(command, runs[0].path, *rest)
    assert outcome.code == 2 and message in outcome.err


def test_the_results_reach_mlflow_and_the_report(cli, corpus, stories, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{tmp_path}/mlflow.db")
    one, two = (story_run(corpus, tmp_path / name, n) for n, name in enumerate(("one", "two")))
    assert "By aspect" in cli("probe", one.path, stories.path, *QUICK, "--limit=3").out
    probed = cli("probe", two.path, stories.path, *QUICK, "--baseline", one.path, "--json").json
    analysed = cli(
        "analyse", two.path, stories.path, "--text", f"{HOSTILE[0]} ran. {HOSTILE[4]} fell. It sat.", "--json"
    ).json
    logged = MlflowClient(store).get_run(run_id := known_runs(two)[store]).data.metrics
    named = {key.partition("/")[2]: value for key, value in logged.items()}
    assert named["time/incoherent_ppl"] == probed["aspects"]["time"]["incoherent_ppl"]
    assert named["segments/state/z/value"] == analysed["segments"]["state"]["z"]["value"]

    found = cli("compare", one.path, f"{HOSTILE[0]}={run_id}", "--out", tmp_path, "--json").json["analyses"]
    assert found["probes"]["set"] == probed["set"]
    assert (
        list(found["probes"]["coherent"]["time"].values())
        == list(probed["baseline"]["coherent"]["time"].values())[::-1]
    )
    page = html.parse(tmp_path / "report.html")
    assert {"probes", "representations", "heat-maps"} <= set(page.xpath("//h2/@id")) and not page.xpath(
        "//script"
    )
    assert "Prefers the original" in (tmp_path / "table.md").read_text()
    two.rewind(0)
    assert not list(two.analyses.iterdir())
