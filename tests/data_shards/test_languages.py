"""Sentences, words and styles outside English, and telling a text's language. The texts are model-written."""

from pathlib import Path

import pytest
import sentencex
from hypothesis import given, settings
from hypothesis import strategies as st

from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import chosen_language, detect_language, parse_language
from longloom.data_shards.text.sentences import (
    ends_sentence,
    join_sentences,
    split_sentences,
    splitter_name,
    words,
)
from longloom.errors import InputError
from tests.languages import stories_in
from tests.samples import stories

INPUTS = Path(__file__).parents[1] / "inputs"

# A | marks each boundary.
SENTENCES = [
    ("de", "Am 9. April zog Lena um.| Sie wohnte im 4. Stock.| Dort gab es z. B. keinen Aufzug."),
    (
        "de",
        "Jan rief: „Komm her!“| Der Hund kam.| „Sitz!“, rief er.| »Wer da?« fragte sie.| »Ich.| Mach auf.«",
    ),
    ("de", "Im 19. Jahrhundert lebte J. S. Bach nicht mehr.| Er wurde 65.| Danach kam Dr. Müller."),
    ("de", "Das Dach war undicht.| 1796 fiel es ein.| Es war der 3. 5. des Jahres."),
    ("de", "Er sah mich.| Dann kam Jan.| Es war der 3. Jan. des Jahres."),
    ("de", "er kam am 3. mai .| „ komm her ! “| sie ging ."),
    ("cs", "Dne 3. května přišel pan Novák.| „Pojď sem!“ řekla.| Bylo mu 25.| Karel IV. byl král."),
    ("tr", "Ali 3. sınıfa gitti.| Dedesi 2. Dünya Savaşı'nı gördü.| Dr. Ahmet geldi."),
    ("fi", "Hän tuli 3. toukokuuta.| ”Tule tänne!” hän sanoi.| Se oli hyvä."),
    ("da", "Han kom den 3. maj.| Det var bl.a. godt.| »Kom her!«| Hun kom."),
    ("fr", "M. Dupont est là.| « Viens ici ! »| Elle vint.| « Qui ? » dit-il.| Quoi ?| Rien."),
    ("es", "¿Qué pasa?| ¡Nada!| El Sr. López vino.| —¿Vienes? —dijo él."),
    ("it", "Non lo so.| Dice di no.| Va bene, disse il sig. Rossi."),
    ("pt_br", "Ela chegou.| O Sr. Silva saiu."),
    ("ru", "Он пришёл в 1999 г. в Москву.| — Иди сюда! — сказал он.| А. С. Пушкин жил на ул. Мойки."),
    ("el", "Πήγε σπίτι.| Τι κάνεις;| Ο κ. Νίκος ήρθε."),
    ("hy", "Նա գնաց տուն։| Ինչպե՞ս ես։| Այո՜ լավ։"),
    ("ka", "ის მოვიდა.| ის წავიდა."),
    ("ar", "ذهب إلى البيت.| هل أنت هنا؟| نعم، أنا هنا!"),
    ("ur", "وہ گھر گیا۔| کیا تم آؤ گے؟| ہاں۔"),
    ("he", "הוא הלך הביתה.| אתה בא?| כן."),
    ("hi", "वह घर गया।| डॉ. राम आया।| क्या तुम आओगे?| हाँ।"),
    ("am", "ወደ ቤት ሄደ።| እንዴት ነህ፧| ደህና ነኝ።"),
    ("km", "គាត់ទៅផ្ទះ។| ល្អណាស់។"),
    ("th", "เขาเดินกลับบ้าน| วันนี้อากาศดีมาก| เด็กนักเรียน 3 คนเล่นกัน"),
    ("ko", '그는 집에 갔다.| "안녕!" 하고 말했다.| 정말?'),
    ("zh", "他说：“你好。|我来了。”|她笑了。|“走吧！”他说。|真的吗？！|（对。）|3.5个？|Tom来了。"),
    ("zh", '他说："好。"|她笑了。|"走！"|门开了。'),
    ("ja", "「おはよう。」と彼は言った。|「行こう！」|ところが雨だった。|そうですか？"),
    ("und", "Foo bar.| Baz qux."),
]


@pytest.mark.parametrize(("language", "marked"), SENTENCES)
def test_sentences_are_split_and_joined_again(language, marked):
    text, expected = marked.replace("|", ""), [sentence.strip() for sentence in marked.split("|")]
    assert split_sentences(text, language) == expected
    assert join_sentences(expected, language) == text
    assert all(map(ends_sentence, expected)) == (language != "th")


def test_the_sample_files_have_their_sentences():
    def lines(name):
        return (INPUTS / name).read_text(encoding="utf-8").splitlines()

    assert [len(split_sentences(line, "de")) for line in lines("german-sentences/de.txt")] == [5, 4, 4]
    assert [len(split_sentences(line, "zh")) for line in lines("zh-story-sentences/zh.txt")] == [4, 4, 4]
    assert len(split_sentences("\n".join(lines("zh-book-sentences/book.txt")[1:]), "zh")) == 44


def test_a_line_break_inside_chinese_leaves_no_space():
    assert split_sentences("雨下了\n一夜。\n天亮了\n\n第二章", "zh") == ["雨下了一夜。", "天亮了", "第二章"]
    assert split_sentences("「おはよう」\n彼は笑った。", "ja") == ["「おはよう」", "彼は笑った。"]


@settings(max_examples=400)
@given(
    st.text("aB3 .!?…。！」「“”„«»\"'()\n,—好と।؟։;กา\u0301\u3000") | st.text(st.characters()),
    st.sampled_from(sorted({language for language, _ in SENTENCES})),
)
def test_splitting_neither_loses_nor_adds_a_character(text, language):
    sentences = split_sentences(text, language)
    assert "".join("".join(sentences).split()) == "".join(text.split())
    assert all(sentence and sentence == " ".join(sentence.split()) for sentence in sentences)


@pytest.mark.parametrize("language", ["de", "zh"])
def test_a_long_paragraph_is_split_alike_in_windows_of_bounded_size(language, monkeypatch):
    sentences = [
        text for story in stories_in(language, 300) for text in (story["prompt"], *story["sentences"])
    ]
    seen, whole = [], sentencex.get_sentence_boundaries
    monkeypatch.setattr(sentencex, "get_sentence_boundaries", lambda *a: seen.append(len(a[1])) or whole(*a))
    text = join_sentences(sentences, language)
    assert split_sentences(text, language) == sentences
    assert max(seen) < 2000 < len(text) < sum(seen) < 1.2 * len(text)


def test_english_keeps_its_splitter_and_its_words():
    assert {splitter_name(code) for code in ("en", "en_gb", "")} == {"punkt-untrained/1"}
    assert splitter_name("de") != splitter_name("zh") == splitter_name("zh_tw")
    assert words("He wrote 你好, twice.") == ["He", "wrote", "你好,", "twice."]
    assert words("他用iPhone拍了2张。", "zh") == ["他", "用", "iPhone", "拍", "了", "2", "张"]
    assert words("वह घर गया।", "hi") == ["वह", "घर", "गया।"]
    assert not any(map(ends_sentence, ["Er rief:", "第一章", "„Komm“", ""]))


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", "Die Uhr ging nach. Der Zug war weg. Ida wartete. Dann kam der Bus."),
        ("cs", "Děti si hrály na zahradě. Pak přišel déšť a šly domů. Večer si četly."),
        ("zh", "他走到河边看了看水又走到河边看了看水。"),
        ("zh", "雨下了一夜。"),
        ("ja", "彼は家に帰った。"),
        ("ar", "ذهب إلى البيت. هل أنت هنا؟"),
        ("hi", "वह घर गया। क्या तुम आओगे?"),
    ],
)
def test_a_few_lines_show_their_language(language, text):
    assert detect_language([text]) == language


def test_short_toy_and_mixed_english_is_no_other_language():
    toys = [" ".join(story["sentences"]) for story in stories(60)]
    toys += [
        "a b c d e f g h " * 20,
        "w1 w2 w3. " * 50,
        "[MALE] ran . " * 9,
        "Das Boot",
        "He wrote 你好.",
        "",
    ]
    assert {chosen_language(None, [text] * times) for text in toys for times in (1, 3)} == {"en"}
    english = "The ferry leaves at noon, and my aunt will be on it with her hens."
    german = "Die Fähre legt mittags ab, und meine Tante fährt mit ihren Hühnern mit."
    assert detect_language([english, english, german] * 9) == "en"
    assert detect_language([english, german, german] * 9) == "de"


def test_a_language_has_many_spellings_and_an_unknown_one_is_refused():
    assert {parse_language(text) for text in ("de", "DEU", "ger", "German")} == {"de"}
    for refused in (lambda: chosen_language("jp", []), Conventions(language="jp").check):
        with pytest.raises(InputError, match="'jp' is not a language"):
            refused()


@pytest.mark.parametrize(
    ("language", "prose", "styled"),
    [
        ("pl", "Kot i pies, 3,5 roku.", "kot i pies , 3,5 roku ."),
        ("nl", "Dan kan hij 's avonds in april, zei ze.", None),
        ("de", "Er rief: „komm her!“", "er rief : „ komm her ! “"),
        ("fr", "L'eau est là, non ?", "l'eau est là , non ?"),
        ("tr", "İki kedi var.", "iki kedi var ."),
    ],
)
def test_a_style_follows_no_english_rule_in_another_language(language, prose, styled):
    style = Conventions(True, True, spaced_punctuation=bool(styled), language=language)
    assert style.apply(prose) == (styled or prose.lower(), {})
    assert style.undo(styled or prose.lower(), {}) == prose
    assert style.undo("[MALE]", {}) == "[MALE]"
    with pytest.raises(InputError, match=rf"\({language}\).*--paper-style"):
        style.check()


def test_a_script_without_case_is_not_taken_for_lower_case():
    for language, story in {"zh": ["他买了iphone。", "好 ?", "天亮了。"], "ka": ["ის მოვიდა."]}.items():
        assert Conventions.detect([story], language) == Conventions(language=language)
    assert Conventions.detect([["er kam ."]], "de") == Conventions(True, False, True, language="de")
