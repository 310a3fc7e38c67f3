"""Subtitles, Markdown and HTML come back from a translation as they went in."""

import gzip
import html
import json
import random
import re
from pathlib import Path

import pytest

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import MARKED
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.translation_io.input import read_translation_input
from longloom.data_shards.translation_io.output import format_translation
from longloom.errors import InputError
from tests.marked import SAMPLES, read, structure, translate, tree

HOSTILE = [
    *"<script> </p> <!-- --> | * ** _ ` ``` ~~ [ ] ( ) ! # - + = > 1. \\ & &amp; $ : \" ' {#id}".split(),  # noqa: SIM905
    *("X1", "X2", "{\\an8}", "wort", "zwei Wörter", "中文", " ", " ", "    ", "\n", "\n\n", "\r", "\u2028"),
]
CUE = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:{}\n{}\n"
NEXT, LATER = "02,000 --> 00:00:03,000", "30,000 --> 00:00:31,000"


@pytest.fixture
def saved(tmp_path):
    def save(text, suffix, encoding="utf-8"):
        path = tmp_path / f"doc.{suffix}"
        path.write_bytes(text.encode(encoding))
        return path

    return save


def reversed_words(text):
    return " ".join(text.upper().split()[::-1])


@pytest.mark.parametrize("suffix", SAMPLES)
@pytest.mark.parametrize(("bom", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_only_the_words_change(saved, suffix, bom, ending):
    text = bom + SAMPLES[suffix].replace("\n", ending).rstrip()
    assert translate(saved(text, suffix), {}) == text
    # An unchanged sentence is never rewritten, so this is the test of writing.
    changed = translate(saved(text, suffix), str.upper)
    expected = (
        SAMPLES[suffix]
        .replace("or\nask", "or ask")
        .replace("runs\n> over", "runs over")
        .replace("&amp; an [old link]", "& an [old link][old link]")
        .replace("</em>\n   files", "</em> files")
        .replace('"grey"', "&quot;grey&quot;")
        .replace('lang="en"', 'lang="de"')
    )
    assert changed.lower() == bom + expected.lower().replace("\n", ending).rstrip()
    assert sum(map(str.isupper, changed)) > 50


def test_the_model_gets_whole_sentences_without_markup(saved):
    def segments(suffix):
        return " / ".join(read(saved(SAMPLES[suffix], suffix)).documents[0])

    assert segments("srt") == (
        "When the rain stopped, we walked along the river to the old bridge. / It was late. / "
        "Who is there? / Only me. / Sing a little song for the two of us / [door slams]"
    )
    assert segments("vtt") == (
        "Salt & pepper are on the table next to the blue plate. / Thank you kindly / You are welcome."
    )
    assert segments("md") == (
        "The quick guide / Run X1 before you read the long manual, or ask at X2. / The manual / "
        "It is very, very short. / A quote that runs over two lines, with a * star & an old link. / "
        "First item with X1 in it / a grey cat / Second item with a hard break / A task for X1 and you / "
        "Name / What it does / Joins two things / More words / Hidden text is here. / All bold. / "
        "Still bold. / Another heading / A note at the foot."
    )
    assert segments("html") == (
        "Fish & chips / A page about food / Home / Prices / Shop / Type X1 to see all your files, says X2. / "
        'It is easy and it is quick. / But this, with X1 and X2 in it. / a "grey" cat / Name / Two cells / '
        "Wrongly / nested / marks"
    )


@pytest.mark.parametrize("suffix", SAMPLES)
def test_no_translation_changes_the_structure(saved, suffix, caplog):
    text, chance = SAMPLES[suffix], random.Random(0)
    source, expected = read(saved(text, suffix)), structure(text, suffix)
    models = [reversed_words, *(lambda _, each=each: each for each in HOSTILE)]
    models += [lambda _: "".join(chance.choices(HOSTILE, k=chance.randrange(9)))] * 40
    for model in models:
        documents, phrases = [[*map(model, source.documents[0])]], [*map(model, source.phrases)]
        written = format_translation(source, documents, phrases=phrases)
        assert structure(written, suffix) == expected, written
    assert "structure" not in caplog.text  # The last resort was not needed.


@pytest.mark.parametrize(
    ("suffix", "text"),
    [("md", "Hello"), ("md", "# Hello"), ("md", "|Hello|\n|-|"), ("md", "- Hello"), ("html", "<p>Hello</p>")],
)
def test_what_the_model_writes_stays_text(saved, suffix, text):
    path = saved(text, suffix)
    for hostile in [*filter(str.strip, HOSTILE), "[a](b) *c* <d> a_b_c &lt; 1) #"]:
        assert tree(translate(path, {"Hello": hostile}), suffix).text_content().strip() == hostile


def test_what_the_model_writes_stays_within_an_attribute_or_a_cue(saved):
    hostile = {"Hello": "a\" b='c' <i>\n\n--> &"}
    for quote in ("", "'", '"'):
        page = tree(translate(saved(f"<img alt={quote}Hello{quote} src=a>", "html"), hostile), "html")
        assert dict(page.find(".//img").attrib) == {"alt": "a\" b='c' <i> --> &", "src": "a"}
    line = translate(saved("WEBVTT\n\n00:01.000 --> 00:02.000\nHello", "vtt"), hostile).split("\n", 3)[3]
    assert "<" not in line and html.unescape(line) == "a\" b='c' <i> --> &"
    assert "\na\" b='c' ‹i› --› &\n" in translate(saved(CUE.format("Hello", LATER, "Bye"), "srt"), hostile)


@pytest.mark.parametrize(
    ("text", "model", "expected"),
    [
        (  # A mark follows its words, in another inflection.
            "He has **deleted** the *red* file.",
            {"": "Er hat die rote Datei gelöscht.", "deleted": "Gelöscht", "red": "Rot"},
            "Er hat die *rote* Datei **gelöscht**.",
        ),
        ("Copy `a` to `b` now.", {"": "Nach X2 kommt X1."}, "Nach `b` kommt `a`."),
        ("Now run `a` and wait.", {"": "Jetzt starte und warte."}, "Jetzt starte `a` und warte."),
        ("Run `a` now.", {"": "Starte X1 jetzt X1 bitte."}, "Starte `a` jetzt bitte."),
        ("The X1 needs `a`.", {"": "X2 braucht der X1."}, "`a` braucht der X1."),
        ("Use the [`-f` option](u) now.", {"": "Nimm die Option X1 nun."}, "Nimm die [Option `-f`](u) nun."),
        ("See *this* and *that*.", {"": "Siehe."}, "*Siehe* *that*."),
        ("**Note:** it works.", {"": "Hinweis: Es geht.", "Note:": "Hinweis"}, "**Hinweis:** Es geht."),
        ("See www.a.org now.", {"": "Siehe die X1-Seite."}, "Siehe die www.a.org -Seite."),
        ("A _big_ dog.", {"": "一只大狗。", "big": "大"}, "一只 _大_ 狗。"),
        ("Go [home](u) now.", {"": "Geh!heim(jetzt)", "home": "heim"}, "Geh\\![heim](u)(jetzt)"),
        ("🚀 It is fast ✅", {"": "Es ist schnell"}, "🚀 Es ist schnell ✅"),
        (
            "Cats[^1] eat fish.\n\n[^1]: 1",
            {"": "Fisch essen Katzen gern.", "Cats": "Katzen"},
            "Fisch essen Katzen[^1] gern.\n\n[^1]: 1",
        ),
        ("!!! note\n    Take care.", {"": "Vorsicht."}, "!!! note\n    Vorsicht."),
        ("> See [it\n> ](u) now.", {"": "Sieh es nun.", "it": "es"}, "> Sieh [es](u) nun."),
        ("Cat\n: An animal.", {"An animal.": "Ein Tier."}, "Cat\n: Ein Tier."),
        ("Set max_size now.", {"Set X1 now.": "Setze X1."}, "Setze max_size."),
        ("Hi {{ user.name }}, hello.", {"": "Hallo, X1."}, "Hallo, {{ user.name }}."),
        ("Intro\n\n---\nA title\n---", {"A title": "Ein Titel"}, "Intro\n\n---\nEin Titel\n---"),
    ],
)
def test_markup_lands_on_its_words(saved, text, model, expected):
    path = saved(text, "md")
    first = read(path).documents[0][0]
    assert translate(path, {key or first: value for key, value in model.items()}) == expected


def test_a_sign_of_the_source_opens_no_tag(saved):
    assert translate(saved("<p>If a < b</p>", "html"), lambda _: "X1script") == "<p>< script</p>"


def test_a_space_within_a_mark_still_parts_two_sentences(saved):
    assert translate(saved("<p>It is <b>so. </b>Go on.", "html"), str.upper) == "<p>IT IS <b>SO.</b> GO ON."


def test_a_sentence_is_shared_between_its_cues_at_a_comma(saved):
    path = saved(CUE.format("I know well", NEXT, "that you were there."), "srt")
    assert translate(path, lambda _: "Ich weiß, dass du dort gewesen bist.") == CUE.format(
        "Ich weiß,", NEXT, "dass du dort gewesen bist."
    )
    assert translate(path, lambda _: "Klar.") == CUE.format("Klar.", NEXT, "…")
    assert len(read(saved(CUE.format("I know", LATER, "that you were."), "srt")).documents[0]) == 2


def test_each_speaker_keeps_a_dash(saved):
    path = saved(CUE.format("<i>- Well-known? - Yes.</i>", NEXT, ">> Good"), "srt")
    assert translate(path, lambda _: "Ja") == CUE.format("<i>- Ja - Ja</i>", NEXT, ">> Ja")


@pytest.mark.parametrize("rest", ["", "\n", "\n\n2\n00:00:30.000 --> 00:00:31.000\n42\n"])
def test_text_after_an_empty_line_in_a_cue_is_translated_or_reported(saved, caplog, rest):
    cue = "1\n00:00:01.000 --> 00:00:02.000\nHello.\n\nStray words." + rest
    assert translate(saved(cue, "srt"), str.upper) == cue.upper()
    read(saved(SAMPLES["vtt"], "vtt"))
    assert not caplog.text
    assert translate(saved(f"WEBVTT\n\n{cue}", "vtt"), str.upper).endswith("HELLO.\n\nStray words." + rest)
    assert "1 line(s) stay untranslated, first on line 7" in caplog.text


def test_captions_without_stops_are_not_one_sentence(saved):
    cues = (f"00:{n:02}.000 --> 00:{n + 1:02}.000\nand so it goes on and on\n" for n in range(50))
    segments = read(saved("\n".join(["WEBVTT\n", *cues]), "vtt")).documents[0]
    assert max(map(len, segments)) < 300 and " ".join(segments).count("goes") == 50


def test_a_sentence_that_cannot_be_written_stays_with_a_warning(saved, caplog):
    text = "First.\n\nIt is > two.\n\nLast."
    model = {"First.": "Eins.", "It is X1 two.": "X1 zwei.", "Last.": " "}
    assert translate(saved(text, "md"), model) == text.replace("First", "Eins")
    assert "line 3: their translations would change" in caplog.text
    assert "line 5: the model wrote nothing" in caplog.text


def test_other_outputs_have_the_sentences_with_their_code(saved):
    path = saved("Run `a<b` **now**. Stop.", "md")
    model = {"Run X1 now.": "Starte X1 jetzt.", "now": "nun", "Stop.": "Halt."}
    assert translate(path, model, "lines") == "Starte a<b jetzt.\nHalt.\n"
    assert json.loads(translate(path, model, "jsonl"))["source"] == ["Run a<b now.", "Stop."]
    assert "X1" not in translate(path, model, "xml")
    assert read(saved("It is 5 ℃ ✅ out.", "md")).documents == [["It is 5 ℃ out."]]
    assert translate(saved("It is 5 ℃ ✅ out.", "md"), str.upper, "lines") == "IT IS 5 ℃ ✅ OUT.\n"


def test_a_page_in_another_encoding_says_that_it_is_now_in_utf8(saved):
    page = '<html><meta http-equiv=content-type content="text/html; charset={}"><p>The café is naïve.'
    assert translate(saved(page.format("windows-1252"), "html", "cp1252"), {}) == page.format("utf-8")
    page = '<?xml version="1.0" encoding="{}"?><html><p>{}'
    path = saved(page.format("ISO-8859-1", "Sweet"), "xhtml")
    assert translate(path, {"Sweet": "Süß"}) == page.format("utf-8", "Süß")


def test_translate_yes_holds_within_translate_no(saved):
    page = "<div translate=no title=A><p>No.<p translate=yes>Yes.</div><svg><text>No.</text></svg>Yes."
    assert translate(saved(page, "html"), str.upper) == page.replace("Yes", "YES")
    text = '<div translate="no">\n\nNot *this*.\n\n</div>\n\nA <var> left open\n\nYes.'
    assert read(saved(text, "md")).documents == [["A", "Yes."]]


@pytest.mark.parametrize(("suffix", "format"), [*zip(SAMPLES, MARKED, strict=True)])
def test_a_format_is_known_without_its_suffix(saved, tmp_path, suffix, format):
    (tmp_path / "packed.gz").write_bytes(gzip.compress(SAMPLES[suffix].encode()))
    assert read(tmp_path / "packed.gz").format == format
    assert read(saved(SAMPLES[suffix], suffix, "utf-16")).format == format
    assert read(saved(SAMPLES[suffix], "csv"), format).format == format
    assert read(saved("Is <b>it</b> *so*?", suffix), "prose").documents == [["Is <b>it</b> *so*?"]]


def test_a_file_of_code_alone_comes_back(saved, caplog):
    assert translate(saved("```\nls\n```\n", "md"), str.upper) == "```\nls\n```\n"
    assert "no text to translate" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("srt", "Just some prose.\n", "doc.srt, line 1, is no part of a cue"),
        ("srt", "\n", "is empty"),
        ("vtt", "00:01.000 --> 00:02.000\nHello\n", "line 1, does not start with WEBVTT"),
        ("vtt", "WEBVTT\n\n00:01,000 --> 00:02,000\nHello\n", "line 3, is no part of a cue"),
        ("srt", CUE.format("Hello", "02 -> 3", "Bye"), "line 5, is no part of a cue"),
    ],
)
def test_broken_subtitles_are_refused(saved, suffix, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(text, suffix))


def test_document_marks_are_refused(saved):
    with pytest.raises(InputError, match="--format lines"):
        read_translation_input(File(saved("# A", "md"), Reading(marks="empty")))


@pytest.mark.parametrize("name", ["scoring.md", "tutorial.md"])
def test_the_manual_keeps_its_structure(name):
    path = Path(__file__).parents[2] / "docs" / name
    text, changed = path.read_text(), translate(path, reversed_words)
    assert structure(changed, "md") == structure(text, "md")
    assert len(re.findall(r"\bTHE\b", changed)) > 10
