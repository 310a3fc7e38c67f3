import json
import os
import random
import shutil
import subprocess
import sys
from itertools import accumulate

import pytest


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
    """A command's result, CPU seconds and peak memory in MB."""
    # The peak that wait4 gives starts at the parent's size, so a small process stands in between.
    script = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))"""
    command = [sys.executable, "-c", script, sys.executable, "-m", "longloom", *map(os.fspath, arguments)]
    result, used = subprocess.check_output([*command, "--json"], text=True).splitlines()
    return json.loads(result), *map(float, used.split())


@pytest.mark.slow
def test_ten_times_the_pairs_take_the_same_memory_and_about_ten_times_the_work(tmp_path, capsys):
    figures = []
    for pairs in (100_000, 1_000_000):
        folder = tmp_path / str(pairs)
        folder.mkdir()
        result, seconds, peak = measure(
            "prepare", "parallel", *write_aligned(folder, pairs), "--out", folder / "c"
        )
        shutil.rmtree(folder)
        assert result["dropped"]["duplicates"] == pairs // 100
        assert sum(result["splits"].values()) == pairs - pairs // 100
        figures.append((seconds, peak))
        with capsys.disabled():
            print(f"\n{pairs:>9,} pairs: {seconds:.1f} CPU seconds, {peak:.0f} MB at the peak")
    (small_seconds, small_peak), (large_seconds, large_peak) = figures
    assert large_peak < 1.2 * small_peak
    assert large_seconds < 14 * small_seconds
