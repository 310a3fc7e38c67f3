"""Where a file only resembles another kind, the reader neither guesses wrongly nor raises a false alarm."""

import json

import pytest

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.system_outputs.stories import read_entries, read_prompts
from longloom.data_shards.translation_io.input import read_translation_input
from tests.data_shards.test_formats import PAIRS, PROMPTS, TEXTS, save, write
from tests.data_shards.test_inputs import ENGLISH, GERMAN, TALES, pairs, stories
from tests.data_shards.test_plausibility import translated

LINES = [f"Bell {number} rang. Nobody came." for number in range(60)]


@pytest.mark.parametrize("stray", ["<deleted>", "[END]", "</s>", "* * *"])
def test_one_stray_line_parts_no_stories(prepared, tmp_path, stray):
    file = write(tmp_path / "a.txt", *LINES[:30], stray, *LINES[30:])
    assert set(LINES) <= {" ".join(story) for story in stories(prepared("stories", file))}
    assert len(read_entries(File(file))) == 61


@pytest.mark.parametrize("marks", [["* * *"] * 2, ["* * *", "-----"] * 6])
def test_rare_or_rival_ornaments_are_ambiguous(refused, tmp_path, marks):
    lines = [*LINES]
    for index, mark in enumerate(marks, 1):
        lines.insert(5 * index, mark)
    assert "--separator" in refused("stories", write(tmp_path / "a.txt", *lines))


@pytest.mark.parametrize(
    "layout", ["=== Story {n} ===\n{text}", '<story id="{n}">\n{text}\n</story>', "{text}\nTHE END"]
)
def test_markers_may_be_numbered_or_be_words(prepared, tmp_path, layout):
    texts = (layout.format(n=9 + number, text="\n".join(tale)) for number, tale in enumerate(TALES))
    assert stories(prepared("stories", write(tmp_path / "a.txt", *texts))) == sorted(TALES)


def test_generations_that_ended_by_themselves_are_not_joined_to_those_that_were_cut_off(cli, tmp_path):
    ended = write(tmp_path / "a.txt", *(line + "<|endoftext|>" * (n % 3) for n, line in enumerate(LINES)))
    assert "--undo" in cli("score", ended).err
    assert (
        cli("score", ended, "--undo", "--json").json
        == cli("score", write(tmp_path / "b.txt", *LINES), "--json").json
    )


def test_an_indent_inside_a_quoted_cell_is_no_row(prepared, tmp_path):
    file = save(
        tmp_path / "a.tsv", {"prompt": PROMPTS, "story": [text.replace(". ", ".\n\t", 1) for text in TEXTS]}
    )
    assert stories(prepared("stories", file)) == sorted(TALES)


def test_a_delimiter_after_the_first_row_changes_nothing(prepared, tmp_path):
    file = write(tmp_path / "a.csv", "prompt,story", "Go.,We went.,", "Sit.,We sat.")
    assert stories(prepared("stories", file)) == [["Go.", "We went."], ["Sit.", "We sat."]]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl"])
def test_an_empty_cell_beside_a_filled_one_is_a_segment(cli, tmp_path, suffix):
    gap = [ENGLISH[0], "", *ENGLISH[2:]]
    file = save(
        tmp_path / f"a.{suffix}",
        {"source": gap, "target": GERMAN, "translation": [*GERMAN[:5], "", *GERMAN[6:]]},
    )
    assert read_translation_input(File(file)).documents == [gap]
    counts = cli("score", file, "--json").json["counts"]
    assert (counts["segments"], counts["empty"], counts["documents"]) == (12, 1, 0)


def test_keywords_are_prompts_and_a_table_of_sentences_gives_its_first(tmp_path):
    keywords = ["dog, park, ball", "teacher, question, exam", "rain, bus, coat"]
    assert read_prompts(File(write(tmp_path / "a.txt", *keywords))) == keywords
    cells = {f"sentence{n + 1}": [tale[n] for tale in TALES] for n in range(5)}
    assert read_prompts(File(save(tmp_path / "a.csv", cells))) == PROMPTS


def test_the_prediction_is_scored_or_the_choice_is_the_users(cli, tmp_path):
    file = save(tmp_path / "a.jsonl", {"text": ENGLISH, "prediction": GERMAN, "reference": GERMAN})
    assert cli("score", file, "--metrics=bleu", "--json").json["metrics"]["bleu"] == pytest.approx(100)
    file = save(tmp_path / "a.csv", {"source": ENGLISH, "target": GERMAN, "mine": GERMAN[::-1]})
    assert "--columns" in cli("score", file, "--ref", write(tmp_path / "a.de", *GERMAN)).err
    assert "--columns" in cli("score", save(tmp_path / "b.jsonl", {"text": TEXTS, "generation": TEXTS})).err


@pytest.mark.parametrize("first", ["<empty>", "<h1>Welcome</h1>"])
def test_a_first_line_in_angle_brackets_makes_no_document(prepared, tmp_path, first):
    corpus = prepared(
        "parallel", write(tmp_path / "a.en", first, *ENGLISH), write(tmp_path / "a.de", first, *GERMAN)
    )
    assert corpus.parts("train") == {"sentences": 13}


@pytest.mark.parametrize("before", ["news", "eng\tdeu", "https://example.org/a\t0.93"])
def test_columns_of_labels_are_no_side(prepared, tmp_path, before):
    rows = [("Hi", "Hallo"), *PAIRS]
    file = write(tmp_path / "a.tsv", *("\t".join([before, *row]) for row in rows))
    assert pairs(prepared("parallel", file)) == sorted(rows)


def test_columns_by_number_turn_a_table_round_whatever_its_name(prepared, tmp_path):
    file = write(tmp_path / "a.de-en.tsv", *(f"0.9\t{german}\t{english}" for english, german in PAIRS))
    corpus = prepared("parallel", file, "--columns=3,2")
    assert (pairs(corpus), corpus.languages) == (PAIRS, ["en", "de"])


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_each_language_may_have_a_table_of_its_own(prepared, refused, tmp_path, suffix):
    files = [
        save(tmp_path / f"{n}.{suffix}", {"id": range(12), "text": side})
        for n, side in enumerate((ENGLISH, GERMAN))
    ]
    corpus = prepared("parallel", *files, "--columns=text")
    assert (pairs(corpus), corpus.parts("train")) == (PAIRS, {"sentences": 12})
    assert "no partner" in refused("parallel", files[0], "--columns=source=text,target=text")


def test_half_a_file_that_is_far_out_of_step_is_refused(refused, tmp_path):
    source, target = translated(1000)
    files = (
        write(tmp_path / "a.src", *source),
        write(tmp_path / "a.tgt", *target[:500], *target[510:], *target[:10]),
    )
    assert "first from line 501" in refused("parallel", *files)


def test_what_pandas_makes_of_lists_and_columns_is_refused(refused, tmp_path):
    assert "lists that were written out" in refused("stories", save(tmp_path / "a.csv", {"sentences": TALES}))
    file = write(tmp_path / "a.json", json.dumps({"prompt": PROMPTS, "story": TEXTS}))
    assert "an object for each story" in refused("stories", file)


def test_keys_that_differ_only_in_punctuation_are_two(prepared, tmp_path):
    file = save(
        tmp_path / "a.jsonl", {"_id": range(12), "id": range(12), "source": ENGLISH, "target": GERMAN}
    )
    assert pairs(prepared("parallel", file)) == PAIRS


def test_a_memory_may_mix_codes_and_start_with_another_language(prepared, tmp_path):
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="{}"><seg>{}</seg></tuv></tu>'.format
    units = [
        unit(en.replace(" ", "<ph/>", 1), ("de", "de-DE")[n % 2], de) for n, (en, de) in enumerate(PAIRS)
    ]
    file = write(tmp_path / "a.tmx", "<tmx><body>", unit("Yes.", "fr", "Oui."), *units, "</body></tmx>")
    assert pairs(prepared("parallel", file, "--languages=en-de")) == PAIRS


def test_a_fraction_in_windows_1252_stays_one(prepared, tmp_path):
    (file := tmp_path / "a.txt").write_bytes(
        "\n".join([*TEXTS, "She ate ½ a pie. We left."]).encode("cp1252")
    )
    assert ["She ate ½ a pie.", "We left."] in stories(prepared("stories", file))
