"""Headings go and sentences stay, whatever the script and however the lines are wrapped."""

import textwrap

import pytest

from longloom.data_shards.sources.books import read_passages
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.translation_io.input import read_prose

BOOKS = {
    "zh": (
        ["第一章 风雪", "第2章 你是谁？"],
        ["她打开了DVD机，坐了下来。", "他说：", "“……”", "第三部电影很好看。"],
    ),
    "ja": (["第一話", "雪の夜"], ["「USBメモリはどこ？」", "「おはよう」", "彼女は笑った。"]),
    "ko": (["제1장 눈", "제 2 장"], ["그는 TV를 껐다.", "밤이 깊었다."]),
    "de": (
        ["Erstes Kapitel.", "Kapitel 2: Der Hund"],
        ["»Aber ich wollte doch –«", "12. Mai war es, als er kam.", "Teil 2 war besser."],
    ),
    "ru": (["Глава вторая.", "ЗИМНИЙ ВЕЧЕР"], ["«Почему он молчит»", "— Я.", "Настала ночь."]),
    "th": (["บทที่ 1", "บทที่ 2"], ["แม่กำลังทำอาหารอยู่ในครัวหลังบ้าน", "เด็กชายเดินไปโรงเรียนในตอนเช้า"]),
}


def sentences_of(path, text, language):
    path.write_text(text, encoding="utf-8")
    books = read_passages(File(path), language, Ledger())
    return [sentence for book in books for passage in book for sentence in passage.sentences()]


@pytest.mark.parametrize("language", BOOKS)
def test_only_headings_are_dropped(tmp_path, language):
    (first, second), lines = BOOKS[language]
    text = "\n\n".join([first, *lines, second, *lines])
    assert sentences_of(tmp_path / "a.txt", text, language) == lines * 2


CHINESE = [
    "他走进房间，慢慢地坐了下来，望着窗外。",
    "他说：“我不去。”",
    "妈妈不知道。",
    "桌上放着一本《红楼梦》。",
] * 3


@pytest.mark.parametrize("width", [17, 20, 28, 36])
def test_wrapped_chinese_is_joined_without_spaces(tmp_path, width):
    wrapped = "\n".join(textwrap.wrap("".join(CHINESE), width))
    assert sentences_of(tmp_path / "a.txt", f"第1章 风雪\n{wrapped}", "zh") == CHINESE
    assert read_prose(wrapped, "zh").documents == [CHINESE]


def test_wrapped_thai_is_not_cut_inside_a_word(tmp_path):
    lines = BOOKS["th"][1] * 4
    text = " ".join(lines)
    wrapped = "\n".join(text[start : start + 50] for start in range(0, len(text), 50))
    assert sentences_of(tmp_path / "a.txt", wrapped, "th") == lines


@pytest.mark.parametrize(
    ("language", "sentences"),
    [("hi", ["राम घर गया|", "वह सो गया|"]), ("ar", ["ذهب د. أحمد إلى البيت.", "نام هناك."])],
)
def test_typed_dandas_and_arabic_titles(language, sentences):
    assert read_prose(" ".join(sentences), language).documents == [sentences]
