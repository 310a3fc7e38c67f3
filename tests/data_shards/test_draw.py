import hashlib

import pytest

from longloom.data_shards.prepare.stories import prepare_stories
from longloom.errors import InputError


def write(path, numbers):
    path.write_text("".join(f"Boat {number} left. It sank.\n" for number in numbers))
    return path


def drawn(corpus):
    return {split: {int(r["prompt"].split()[1]) for r in corpus.records(split)} for split in corpus.splits}


def in_seeded_order(numbers, seed):
    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    return sorted(numbers, key=lambda number: digest(f"{seed} {digest(f'boat{number}left.itsank.')}"))


@pytest.mark.parametrize(("seed", "train"), [(0, 20), (7, 20), (7, 3), (7, 41)])
def test_stories_are_dealt_by_a_hash_of_the_seed_and_their_text(tmp_path, seed, train):
    file = write(tmp_path / "all.txt", [*range(50), 3, 4])
    corpus = prepare_stories([file], tmp_path / "out", draw=f"{train}/4/5", seed=seed)
    order = in_seeded_order(range(50), seed)
    assert drawn(corpus) == {"test": {*order[:5]}, "val": {*order[5:9]}, "train": {*order[9 : 9 + train]}}
    assert (corpus.dropped["duplicates"], corpus.dropped.get("not_drawn", 0)) == (2, 41 - train)


def test_the_command_draws_alike_from_any_order_of_the_files(cli, tmp_path):
    files = [write(tmp_path / "a.txt", range(20)), write(tmp_path / "b.txt", range(20, 50))]
    first, second, other = (
        cli("prepare", "stories", *given, "--draw=9/2/3", "--seed", seed, "--out", out, "--json").json
        for given, seed, out in zip(
            (files, files[::-1], files), (1, 1, 2), (tmp_path / name for name in "xyz"), strict=True
        )
    )
    assert first["splits"] == {"train": 9, "val": 2, "test": 3} and first["dropped"]["not_drawn"] == 36
    assert first["fingerprint"] == second["fingerprint"] != other["fingerprint"]


def test_a_given_split_stays_whole_and_out_of_the_draw(tmp_path):
    files, test = [write(tmp_path / "all.txt", range(30))], [write(tmp_path / "held.txt", range(10))]
    corpus = prepare_stories(files, tmp_path / "out", test=test, draw="15/5/2000")
    order = in_seeded_order(range(10, 30), 0)
    assert drawn(corpus) == {"test": {*range(10)}, "val": {*order[:5]}, "train": {*order[5:]}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draw": "9/1/1"}, "asks for 11 stories, and the files hold 10"),
        *(({"draw": text}, "like 26758/2000/2000") for text in ("", "5/1", "0/0/0", "5/-1/1", "1.5/1/1")),
        ({"draw": "5/1/1", "split": "80/10/10"}, "only one of them"),
    ],
)
def test_an_impossible_draw_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        prepare_stories([write(tmp_path / "all.txt", [*range(10), 0])], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
