import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.prepare.style import read_names
from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError

PAPER = Conventions(lower_case=True, placeholders=True, spaced_punctuation=True)
LISTED = Conventions(
    placeholders=True,
    male_names=("Don", "Kim", "Will", "York", "Zed"),
    female_names=("Hope", "Kim", "May", "Tuesday", "Zoë"),
)


@pytest.mark.parametrize(
    ("prose", "styled", "names"),
    [
        ("Tom didn't go.", "[MALE] did n't go .", {"[MALE]": "Tom"}),
        (
            "Anna's cat, I think, cost $4.50!",
            "[FEMALE] 's cat , i think , cost $ 4.50 !",
            {"[FEMALE]": "Anna"},
        ),
        ('Sam said, "We cannot."', "[NEUTRAL] said , `` we can not . ''", {"[NEUTRAL]": "Sam"}),
        ("It rained. I'm wet (again).", "it rained . i 'm wet ( again ) .", {}),
        ("The boys' kite won't fly on Monday.", "the boys ' kite wo n't fly on monday .", {}),
    ],
)
def test_prose_goes_to_the_style_and_back(prose, styled, names):
    assert PAPER.apply(prose) == (styled, names)
    assert PAPER.apply(styled) == (styled, {})
    assert PAPER.undo(styled, names) == prose


def test_typographic_quotes_are_straightened():
    assert PAPER.apply("“I didn’t.”")[0] == "`` i did n't . ''"


def test_a_placeholder_stands_for_the_first_name_it_replaced():
    assert PAPER.apply("Tom met Jack.") == ("[MALE] met [MALE] .", {"[MALE]": "Tom"})


def test_unknown_placeholders_get_default_names():
    assert PAPER.undo("[FEMALE] saw `` it `` with [MALE] .", {"[MALE]": "Tom"}) == 'Mary saw "it" with Tom.'


@given(st.text())
def test_ordinary_prose_is_left_alone(text):
    assert Conventions().apply(text) == (text, {})
    assert Conventions().undo(text, {}) == text


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("Zed met Zoë and Kim, not Tom.", "[MALE] met [FEMALE] and [NEUTRAL], not Tom."),
        ("Will you come? May I? Hope springs up.", None),
        ("Will went home. Hope's dog barked.", "[MALE] went home. [FEMALE]'s dog barked."),
        ("Will slept. We woke Will. Will he mind?", "[MALE] slept. We woke [MALE]. Will he mind?"),
        ("We left in May, on Tuesday, for New York.", None),
        ("Don't tell Mr. Kim, we hope.", None),
    ],
)
def test_only_names_of_people_are_replaced(story, expected):
    assert LISTED.apply(story)[0] == (expected or story)


def test_json_carries_the_name_lists():
    assert Conventions.from_json(json.loads(json.dumps(LISTED.to_json()))) == LISTED


def test_detection_goes_by_the_bulk_of_the_text():
    prose, styled = ["Tom fell.", "It hurt."], ["[MALE] fell .", "it hurt ."]
    assert Conventions.detect([styled] * 30) == PAPER
    assert Conventions.detect([prose] * 30 + [styled]) == Conventions()
    assert Conventions.detect([["He fell .", "It hurt ."]]) == Conventions(spaced_punctuation=True)
    assert Conventions.detect([["猫が寝た。"]]) == Conventions()


def test_name_lists(tmp_path):
    path = tmp_path / "names.txt"
    path.write_text("# boys\nzed \n\nMcKay\nTOM\n")
    assert read_names(path) == ("McKay", "Tom", "Zed")
    path.write_text("Tom\nZed,M,1204\n")
    with pytest.raises(InputError, match="line 2"):
        read_names(path)
