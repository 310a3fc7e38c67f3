import csv
import json
import os
import random
import shutil
import subprocess
from itertools import accumulate

import pytest

from tests.processes import ROOT
from tests.scale.counted import COUNTED

ENGLISH_LETTERS = "etaoinshrdlucmfwyp"


def make_phrases(rng, letters, lengths):
    """Of so many words each, which are as unevenly frequent as real ones."""
    weights = list(accumulate(1 / rank for rank in range(1, 20_001)))
    words = ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in weights]
    return [" ".join(rng.choices(words, cum_weights=weights, k=length)) for length in lengths]


def write_aligned(folder, pairs):
    """Sentence pairs of WMT's mean length, 24 words a side, with some accents and a copy in every hundred."""
    rng = random.Random(0)
    paths = folder / f"{pairs}.en", folder / f"{pairs}.de"
    for path, letters in zip(paths, (ENGLISH_LETTERS, "enisratdhulcgmobwfkzüä"), strict=True):
        phrases = make_phrases(rng, letters, [2 + index % 13 for index in range(20_000)])
        by_length = [phrases[start::13] for start in range(13)]
        lengths = random.Random(1)  # The same on both sides, or they would not pass for translations.
        with path.open("w", encoding="utf-8") as file:
            for number in range(pairs):
                if number % 100 != 99:
                    line = ", ".join(map(rng.choice, lengths.choices(by_length, k=3))).capitalize() + ".\n"
                file.write(line)
    return ["parallel", *paths]


def write_stories(folder, stories):
    """Hard on the search for near-copies: one sentence is in all stories, and every other in about 30.

    Of every hundred stories, one is a copy and one is a near-copy.
    """
    rng = random.Random(0)
    stock, *sentences = (
        f"{phrase.capitalize()}." for phrase in make_phrases(rng, ENGLISH_LETTERS, [9] * (stories // 6))
    )
    with (folder / "stories.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([f"sentence{number}" for number in range(1, 7)])
        story = []
        for number in range(stories):
            if number % 100 == 49:
                story = [*story[:-1], "So it ended."]
            elif number % 100 != 99:
                story = [*rng.choices(sentences, k=5), stock]
            writer.writerow(story)
    return ["stories", folder / "stories.csv", "--language", "en"]


def measure(*arguments):
    """A command's result, the functions that it called, and its peak memory in MB."""
    printed = subprocess.check_output([*COUNTED, *map(os.fspath, arguments), "--json"], text=True, cwd=ROOT)
    result, used = map(json.loads, printed.splitlines())
    return result, used["calls"], used["peak_mb"]


@pytest.mark.slow
@pytest.mark.parametrize("write", [write_aligned, write_stories])
def test_ten_times_the_records_take_the_same_memory_and_about_ten_times_the_work(write, tmp_path, capsys):
    figures = []
    for records in (100_000, 1_000_000):
        folder = tmp_path / str(records)
        folder.mkdir()
        result, calls, peak = measure("prepare", *write(folder, records), "--out", folder / "c")
        shutil.rmtree(folder)
        assert result["dropped"]["duplicates"] == records // 100
        assert write is write_aligned or result["dropped"]["near_copies"] > records / 1000
        # Now and then two random pairs share a long phrase, and one is dropped as a near-copy.
        assert sum(result["splits"].values()) + sum(result["dropped"].values()) == records
        assert sum(result["splits"].values()) > 0.98 * records
        figures.append((calls, peak))
        with capsys.disabled():
            print(f"\n{records:>9,} records: {calls:,} calls, {peak:.0f} MB at the peak")
    (small_calls, small_peak), (large_calls, large_peak) = figures
    assert large_peak < 1.2 * small_peak
    assert large_calls < 12 * small_calls
