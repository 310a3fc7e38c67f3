import json
import os
import random
import shutil
import subprocess
from itertools import accumulate

import pytest

from tests.processes import ROOT
from tests.scale.counted import COUNTED


def write_aligned(folder, pairs, seed=0):
    """Sentence pairs of WMT's mean length, 24 words a side, with some accents and a copy in every hundred."""
    rng = random.Random(seed)
    weights = list(accumulate(1 / rank for rank in range(1, 20_001)))
    sides = []
    for letters in ("etaoinshrdlucmfwyp", "enisratdhulcgmobwfkzüä"):
        words = ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in weights]
        sides.append([" ".join(rng.choices(words, cum_weights=weights, k=rng.randint(2, 14))) for _ in words])
    paths = folder / f"{pairs}.en", folder / f"{pairs}.de"
    for path, phrases in zip(paths, sides, strict=True):
        with path.open("w", encoding="utf-8") as file:
            for number in range(pairs):
                if number % 100 != 99:
                    line = ", ".join(rng.choices(phrases, k=3)).capitalize() + ".\n"
                file.write(line)
    return paths


def measure(*arguments):
    """A command's result, the functions that it called, and its peak memory in MB."""
    printed = subprocess.check_output([*COUNTED, *map(os.fspath, arguments), "--json"], text=True, cwd=ROOT)
    result, used = map(json.loads, printed.splitlines())
    return result, used["calls"], used["peak_mb"]


@pytest.mark.slow
def test_ten_times_the_pairs_take_the_same_memory_and_about_ten_times_the_work(tmp_path, capsys):
    figures = []
    for pairs in (100_000, 1_000_000):
        folder = tmp_path / str(pairs)
        folder.mkdir()
        result, calls, peak = measure(
            "prepare", "parallel", *write_aligned(folder, pairs), "--out", folder / "c"
        )
        shutil.rmtree(folder)
        assert result["dropped"]["duplicates"] == pairs // 100
        # Now and then two random pairs share a long phrase, and one is dropped as a near-copy.
        assert sum(result["splits"].values()) + sum(result["dropped"].values()) == pairs
        assert sum(result["splits"].values()) > 0.98 * pairs
        figures.append((calls, peak))
        with capsys.disabled():
            print(f"\n{pairs:>9,} pairs: {calls:,} calls, {peak:.0f} MB at the peak")
    (small_calls, small_peak), (large_calls, large_peak) = figures
    assert large_peak < 1.2 * small_peak
    assert large_calls < 12 * small_calls
