import pytest

from longloom.data_shards.text.keywords import keywords


def test_scores_are_degree_over_frequency_in_the_whole_story():
    # old 3/1, red (3 + 2)/2, barn (3 + 1)/2, fox 2/1, hay 1/1.
    story = ["It was an Old red barn.", "A red fox was there.", "The barn had hay."]
    assert keywords(story) == ["old", "red", "barn"]
    assert keywords(story[2:]) == ["hay"]  # Alone, both score 1, and the last wins.


@pytest.mark.parametrize(
    ("sentence", "keyword"),
    [
        ("rain hit , then [MALE] [FEMALE] [NEUTRAL] did .", "hit"),
        ("the cake , [MALE] ca n't have , and she did n't .", "cake"),
        ("He won, but she won’t and couldn't.", "won"),
        ("It was the cat's, and it'll be 42.", "cat"),
        ("It was a well-known café, as is tea.", "café"),
        ("It was O'Brien.", "o'brien"),
        ("so did [FEMALE] .", "[FEMALE]"),
        ("Why Not?", "not"),
        ("... |", "-"),
    ],
)
def test_every_sentence_has_one_keyword(sentence, keyword):
    assert keywords([sentence]) == [keyword]
