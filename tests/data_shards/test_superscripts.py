"""Superscripts and subscripts stay with what they are written on."""

import pytest

from tests.marked import read, translate


@pytest.fixture(params=["html", "md"])
def saved(request, tmp_path):
    def save(text):
        path = tmp_path / f"doc.{request.param}"
        path.write_text(text)
        return path

    return save


@pytest.mark.parametrize(
    "formula",
    [
        "CO<sub>2</sub>",
        "H<sub>2</sub>SO<sub>4</sub>",
        "Ca(OH)<sub>2</sub>",
        "Fe<sup>3+</sup>",
        "V<sub>max</sub>",
        "km<sup>2</sup>",
        "mol<sup>-1</sup>",
        "1.5<sup>6</sup>",
        "$19<sup>99</sup>",
        "(a+b)<sup>n</sup>",
        "<i>x</i><sub><i>i</i></sub><sup>2</sup>",
        "<var>abc</var><sub>1</sub>",
        "<sup>14</sup>C",
        "<sup>1</sup>/<sub>2</sub>",
        "<b>H<sub>2</sub>O</b>",
    ],
)
def test_a_formula_is_one_word(saved, formula):
    model = {"We need X1 today.": "Heute wird viel X1 gebraucht."}
    assert translate(saved(f"We need {formula} today."), model) == f"Heute wird viel {formula} gebraucht."


@pytest.mark.parametrize(
    "note",
    [
        "<sup>1</sup>",
        "<sup>a</sup>",
        "<sup>1, 3-5</sup>",
        "<sup>*</sup>",
        '<a href="#f"><sup>1</sup></a>',
        '<sup><a href="#f">1</a></sup><sup><a href="#g">2</a></sup>',
    ],
)
@pytest.mark.parametrize(
    ("word", "wort"), [("cats", "Katzen"), ("us", "uns"), ("<b>cats</b>", "<b>Katzen</b>")]
)
def test_a_footnote_follows_its_translated_word(saved, note, word, wort):
    bare = word.removeprefix("<b>").removesuffix("</b>")
    model = {"cats": "Katzen", "us": "uns"}
    model[f"For {bare} it is good."] = f"Es ist gut für {model[bare]} hier."
    assert translate(saved(f"For {word}{note} it is good."), model) == f"Es ist gut für {wort}{note} hier."


@pytest.mark.parametrize(
    ("text", "model", "expected"),
    [
        ("Come on the 4<sup>th</sup>.", {"Come on the 4th.": "Komm am 4. her."}, "Komm am 4. her."),
        ("1<sup>st</sup> prize", {"1st prize": "Erster Preis"}, "Erster Preis"),
        ("Au XX<sup>e</sup> siècle.", {"Au XXe siècle.": "Im 20. Jahrhundert."}, "Im 20. Jahrhundert."),
        (
            "In 1990<sup>[1]</sup> it fell.",
            {"In 1990 it fell.": "Es fiel 1990."},
            "Es fiel 1990<sup>[1]</sup>.",
        ),
        ("Go.<sup>1</sup> Stop.", {"Go.": "Geh.", "Stop.": "Halt."}, "Geh.<sup>1</sup> Halt."),
        ("<sup>1</sup>In time.", {"In time.": "Beizeiten."}, "<sup>1</sup>Beizeiten."),
        ("<sub>Small print</sub>", {"Small print": "Kleingedrucktes"}, "<sub>Kleingedrucktes</sub>"),
        ("<sub>Help</sub>", {"Help": "Hilfe"}, "<sub>Hilfe</sub>"),
    ],
)
def test_other_raised_text_is_read_as_a_reader_would(saved, text, model, expected):
    assert translate(saved(text), model) == expected


def test_plain_output_keeps_a_power_and_a_footnote_raised(saved):
    path = saved("Take 10<sup>6</sup> cells<sup>2</sup>.")
    assert read(path).documents == [["Take X1 cells."]]
    assert translate(path, lambda _: "Nimm X1 Zellen.", "lines") == "Nimm 10⁶ Zellen².\n"
