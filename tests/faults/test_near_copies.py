"""`prepare` takes near-copies of held-out texts out of training, and leaves val and test whole."""

import json
import random
from collections import Counter
from contextlib import closing

import pytest

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.leaks import disk_sort, near_copies
from longloom.data_shards.leaks.gram_arrays import quick_digests
from longloom.data_shards.leaks.grams import Text, gram_digests, words
from longloom.data_shards.leaks.near_copies import NearCopySearch

WORDS = [a + b + c for a in "bdfgklmnprt" for b in ("a", "e", "o", "u") for c in ("ble", "rk", "mp", "sh")]


def sentences(chance, count, words=9):
    return [" ".join(chance.choices(WORDS, k=words)).capitalize() + "." for _ in range(count)]


def edited(chance, story, changes):
    """With so many of its words replaced."""
    rows = [sentence.rstrip(".").split() for sentence in story]
    for _ in range(changes):
        row = chance.choice(rows)
        row[chance.randrange(1, len(row))] = chance.choice(WORDS)
    return [" ".join(row) + "." for row in rows]


def save(path, stories):
    lines = [json.dumps({"prompt": story[0], "sentences": story[1:]}) for story in stories]
    path.write_text("\n".join(lines) + "\n")
    return path


def stored(corpus, split):
    return [[record["prompt"], *record["sentences"]] for record in Corpus(corpus).records(split)]


def is_near_copy(training, held_out):
    """The manual's rule by brute force, for texts without stock phrases."""
    ours, theirs = (" ".join(text).lower().replace(".", "").split() for text in (training, held_out))
    own = {tuple(ours[i : i + 6]) for i in range(len(ours) - 5)}
    others = [tuple(theirs[i : i + 6]) for i in range(len(theirs) - 5)]
    shared = own & set(others)
    after_prompt = shared - set(others[: len(held_out[0].split())])
    return len(after_prompt) >= 10 and len(shared) > 0.4 * min(len(own), len(set(others)))


def test_a_story_that_differs_in_a_placeholder_is_a_leak(cli, tmp_path):
    chance = random.Random(0)
    test = [[f"[MALE] {sentence.lower()}" for sentence in sentences(chance, 5)] for _ in range(6)]
    renamed = [[sentence.replace("[MALE]", "[NEUTRAL]") for sentence in story] for story in test[:3]]
    others = [sentences(chance, 5) for _ in range(10)]
    files = save(tmp_path / "a.jsonl", [*renamed, test[3], *others]), save(tmp_path / "b.jsonl", test)
    out = tmp_path / "c"
    found = cli("prepare", "stories", files[0], "--test", files[1], "--split=1/0/0", "--out", out, "--json")
    assert sorted(stored(out, "train")) == sorted(others)
    assert stored(out, "test") == test
    assert (found.json["dropped"]["leaks"], found.json["dropped"]["near_copies"]) == (1, 3)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_agrees_with_brute_force(cli, tmp_path, seed):
    chance = random.Random(seed)
    test = [sentences(chance, chance.randint(2, 8)) for _ in range(40)]
    train = [edited(chance, story, chance.randint(1, 12)) + sentences(chance, 1) for story in test * 2]
    train += [story[:3] + sentences(chance, chance.randint(1, 30)) for story in test]
    files = save(tmp_path / "a.jsonl", train), save(tmp_path / "b.jsonl", test)
    out = tmp_path / "c"
    options = ["--split=1/0/0", "--allow=losses", "--out", out]
    assert cli("prepare", "stories", files[0], "--test", files[1], *options).code == 0
    kept = [story for story in train if not any(is_near_copy(story, other) for other in test)]
    assert 20 < len(kept) < len(train) - 20
    assert sorted(stored(out, "train")) == sorted(kept)


@pytest.mark.parametrize("option", ["--split=60/20/20", "--draw=20/10/10"])
def test_drawn_splits_are_kept_apart_too(cli, tmp_path, option):
    chance = random.Random(0)
    firsts = [sentences(chance, 5) for _ in range(40)]
    file = save(tmp_path / "a.jsonl", firsts + [story + sentences(chance, 1) for story in firsts])
    found = cli("prepare", "stories", file, option, "--out", tmp_path / "c", "--json").json
    train, val, test = (stored(tmp_path / "c", split) for split in ("train", "val", "test"))
    assert not any(is_near_copy(story, other) for story in train for other in val + test)
    if "draw" in option:
        assert found["splits"] == {"train": 20, "val": 10, "test": 10}
    assert sum(found["splits"].values()) + sum(found["dropped"].values()) == 80


@pytest.mark.parametrize("more", [1, 5, 6])
def test_a_book_whose_windows_are_shifted_is_a_leak(cli, tmp_path, more):
    chance = random.Random(0)
    book, other = sentences(chance, 8 * 11), sentences(chance, 3 * 11)
    texts = {"book": book, "other": other, "test": sentences(chance, more) + book + sentences(chance, 11)}
    for name, text in texts.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(text) + "\n")
    files = tmp_path / "book.txt", tmp_path / "other.txt", "--test", tmp_path / "test.txt"
    found = cli("prepare", "books", *files, "--split=1/0/0", "--out", tmp_path / "c", "--json").json
    assert found["splits"] == {"train": 3, "val": 0, "test": 9}
    assert sorted(sentence for window in stored(tmp_path / "c", "train") for sentence in window) == sorted(
        other
    )


def test_a_shared_prompt_or_stock_phrase_is_no_leak(cli, tmp_path):
    chance = random.Random(0)
    prompt, closing = sentences(chance, 1, words=60), sentences(chance, 1, words=60)
    for name, count, ending in (("prompt", 10, []), ("closing", 200, closing)):
        file = save(tmp_path / "a.jsonl", [prompt + sentences(chance, 2) + ending for _ in range(count)])
        found = cli("prepare", "stories", file, "--split=80/10/10", "--out", tmp_path / name, "--json").json
        assert found["splits"]["train"] == 0.8 * count


def found_pairs(training, held_out):
    with closing(NearCopySearch()) as search:
        search.add_held_out(enumerate(held_out))
        search.add_training(enumerate(training))
        return list(search.pairs())


def pairs_by_sets(training, held_out, stock_texts):
    """The manual's whole rule, on sets of words."""

    def sixes(text, end=None):
        whole = [b"name" if word in (b"tom", b"mary") else word for word in b" ".join(text).split()]
        runs = [tuple(whole[start : start + 6]) for start in range(len(whole))]
        return {run for run in runs[:end] if len(run) == 6 and b"|" not in run}

    ours = dict(enumerate(map(sixes, training)))
    theirs = {
        number: (sixes(text), sixes(text, len(text.prompt.split()))) for number, text in enumerate(held_out)
    }
    theirs = {
        number: (every, prompt) for number, (every, prompt) in theirs.items() if len(every - prompt) >= 10
    }
    stock = set()
    for side in (ours.values(), [every for every, _ in theirs.values()]):
        counts = Counter(gram for text in side for gram in text)
        stock |= {gram for gram, count in counts.items() if count > stock_texts}
    pairs = []
    for first, own in ours.items():
        for second, (every, prompt) in theirs.items():
            shared = (own & every) - stock
            if len(shared - prompt) >= 10 and len(shared) > 0.4 * min(len(own), len(every)):
                pairs.append((first, second))
    return pairs


@pytest.mark.parametrize("seed", range(6))
def test_the_search_follows_the_rule_across_batches_and_buckets(monkeypatch, seed):
    monkeypatch.setattr(near_copies, "STOCK_PHRASE_TEXTS", 8)
    monkeypatch.setattr(near_copies, "_BYTES_TOGETHER", [1, 2000, 10**6][seed % 3])
    monkeypatch.setattr(disk_sort, "_ROWS_IN_MEMORY", 1000)
    monkeypatch.setattr(disk_sort, "_BUCKETS", [7, 300][seed % 2])
    chance = random.Random(seed)
    phrases = [sentences(chance, 1, words=chance.randint(1, 25))[0] for _ in range(70)]

    def text():
        first, second = (chance.choices(phrases, k=chance.randrange(most)) for most in (2, 4))
        second = [each.replace("b", chance.choice([" Tom, ", " [MALE] ", "--Mary "])) for each in second]
        second = [each.replace("f", "é中") for each in second]
        if chance.random() < 0.3:
            return Text.of_pair(" ".join(first), " ".join(second))
        return Text.of_story({"prompt": " ".join(first), "sentences": second})

    training, held_out = ([text() for _ in range(count)] for count in (250, 200))
    expected = pairs_by_sets(training, held_out, 8)
    assert 20 < len(expected) < len(pairs_by_sets(training, held_out, 1000))
    assert found_pairs(training, held_out) == expected


@pytest.mark.parametrize("count", [0, 1, 5, 6])
def test_texts_with_hardly_any_words_have_no_near_copies(count):
    short, long = (Text.of_story({"prompt": "", "sentences": WORDS[:end]}) for end in (count, None))
    for training, held_out in (
        ([short], [short]),
        ([short], [long]),
        ([long], [short]),
        ([], [long]),
        ([long], []),
    ):
        assert not found_pairs(training, held_out)


def test_stock_phrases_leave_the_work_linear():
    def scratch_pages(count):
        chance = random.Random(0)
        stock = sentences(chance, 2)
        texts = [
            Text.of_story({"prompt": "", "sentences": stock + sentences(chance, 2)}) for _ in range(count)
        ]
        with closing(NearCopySearch()) as search:
            search.add_held_out(enumerate(texts[::2]))
            search.add_training(enumerate(texts[1::2]))
            assert not list(search.pairs())
            return search._db.execute("PRAGMA page_count").fetchone()[0]

    assert scratch_pages(2000) < 10 * scratch_pages(200)  # Pairing all texts would take 100 times as much.


def test_the_quick_digests_tell_apart_the_same_grams_as_the_stored_ones():
    chance = random.Random(0)
    vocabulary = ["a", "aa", "ab", "ba", "a\0", "\0", "é", "name", "tom", "x" * 40 + "ab", "x" * 40 + "ba"]
    run = [word for _ in range(300) for word in ["a"] * 4 + chance.choices(vocabulary, k=3)]
    spaced = "".join(" " * chance.randint(1, 3) + word for word in run)
    quick, stored = quick_digests(spaced.encode()).tolist(), list(gram_digests(run))
    assert len(set(quick)) == len(set(stored)) == len(set(zip(quick, stored, strict=True))) < len(quick)


def test_ascii_text_has_the_words_that_it_has_beside_other_letters():
    chance = random.Random(0)
    pieces = [*map(chr, range(128)), *["ab", " ", " n't", "[MALE]"] * 10]
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=12))
        assert [*words(text), "é"] == words(f"{text} é")


def test_a_pair_that_differs_in_a_word_is_cut_out_of_training(cli, tmp_path):
    chance = random.Random(0)
    test = {side: sentences(chance, 3, words=20) for side in ("source", "target")}
    near = {side: [text.rsplit(" ", 1)[0] + " too." for text in texts] for side, texts in test.items()}
    own = {side: sentences(chance, 2, words=20) for side in test}
    document = {side: [own[side][0], near[side][0], own[side][1]] for side in test}
    alone = {side: near[side][1:2] for side in test}
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(document)}\n{json.dumps(alone)}\n")
    (tmp_path / "b.jsonl").write_text(json.dumps(test) + "\n")
    files = tmp_path / "a.jsonl", "--test", tmp_path / "b.jsonl"
    found = cli("prepare", "parallel", *files, "--split=1/0/0", "--out", tmp_path / "c", "--json").json
    assert list(Corpus(tmp_path / "c").records("train")) == [own]
    assert list(Corpus(tmp_path / "c").records("test")) == [test]
    assert found["dropped"]["near_copies"] == 2


def test_a_training_split_is_never_emptied_in_silence(cli, tmp_path):
    chance = random.Random(0)
    test = [sentences(chance, 6) for _ in range(4)]
    train = [story + sentences(chance, 1) for story in test]
    files, out = (save(tmp_path / "a.jsonl", train), save(tmp_path / "b.jsonl", test)), tmp_path / "c"
    command = ["prepare", "stories", files[0], "--test", files[1], "--split=1/0/0", "--out", out]
    refused = cli(*command)
    assert refused.code == 2 and "--keep-near-copies" in refused.err and not out.exists()
    assert cli(*command, "--keep-near-copies").code == 0
    assert sorted(stored(out, "train")) == sorted(train) and not Corpus(out).splits_are_apart
