"""Scoring, writing and judging outside English."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from nltk.translate.bleu_score import corpus_bleu

import longloom
from longloom.data_shards.teacher import DEFAULT_TEACHER, MULTILINGUAL_TEACHER
from longloom.data_shards.text.substitutions import substituted
from longloom.errors import InputError
from longloom.eval.evaluators.kinds import make_request
from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.human.study import draw_study
from longloom.eval.judges import load_judge
from longloom.eval.metrics.tokens import tokenize
from longloom.eval.probes.building import ProbeDesign
from longloom.eval.report.marks import mark_repeats
from longloom.eval.scoring import score_texts
from longloom.eval.stories import score_references
from longloom.eval.translation_scoring import score_translations
from longloom.trainer.recipe import Judges
from longloom.trainer.record.card import Card
from longloom.trainer.tasks.task import make_task
from tests.judges import lively_judge
from tests.languages import corpus_in, stories_in
from tests.samples import lively_model, make_parallel, save_model, tiny_recipe, translation_task

INPUTS = Path(__file__).parents[1] / "inputs"


def lines(name):
    return (INPUTS / name).read_text(encoding="utf-8").splitlines()


def texts_in(language, count, seed=0):
    space = " " if language == "de" else ""
    return [space.join(story["sentences"]) for story in stories_in(language, count, seed)]


def request_for(model, corpus, metrics):
    common = {"model": model, "step": 1, "corpus": corpus, "split": "test", "limit": None, "device": "cpu"}
    return make_request(Card.read(model), metrics=metrics, precision="fp32", **common)


@pytest.fixture(scope="module")
def chinese(tmp_path_factory):
    return corpus_in("zh", tmp_path_factory.mktemp("zh"))


@pytest.fixture(scope="module")
def chinese_task(chinese):
    return make_task(tiny_recipe(chinese, "unused", hint__similarity_weight=0), chinese)


@pytest.fixture(scope="module")
def chinese_model(chinese_task, tmp_path_factory):
    model = lively_model(chinese_task)
    model.body.output.bias[chinese_task.layout.sen] += 3
    return save_model(chinese_task, model, tmp_path_factory.mktemp("zh-model") / "model")


def test_chinese_is_found_and_scored_by_character():
    scores = score_texts(lines("zh-story-metrics/loop.txt"), ["lr-2"])
    assert scores.metrics == {"lr-2": 1.0}
    assert "|tokenizer:characters|" in scores.signatures["lr-2"]
    assert "|language:zh|" in scores.signatures["lr-2"]
    texts, references = (lines(f"zh-language-from-name/en-zh.{side}.txt") for side in ("sys", "ref"))
    expected = corpus_bleu([[list(text)] for text in references], list(map(list, texts)), (0.5, 0.5))
    scores = score_texts(texts, ["b-2"], references=[[text] for text in references])
    assert scores.metrics["b-2"] == pytest.approx(expected)


def test_tokens_keep_combining_marks():
    assert tokenize("क्या तुम आओगे?", "hi") == ["क्या", "तुम", "आओगे", "?"]
    assert tokenize("ที่นี่ดี", "th") == ["ที่", "นี่", "ดี"]
    assert tokenize("„Grüß [MALE]!“", "de") == ["„", "Grüß", "[MALE]", "!“"]
    assert mark_repeats(["他走到河边，又走到河边。"])[0][1] == ("走到河边", True)


def test_the_references_decide_the_language_unless_it_is_given():
    references = [[text] for text in texts_in("de", 9)]

    def signature(**options):
        return score_texts(["a b c d"] * 9, ["d-2"], references=references, **options).signatures["d-2"]

    assert "|language:de|" in signature()
    assert "|language:pt|" in signature(language="pt-BR")
    assert "language" not in signature(language="English")


def test_an_unknown_code_is_refused(chinese):
    for call in (
        lambda: score_texts(["猫"], ["d-1"], language="jp"),
        lambda: score_translations([["猫"]], [[["猫"]]], ["chrf"], language="jp"),
        lambda: score_references(chinese, "test", None, ["d-1"], teacher="", judges=Judges(), language="jp"),
    ):
        with pytest.raises(InputError, match="'jp' is not a language"):
            call()


def test_other_quotes_and_spacing_cost_a_german_text_nothing():
    reference = "Jan rief: „Komm her!“ Der Hund kam am 3. Mai."
    for text in (
        reference.replace("„", "»").replace("“", "«"),
        "jan rief : „ komm her ! “ der hund kam am 3 . mai .",
    ):
        assert score_texts([text], ["b-2"], references=[[reference]], language="de").metrics["b-2"] == 1


def test_sr_n_has_a_multilingual_teacher_and_chinese_sentences(monkeypatch):
    asked = {}

    class Teacher:
        def __init__(self, name, device):
            asked["name"] = name

        def embed(self, sentences):
            asked["sentences"] = sentences
            return np.eye(len(sentences), dtype=np.float32)

    monkeypatch.setattr("longloom.eval.metrics.semantic_repetition.load_teacher", Teacher)
    monkeypatch.setattr("longloom.eval.metrics.semantic_repetition.teacher_identity", str)
    scores = score_texts(["雨下了一夜。天亮了。雨下了一夜。"], ["sr-1"])
    assert asked == {"name": MULTILINGUAL_TEACHER, "sentences": ["雨下了一夜。", "天亮了。"]}
    assert scores.metrics["sr-1"] == 1
    assert "splitter:sentencex/1/zh" in scores.signatures["sr-1"]


def test_chinese_is_laid_out_without_spaces(chinese_task):
    layout, sentences = chinese_task.layout, ["雨下了一夜。", "天亮了。"]
    story = layout.story("", sentences)
    assert layout.vocabulary.decode(story.labels) == "雨下了一夜。天亮了。"
    assert layout.sentences(story.labels) == sentences
    assert layout.sentences(story.labels[:-5]) == ["雨下了一夜。", "天亮了"]


def test_a_model_keeps_its_language(chinese, chinese_model):
    (story,) = longloom.load(chinese_model, device="cpu").write(["天亮了。"], max_tokens=8)
    assert replace(story, sentences=["好。", "走。"]).text == "好。走。"
    request = request_for(chinese_model, chinese, ["bpb", "d-2"])
    findings = evaluate_here(request)
    references = texts_in("zh", 4, seed=2)
    assert [sample["reference"] for sample in findings.samples] == references
    assert findings.counts["scored_bytes"] == len("".join(references).encode())
    assert all("language:zh" in signature for signature in findings.signatures.values())
    golden = score_references(chinese, "test", None, ["d-2"], teacher=DEFAULT_TEACHER, judges=Judges())
    assert golden.signatures["d-2"] == findings.signatures["d-2"]


def test_a_corpus_in_another_language_decides_how_a_model_is_scored_and_tuned(
    exported, chinese, monkeypatch, caplog, tmp_path
):
    monkeypatch.setattr(chinese, "teacher", MULTILINGUAL_TEACHER)
    request = request_for(exported, chinese, ["d-1"])
    request.check()
    assert "trained on English (en)" in caplog.text
    assert request.teacher == MULTILINGUAL_TEACHER
    assert "tokenizer:characters" in evaluate_here(request).signatures["d-1"]
    task = make_task(tiny_recipe(chinese, "unused", init=exported, hint__similarity_weight=0), chinese)
    assert Card.read(save_model(task, task.build_model(), tmp_path / "tuned")).conventions.language == "zh"


def test_what_is_english_only_is_refused_by_name(chinese, corpus, exported, tmp_path):
    keys = {"task": "plan-and-write", "hint__order_weight": 0, "hint__similarity_weight": 0}
    lively_judge(corpus, judge := tmp_path / "judge", aspect="order")
    judges = Judges(order=str(judge))
    for call in (
        lambda: ProbeDesign(chinese),
        lambda: make_task(tiny_recipe(chinese, "unused", **keys), chinese),
        lambda: score_texts(texts_in("zh", 3), ["order"], judges=judges),
        lambda: load_judge(judge, "order").scores(["", ""], texts_in("zh", 2)),
        lambda: request_for(exported, chinese, ["order"]).changed({"order": str(judge)}),
        request_for(judge, chinese, ["accuracy"]).check,
    ):
        with pytest.raises(InputError, match=r"English.*Chinese \(zh\)"):
            call()


def test_a_chinese_judge_judges_chinese(chinese, tmp_path):
    lively_judge(chinese, tmp_path / "judge", aspect="relatedness")
    scores = score_texts(texts_in("zh", 3, 9), ["relatedness"], judges=Judges(str(tmp_path / "judge")))
    assert 0 < scores.metrics["relatedness"] < 1
    assert "language:zh" in scores.signatures["relatedness"]


@pytest.mark.parametrize("language", ["de", "zh"])
def test_negatives_replace_only_whole_sentences(language):
    own, other = stories_in(language, 2)
    for seed in range(20):
        random = np.random.default_rng(seed)
        negative = substituted(own["prompt"], own["sentences"], other["sentences"], random, language)
        assert negative.sentences != own["sentences"]
        assert set(negative.sentences) <= {*own["sentences"], *other["sentences"]}


def test_raters_get_chinese_controls_with_a_sentence_twice():
    references, prompts = texts_in("zh", 6), [f"第{number}天。" for number in range(6)]
    systems = {"a": texts_in("zh", 6, 1), "b": texts_in("zh", 6, 2)}
    for task in draw_study(prompts, references, systems, {}, pairs=4, raters=1, seed=0).tasks:
        control = task.pairs[task.control]
        negative = control.texts[control.writers.index("negative")]
        sentences = negative.replace('！"', "。").split("。")[:-1]
        assert (len(sentences), len(set(sentences)), " " in negative) == (4, 3, False)


@pytest.mark.parametrize("stored", [[], ["english", "chinese"], ["en", "cn"], ["en", "zho_Hans"]])
def test_a_chinese_target_gets_its_tokeniser_whatever_the_corpus_calls_it(stored, tmp_path):
    sides = (lines(f"zh-corpus-unknown-language/en-zh.{side}.txt") for side in ("src", "ref"))
    pairs = [{"source": [source], "target": [target]} for source, target in zip(*sides, strict=True)]
    corpus = make_parallel(tmp_path / "corpus", [], pairs[:9], [], pairs[9:], languages=stored)
    task = translation_task(corpus, translation__vocabulary=500)
    model = save_model(task, task.build_model(), tmp_path / "model")
    findings = evaluate_here(request_for(model, corpus, ["bleu"]).changed({"max_iterations": 2}))
    assert "|tok:zh|" in findings.signatures["bleu"]


@pytest.mark.parametrize("language", ["th", ""])
def test_thai_is_scored_by_character(language):
    text, reference = "เขาเดินกลับบ้าน", "เขาวิ่งกลับบ้าน"
    expected = sacrebleu.corpus_bleu([text], [[reference]], tokenize="char").score
    assert (
        score_translations([[text]], [[[reference]]], ["bleu"], language=language).metrics["bleu"]
        == expected
        > 0
    )
