import random
import sys
from collections import Counter
from contextlib import closing

from longloom.data_shards.corpus import DOCUMENTS, SENTENCES
from longloom.data_shards.prepare.pair_pool import PairPool
from longloom.data_shards.prepare.pool import Pool, text_key
from longloom.data_shards.text.size import text_size


def visible(*texts):
    return sum(not character.isspace() for text in texts for character in text)


def test_a_texts_size_leaves_out_every_kind_of_white_space():
    rng = random.Random(0)
    spaces = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]
    for alphabet in ("ab. \t\n\x1c\0", "aé中😀 ", [*spaces, *"aé中\u200b\ud800"]):
        for _ in range(300):
            text = "".join(rng.choices(alphabet, k=rng.randrange(12)))
            assert text_size(text) == visible(text)


def test_ascii_text_has_the_key_that_it_has_inside_curly_quotes():
    rng = random.Random(0)
    texts = ["".join(map(chr, rng.choices(range(128), k=20))) for _ in range(500)]
    assert [text_key(text) for text in texts] == [text_key(f"“{text}”") for text in texts]
    assert len(set(map(text_key, texts))) == len(texts)


def test_the_pool_knows_the_size_of_the_stories_that_it_still_has(tmp_path):
    story = {"prompt": "Al ran.", "sentences": ["He fell.", "Olé!"]}
    other = {"prompt": "", "sentences": ["It rained."]}
    with closing(Pool(tmp_path / "pool")) as pool:
        assert pool.characters() == 0
        pool.add_entries("train", map(pool.entry, [story, story, other]))
        pool.add_entries("test", map(pool.entry, [other]))
        assert (pool.characters(), pool.size("train")) == (2 * 17 + 2 * 9, 3)
        pool.drop_leaks()
        pool.drop_duplicates()
        assert (pool.characters(), pool.size("train"), pool.size("val")) == (17 + 9, 1, 0)


def test_the_size_of_pairs_follows_cuts_and_outlasts_grouping(tmp_path):
    leak = "This sentence is too long to be taken for a stock phrase."
    test = [
        {"source": [leak], "target": ["Zu lang."], "references": [["Viel zu lang."]]},
        {"source": ["Yes."], "target": ["Ja."]},
    ]
    document = {"source": ["One.", leak, "Two."], "target": ["Eins.", "Zu lang.", "Zwei."]}
    with closing(PairPool(tmp_path / "pool")) as pool:
        pool.add_entries("test", map(pool.entry, test), part=SENTENCES)
        pool.add_entries("train", map(pool.entry, [document]), part=DOCUMENTS)
        pool.add_entries("train", map(pool.entry, [{"source": ["No."], "target": ["Nein."]}]), part=SENTENCES)
        kept = visible(leak, "Zu lang. Viel zu lang. Yes. Ja. One. Two. Eins. Zwei. No. Nein.")
        assert (pool.characters(), pool.size("train")) == (kept + visible(leak, "Zu lang."), 4)
        pool.drop_held_out_sentences()
        pool.cut_held_out_pairs(Counter())
        assert (pool.characters(), pool.size("train")) == (kept, 3)
        pool.group_sentences("test", 5)
        assert (pool.characters(), pool.size("test"), pool.count("test")) == (kept, 2, 1)
