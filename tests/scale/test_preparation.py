import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from itertools import accumulate

import pytest

from longloom.data_shards.ustar import pack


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
    assert large_peak < min(1.2 * small_peak, 150)
    assert large_seconds < 20 * small_seconds


@pytest.mark.parametrize("sizes", [[], [0, 1, 511, 512, 513, 70_000], [512] * 9, [512] * 10])
def test_the_fast_tar_writer_gives_the_bytes_of_webdatasets_own(sizes):
    from webdataset import TarWriter

    members = {f"train-{row:06d}": random.Random(row).randbytes(size) for row, size in enumerate(sizes)}
    file = io.BytesIO()
    options = {"user": "", "group": "", "mode": 0o444, "mtime": 0, "format": tarfile.USTAR_FORMAT}
    with TarWriter(file, encoder=False, compress=False, **options) as writer:
        for key, content in members.items():
            writer.write({"__key__": key, "json": content})
    archive, places = pack((f"{key}.json", content) for key, content in members.items())
    assert archive == file.getvalue()
    assert [archive[offset : offset + size] for offset, size in places] == list(members.values())


def test_a_corpus_is_uploaded_and_replaced_by_the_rules_of_a_folder(s3, cli, tmp_path, monkeypatch):
    command = ["prepare", "parallel", tmp_path / "a.tsv", "--json", "--out"]
    (tmp_path / "a.tsv").write_text("".join(f"One {n}.\tEins {n}.\n" for n in range(20)))
    first = cli(*command, s3, "--shard-size", 9).json
    assert cli("inspect", s3, "--json").json["fingerprint"] == first["fingerprint"]
    (s3 / "cache/teacher/old").touch()
    assert "holds another corpus" in cli(*command, s3).err
    assert "is not a corpus" in cli(*command, s3 / "cache", "--overwrite").err

    upload = type(s3).upload

    def refuse(path, source):
        if path.name.startswith("val"):
            raise OSError(0, "The store is full")
        upload(path, source)

    with monkeypatch.context() as patch:
        patch.setattr(type(s3), "upload", refuse)
        assert cli(*command, s3, "--overwrite").code == 1
    assert cli("inspect", s3).code == 2
    assert cli(*command, s3).json == cli(*command, tmp_path / "local").json
    local = {path.name: path.read_bytes() for path in (tmp_path / "local").iterdir()}
    assert {path.name: path.read_bytes() for path in s3.iterdir()} == local
