"""`score` finds out what its files hold, and compares like with like."""

import random
import unicodedata
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import sacrebleu
from nltk.translate.bleu_score import corpus_bleu
from scipy import stats

from longloom.data_shards.text.conventions import Conventions
from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.evaluators.stories import StoryRequest
from longloom.eval.scoring import score_texts
from longloom.eval.translation_scoring import compare_translations, score_translations
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.storyteller import Storyteller
from tests.samples import make_corpus, save_model

WORDS = ["boat", "rain", "apple", "window", "garden", "letter", "horse", "candle", "river", "stone", "music"]
PROSE = [
    "John didn't want the soup. He gave it to Mary, who was hungry. She couldn't finish it!",
    "On Monday, Alex's car broke down. I drove to the shop. It cost $40.",
]
PAPER_STYLE = [
    "[MALE] did n't want the soup . he gave it to [FEMALE] , who was hungry . she could n't finish it !",
    "on monday , [NEUTRAL] 's car broke down . i drove to the shop . it cost $ 40 .",
]


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, lines):
    Path(name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return name


def sentences(seed, count=30):
    chance = random.Random(seed)
    return [" ".join(chance.sample(WORDS, 6)) + " ." for _ in range(count)]


def stories(seed, repeating):
    """The first `repeating` of them say their first sentence twice."""
    pairs = enumerate(zip(sentences(seed), sentences(seed + 100), strict=True))
    return [f"{first} {first if number < repeating else second}" for number, (first, second) in pairs]


def translated(lines):
    return [line.replace(WORDS[0], "ship") for line in lines]


@pytest.mark.parametrize("prompt", ["the long prompt is the same everywhere .|||", ""])
def test_stories_with_a_baseline_are_scored_and_tested_as_stories(cli, prompt):
    texts = {"ours": stories(1, 18), "theirs": stories(2, 3), "human": stories(3, 0)}
    ours, theirs, human = (write(name, [prompt + text for text in own]) for name, own in texts.items())
    arguments = ("score", ours, "--ref", human, "--baseline", theirs)
    outcome = cli(*arguments, "--json")
    result, references = outcome.json, [[text.split()] for text in texts["human"]]
    b_1 = {name: corpus_bleu(references, [*map(str.split, own)], [1]) for name, own in texts.items()}
    assert result["metrics"].get("b-1") == pytest.approx(b_1["ours"])
    assert result["kind"] == "stories" and "as stories" in outcome.err
    assert result["gaps"]["b-1"]["difference"] == pytest.approx(b_1["ours"] - b_1["theirs"])

    oracle = stats.ttest_rel([1] * 18 + [0] * 12, [1] * 3 + [0] * 27)
    low, high = oracle.confidence_interval()
    expected = {"difference": 0.5, "low": low, "high": high, "p": max(oracle.pvalue, 2 / 2**15)}
    assert result["gaps"]["lr-2"] == pytest.approx(expected)
    assert result["gaps"]["d-4"]["high"] < 0 and "Gaps to theirs" in cli(*arguments).out


def test_a_baseline_that_wrote_nothing_or_is_out_of_step_is_not_tested(cli):
    ours = write("ours", stories(1, 5))
    result = cli("score", ours, "--baseline", write("silent", [""] * 30), "--json").json
    assert result["gaps"] == {"lr-2": None, "lr-5": None, "d-4": None}
    outcome = cli("score", ours, "--baseline", write("short", stories(2, 5)[1:]))
    assert outcome.code == 2 and "short has 29" in outcome.err


def test_a_third_column_is_not_scored_as_part_of_the_story(cli):
    path = write("columns", [f"a prompt .|||{text}|||0.93" for text in stories(1, 0)])
    outcome = cli("score", path)
    assert outcome.code == 2 and "--format prompted" in outcome.err
    assert cli("score", path, "--format", "prompted").code == 0


def test_an_empty_file_is_called_empty_whatever_its_kind(cli):
    outcome = cli("score", write("nothing", []), "--ref", write("human", sentences(2)))
    assert outcome.code == 2 and "nothing is empty" in outcome.err


def test_prompts_never_count_towards_bleu(cli):
    path = write("prompted", [f"a prompt .|||{text}" for text in stories(1, 0)])
    outcome = cli("score", path, "--ref", path, "--metrics", "bleu")
    assert outcome.code == 2 and "--format lines" in outcome.err


@pytest.mark.parametrize("names", [("system.de", "other.de"), ("system.txt", "other.txt")])
def test_plain_translations_get_bleu(cli, names):
    references = sentences(0)
    system, reference = write(names[0], translated(references)), write(names[1], references)
    outcome = cli("score", system, "--ref", reference, "--json")
    expected = sacrebleu.corpus_bleu(translated(references), [references], force=True).score
    assert outcome.json["metrics"].get("bleu") == pytest.approx(expected)
    assert outcome.json["kind"] == "translations" and "as translations" in outcome.err


def test_a_language_in_the_name_does_not_make_stories_translations(cli):
    files = write("ours.en.txt", stories(1, 0)), "--ref", write("human.en.txt", stories(2, 0))
    assert cli("score", *files, "--json").json["kind"] == "stories"


def test_files_that_cannot_tell_their_kind_name_the_option(cli):
    arguments = ("score", write("endings", sentences(1)), "--ref", write("human", sentences(2)), "--json")
    outcome = cli(*arguments)
    assert outcome.code == 2 and "--kind stories" in outcome.err
    assert "b-1" in cli(*arguments, "--kind", "stories").json["metrics"]
    assert "bleu" in cli(*arguments, "--kind", "translations").json["metrics"]


@pytest.mark.parametrize(("texts", "references"), [(PROSE, PAPER_STYLE), (PAPER_STYLE, PROSE)])
def test_the_same_stories_in_two_styles_match(cli, texts, references):
    result = cli("score", write("texts", texts), "--ref", write("references", references), "--json").json
    assert (result["metrics"]["b-1"], result["metrics"]["b-2"]) == pytest.approx((1, 1))
    assert "|style:lower+spaced+placeholders|" in result["signatures"]["b-1"]


def test_a_baseline_in_another_style_has_no_gap_to_the_same_stories(cli):
    files = write("ours", PROSE), "--ref", write("human", PROSE), "--baseline", write("theirs", PAPER_STYLE)
    result = cli("score", *files, "--metrics", "b-2,d-1,sr-1", "--json").json
    assert [gap["difference"] for gap in result["gaps"].values()] == pytest.approx([0] * 3, abs=1e-5)
    assert result["metrics"]["b-2"] == pytest.approx(1)


def test_prose_keeps_its_case_and_names():
    scores = score_texts(["John ran home."], ["b-1"], references=[["Tom ran Home."]])
    assert scores.metrics["b-1"] == pytest.approx(2 / 4)


def test_curly_quotes_match_straight_ones():
    curly = [text.replace("'", "’") for text in PROSE]
    assert score_texts(curly, ["b-1"], references=[[text] for text in PROSE]).metrics["b-1"] == 1


def test_a_model_of_another_style_is_prompted_and_scored_in_its_own(task, tmp_path, monkeypatch):
    records = [{"prompt": "Tom didn't go.", "sentences": [text]} for text in PROSE]
    corpus = make_corpus(tmp_path / "corpus", records[:1], test=records)
    model = save_model(task, task.build_model(), tmp_path / "model")
    replace(StoryCard.read(model), conventions=Conventions(True, True, True)).write(model)
    heard = []

    def retell(teller, prompts, indices, sampling):
        heard.extend(prompts)
        return [
            SimpleNamespace(
                sentences=[PAPER_STYLE[index]], text=PAPER_STYLE[index], finished=True, prompt_cut=False
            )
            for index in indices
        ]

    monkeypatch.setattr(Storyteller, "sample", retell)
    asked = {"split": "test", "limit": None, "metrics": ["b-1"], "sampling": Sampling(), "precision": "fp32"}
    findings = evaluate_here(
        StoryRequest(task="hint", model=model, step=1, corpus=corpus, teacher=corpus.teacher, **asked)
    )
    assert findings.metrics["b-1"] == pytest.approx(1)
    assert heard == ["[MALE] did n't go ."] * 2


@pytest.mark.parametrize(
    ("text", "reference", "tokenizer"),
    [
        ("我们今天去公园", "我们今天去学校", "zh"),
        ("私たちは公園へ行きます", "私たちは学校へ行きます", "char"),
    ],
)
def test_a_script_without_spaces_gets_a_tokeniser_that_suits_it(text, reference, tokenizer):
    expected = sacrebleu.corpus_bleu([text], [[reference]], tokenize=tokenizer).score
    assert score_translations([[text]], [[[reference]]], ["bleu"]).metrics["bleu"] == expected > 30


def test_accents_match_however_they_are_saved():
    joined = "Der müde Bär schläft früh."
    apart = unicodedata.normalize("NFD", joined)
    for text, reference in ((apart, joined), (joined, apart)):
        scores = score_translations([[text]], [[[reference]]], ["bleu", "chrf"])
        assert scores.metrics == pytest.approx({"bleu": 100, "chrf": 100})
        assert scores.signatures["bleu"].endswith("|norm:nfc") == (reference == apart)


@pytest.mark.parametrize("count", [2, 5, 6])
def test_a_few_documents_prove_no_more_than_as_many_coins(count):
    perfect = [[line] for line in sentences(0, count)]
    poor = [[line] for line in sentences(1, count)]
    gap = compare_translations(perfect, poor, [[document] for document in perfect], ["chrf"])["chrf"]
    assert gap.p == pytest.approx(stats.binomtest(count, count).pvalue)
    assert (gap.low > 0) == (gap.p < 0.05)


def test_whole_documents_beside_a_baseline_are_not_taken_for_stories(cli):
    chance = random.Random(0)
    documents = [[f"The {' '.join(chance.sample(WORDS, 4))}." for _ in range(2)] for _ in range(12)]
    for name, word in (("ours", "The"), ("theirs", "A"), ("human", "The")):
        lines = (" ".join(document).replace("The", word) + "\n" for document in documents)
        Path(f"{name}.txt").write_text("".join(lines))
    command = ["score", "ours.txt", "--ref", "human.txt", "--baseline", "theirs.txt"]
    refused = cli(*command)
    assert refused.code == 2 and "--kind translations" in refused.err
    assert cli(*command, "--kind=translations", "--json").json["metrics"]["bleu"] == pytest.approx(100)


def test_a_prompt_before_a_tab_is_not_scored_as_text(cli):
    Path("out.txt").write_text("".join(f"It began.\t{story}\n" for story in PROSE))
    Path("alone.txt").write_text("".join(f"{story}\n" for story in PROSE))
    found, alone = (cli("score", name, "--metrics=d-1", "--json").json for name in ("out.txt", "alone.txt"))
    assert found["metrics"] == alone["metrics"]
    assert cli("score", "out.txt", "--metrics=d-1", "--format=lines", "--json").json != found
