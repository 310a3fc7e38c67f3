"""`prepare` accounts for its text, shows what it read, and stops at a result that cannot be meant."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longloom.data_shards.prepare.stories import prepare_stories
from longloom.data_shards.sources.reading import CHECKS, Reading
from tests.data_shards.test_formats import STORY_COLUMNS, TEXTS, save, write
from tests.data_shards.test_inputs import TALES, pairs, stories


def size(*texts):
    return sum(not character.isspace() for text in texts for character in text)


def translated(count, seed=0):
    """Pairs whose lengths go together, as translations' do."""
    chance = random.Random(seed)
    lengths = [chance.randint(2, 30) for _ in range(count)]
    source = [" ".join(f"s{chance.randrange(9999)}" for _ in range(n)) for n in lengths]
    return source, [
        " ".join(f"t{chance.randrange(9999)}" for _ in range(n + chance.randint(0, 3))) for n in lengths
    ]


def test_the_account_of_a_table(prepared, tmp_path):
    rows = [
        "My tales",
        "n,prompt,story",
        "17,Go on.,We went. We came back.",
        "2,Go on.,We went. We came back.",
        "3,Well?,",
    ]
    corpus = prepared("stories", write(tmp_path / "a.csv", *rows), "--max-sentences=1")
    assert corpus.text == {
        "read": size("My tales", "17", "2", "3", "Well?", "Go on. We went. We came back." * 2),
        "in_records": size("Go on. We went."),
        "left_out": {
            "title_lines": size("My tales"),
            "other_columns": 4,
            "empty": size("Well?"),
            "sentences_cut": 2 * size("We came back."),
            "duplicates": size("Go on. We went."),
        },
    }


PIECES = [
    "It fell.",
    "Zoe\u0308 ran",
    " ",
    "\n",
    "\n\n",
    "<newline>",
    "<|endoftext|>",
    "“No!”",
    "***",
    "\xa0",
    "mi@@ t",
]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(PIECES), max_size=20),
    st.sampled_from([None, "lines", "paragraphs"]),
    st.booleans(),
)
def test_every_character_is_accounted_for(tmp_path_factory, pieces, format, undo):
    from longloom.errors import InputError

    folder, text = tmp_path_factory.mktemp("account"), "We sat. We ate.\n" + "".join(pieces)
    try:
        reading = Reading(format, undo=undo, allow=CHECKS)
        corpus = prepare_stories(
            [write(folder / "a.txt", text)], folder / "c", split="1/0/0", reading=reading
        )
    except InputError as error:
        assert "stories of several lines" in str(error)
    else:
        assert (corpus.text["read"], corpus.text["in_records"]) == (
            size(text),
            size(*map("".join, stories(corpus))),
        )
        assert "unexplained" not in corpus.text["left_out"]


def test_a_dry_run_shows_the_counts_and_a_record_and_writes_nothing(cli, tmp_path):
    file = save(tmp_path / "a.csv", STORY_COLUMNS)
    dry = cli("prepare", "stories", file, "--dry-run", "--out", tmp_path / "c", "--json").json
    assert list(tmp_path.iterdir()) == [file]
    assert dry == cli("prepare", "stories", file, "--out", tmp_path / "c", "--json").json
    assert [dry["example"]["prompt"], *dry["example"]["sentences"]] in TALES
    shown = cli("prepare", "stories", file, "--dry-run").out
    assert shown.rstrip().endswith(repr(dry["example"]["sentences"][-1]))
    assert "--out" in cli("prepare", "stories", file).err


def test_text_outside_segments_does_not_vanish(refused, tmp_path):
    text = '<doc docid="a"><title>Tales</title>\n<seg>One.</seg>\nA line that lost its tags.\n</doc>'
    assert f"{size('A line that lost its tags.')} are in no record" in refused(
        "parallel", write(tmp_path / "a.sgm", text), write(tmp_path / "b.txt", "Eins.")
    )


def test_segment_ids_must_match(refused, tmp_path):
    files = [
        write(
            tmp_path / f"{first}.sgm",
            f'<doc docid="a"><seg id="{first}">A.</seg><seg id="{first + 1}">B.</seg></doc>',
        )
        for first in (1, 2)
    ]
    assert "has segment '2' where" in refused("parallel", *files)


def test_most_records_are_not_dropped_unasked(prepared, refused, tmp_path):
    file = save(tmp_path / "a.csv", {"prompt": ["Go."] + [""] * 11, "story": TEXTS * 3})
    assert "chiefly as empty (11)" in refused("stories", file)
    assert prepared("stories", file, "--allow=losses").dropped["empty"] == 11


def test_stray_empty_lines_make_no_documents(prepared, refused, tmp_path):
    lines = ["\t".join(pair) for pair in zip(*translated(1500), strict=True)]
    file = write(tmp_path / "a.tsv", *lines[:20], "", *lines[20:700], "", *lines[700:])
    assert "--marks none" in refused("parallel", file)
    assert prepared("parallel", file, "--marks=none", split=None).splits == {
        "train": 1350,
        "val": 75,
        "test": 75,
    }


def test_train_is_not_the_smallest_split_by_accident(prepared, refused, tmp_path):
    lines = ["\t".join(pair) for pair in zip(*translated(300), strict=True)]
    file = write(tmp_path / "a.tsv", *lines[:10], "", *lines[10:150], "", *lines[150:])
    assert "--allow small-train" in refused("parallel", file)
    assert prepared("parallel", file, "--split=1/5/5", split=None).splits["train"] == 1


@pytest.mark.parametrize(("start", "shift"), [(10, 1), (700, 1), (0, 3)])
def test_pairs_that_slip_are_refused(refused, cli, tmp_path, start, shift):
    source, target = translated(1500)
    slipped = write(tmp_path / "a.tgt", *target[:start], *target[start + shift :], *target[:shift])
    message = refused("parallel", write(tmp_path / "a.src", *source), slipped)
    assert f"out of step by {shift} line(s)" in message and f"and {start // 100 * 100 + 101}" in message
    scored = cli("score", slipped, "--ref", write(tmp_path / "ref", *target), "--metrics=bleu")
    assert scored.code == 2 and "out of step" in scored.err


def test_a_short_slip_does_not_hide_unrelated_pairs(refused, tmp_path):
    (source, target), other = translated(2000), translated(1000, 1)[1]
    target = [*target[1:100], target[0], *target[100:1000], *other]
    files = write(tmp_path / "a.src", *source), write(tmp_path / "a.tgt", *target)
    assert "do not look like translations" in refused("parallel", *files)


def test_unrelated_files_are_refused_unless_allowed(prepared, refused, tmp_path):
    files = write(tmp_path / "a.src", *translated(200)[0]), write(tmp_path / "a.tgt", *translated(200, 1)[1])
    assert "do not look like translations" in refused("parallel", *files)
    assert len(pairs(prepared("parallel", *files, "--allow=misalignment"))) == 200


@pytest.mark.parametrize(
    ("saved", "check"),
    [
        ("Zo ##e's well-known cat ran.\nIt slept.", "pieces"),
        ("Zo e's Ġwell- known Ġcat Ġran. ĠIt Ġslept.", "pieces"),
        ("Zoe's well-known cat ran. It slept.<|im_end|>", "pieces"),
        ("Zoe&apos;s well @-@ known cat ran. It slept.", "escapes"),
        ("Zoe&#39;s well-known cat ran. It slept.", "escapes"),
        ("Zoe\\u0027s well-known cat ran.\\n\\nIt slept.", "escapes"),
    ],
)
def test_pieces_and_escapes_are_refused_undone_or_kept(prepared, refused, tmp_path, saved, check):
    file = write(tmp_path / "a.jsonl", json.dumps({"text": saved}))
    assert f"--allow {check}" in refused("stories", file)
    assert stories(prepared("stories", file, "--undo")) == [["Zoe's well-known cat ran.", "It slept."]]
    assert " ".join(stories(prepared("stories", file, "--allow", check))[0]).split() == saved.split()


def test_a_rare_escape_is_text(prepared, tmp_path):
    file = write(tmp_path / "a.txt", *TEXTS, "She typed &amp; and mi@@ tten. It stayed.")
    assert ["She typed &amp; and mi@@ tten.", "It stayed."] in stories(prepared("stories", file))


def test_text_that_was_decoded_wrongly_is_refused(refused, tmp_path):
    garbled = "Die Fähre legt ab. Es ist früh.".encode().decode("cp1252")
    assert "once read as another encoding" in refused("stories", write(tmp_path / "a.txt", garbled))


@pytest.mark.parametrize("command", [["stories", "--language=jp"], ["parallel", "--languages=en-jp"]])
def test_an_unknown_language_is_refused(refused, tmp_path, command):
    assert "'jp' is not a language" in refused(*command, save(tmp_path / "a.csv", STORY_COLUMNS))


def test_a_corpus_has_one_language(prepared, refused, tmp_path):
    files = (
        write(tmp_path / "a.de.txt", "Es war spät. Wir gingen."),
        write(tmp_path / "a.fr.txt", "Il pleut. Je pars."),
    )
    assert "--language" in refused("stories", *files)
    assert prepared("stories", *files, "--language=German").conventions.language == "de"
    assert prepared("stories", write(tmp_path / "story.my.txt", *TEXTS)).conventions.language == "en"
