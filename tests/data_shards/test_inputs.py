"""The files in tests/inputs give their right values, through the commands."""

from pathlib import Path

import pytest
import sacrebleu

INPUTS = Path(__file__).parent.parent / "inputs"
TALES = [
    ["Mira had a red kite.", "She took it up the hill.", "The wind was strong.",
     "It flew over the barn.", "Mira laughed."],
    ["Otto lost his boot.", "He looked under the bed.", "It was not there.",
     "The dog had it.", "Otto was glad."],
    ["A small crab lived on a rock.", "One day the sea was calm.", "The crab went for a walk.",
     "It found a shell.", "It carried the shell home."],
    ["Pia baked a pie.", "It smelled of plums.", "Her brother came in.",
     "They shared it.", "Nothing was left."],
]  # fmt: skip
ASKED = [f"Write a short story about a {thing}." for thing in ("kite", "boot", "crab", "pie")]
ENGLISH = (INPUTS / "zh-corpus-unknown-language/en-zh.src.txt").read_text("utf-8").splitlines()
GERMAN = (INPUTS / "bpe-marks/ref.de").read_text("utf-8").splitlines()


def stories(corpus):
    return sorted([record["prompt"], *record["sentences"]] for record in corpus.records("train"))


def pairs(corpus, split="train"):
    found = (zip(record["source"], record["target"], strict=True) for record in corpus.records(split))
    return sorted(pair for own in found for pair in own)


@pytest.mark.parametrize(("name", "code"), [("czech.cp1250", "cs"), ("turkish.cp1254", "tr")])
def test_a_code_page_equals_its_twin_in_utf8(prepared, name, code):
    legacy = prepared("stories", INPUTS / f"code-pages/{name}.txt")
    twin = prepared("stories", INPUTS / f"code-pages/{name.split('.')[0]}.utf8.txt")
    assert (legacy.fingerprint, legacy.conventions.language) == (twin.fingerprint, code)
    assert [len(story) for story in stories(legacy)] == [4, 4]


@pytest.mark.parametrize("name", ["tinystories-endoftext/tales.txt", "parquet/train-00000-of-00001.parquet"])
def test_four_tales(prepared, name):
    assert stories(prepared("stories", INPUTS / name)) == sorted(TALES)


@pytest.mark.parametrize(
    "name",
    [
        "alpaca-instruction/tales.json",
        "alpaca-instruction/tales.jsonl",
        "chat-json/sharegpt.json",
        "chat-json/tales.jsonl",
    ],
)
def test_what_was_asked_is_the_prompt(prepared, name):
    asked = [*ASKED[:3], ASKED[3] + " Set it in a kitchen." * name.endswith("tales.json")]
    expected = [[prompt, *tale] for prompt, tale in zip(asked, TALES, strict=True)]
    assert stories(prepared("stories", INPUTS / name)) == sorted(expected)


def test_stray_quotes_join_no_rows(prepared):
    expected = [TALES[0], ['"' + TALES[1][0], *TALES[1][1:]], [*TALES[2][:4], TALES[2][4] + '"'], TALES[3]]
    assert stories(prepared("stories", INPUTS / "story-tsv-stray-quotes/two.tsv")) == sorted(expected)


def test_quoted_stories_are_cells(prepared):
    expected = [[*tale, '"Good," said Gran.'] for tale in TALES]
    assert stories(prepared("stories", INPUTS / "quoted-stories-txt/valid.txt")) == sorted(expected)


def test_tags_part_the_talks_and_are_no_pairs(prepared):
    corpus = prepared(
        "parallel", *(INPUTS / f"iwslt14-train-tags/train.tags.en-de.{code}" for code in ("en", "de"))
    )
    assert pairs(corpus) == sorted(zip(ENGLISH, GERMAN, strict=True))
    assert (corpus.parts("train"), corpus.dropped["tag_lines"]) == ({"documents": 3}, 18)


def test_german_sentences(prepared):
    assert stories(prepared("stories", INPUTS / "german-sentences/de.txt")) == [
        ["Am 9. April zog Lena um.", "Sie wohnte im 4. Stock.", "Dort gab es z. B. keinen Aufzug.",
         "»Wie schade!«", "Sie ging zu Fuß."],
        ["Die Uhr ging nach.", "Der Zug war weg.", "Ida wartete.", "Dann kam der Bus."],
        ["Jan rief: „Komm her!“", "Der Hund kam.", "Er war nass.", "Jan lachte."],
    ]  # fmt: skip


def test_chinese_sentences(prepared):
    corpus = prepared("stories", INPUTS / "zh-story-sentences/zh.txt")
    assert ([len(story) for story in stories(corpus)], corpus.conventions.language) == ([4, 4, 4], "zh")
    book = prepared("books", INPUTS / "zh-book-sentences/book.txt")
    assert [len(window) for window in stories(book)] == [11] * 4
    assert book.dropped["heading_lines"] == 1 and "leftover_sentences" not in book.dropped


def test_chinese_repetition_is_counted_by_characters(cli):
    result = cli("score", INPUTS / "zh-story-metrics/loop.txt", "--metrics=lr-2", "--json").json
    assert result["metrics"] == {"lr-2": 1.0} and "char" in result["signatures"]["lr-2"]


def test_chinese_bleu(cli):
    system, reference = (INPUTS / f"zh-language-from-name/en-zh.{name}.txt" for name in ("sys", "ref"))
    result = cli("score", system, "--ref", reference, "--metrics=bleu", "--json").json
    lines = [file.read_text("utf-8").splitlines() for file in (system, reference)]
    oracle = sacrebleu.BLEU(trg_lang="zh").corpus_score(lines[0], lines[1:]).score
    assert result["metrics"]["bleu"] == pytest.approx(oracle) == pytest.approx(60.1279, abs=1e-4)


def test_languages_are_found_in_the_text(prepared):
    files = [INPUTS / f"zh-corpus-unknown-language/en-zh.{name}.txt" for name in ("src", "ref")]
    assert prepared("parallel", *files).languages == ["en", "zh"]
    assert prepared("parallel", *files[::-1]).languages == ["zh", "en"]


@pytest.mark.parametrize(
    ("system", "reference"), [("hyp.bpe", "ref.bpe"), ("hyp.spm", "ref"), ("hyp", "ref.bpe")]
)
def test_subword_pieces_are_refused_or_undone_in_score(cli, system, reference):
    files = [INPUTS / f"bpe-marks/{name}.de" for name in (system, reference)]
    command = ["score", files[0], "--ref", files[1], "--metrics=bleu", "--json"]
    assert (refused := cli(*command)).code == 2 and "subword" in refused.err and "--undo" in refused.err
    assert cli(*command, "--undo").json["metrics"]["bleu"] == pytest.approx(73.1603, abs=1e-4)


def test_subword_pieces_are_refused_or_undone_in_prepare(prepared, refused):
    files = INPUTS / "bpe-marks/train.bpe.en", INPUTS / "bpe-marks/ref.bpe.de"
    assert "subword pieces" in refused("parallel", *files)
    corpus = prepared("parallel", *files, "--undo")
    assert (pairs(corpus), corpus.changed) == (
        sorted(zip(ENGLISH, GERMAN, strict=True)),
        {"texts_undone": 4 + 12},
    )


def test_fairseqs_lines_are_refused_by_name(cli):
    outcome = cli(
        "score", INPUTS / "fairseq-h-lines/h.de", "--ref", INPUTS / "fairseq-h-lines/ref.de", "--metrics=bleu"
    )
    assert outcome.code == 2 and "fairseq's" in outcome.err


@pytest.mark.parametrize(("suffix", "name"), [("srt", "srt"), ("md", "markdown"), ("html", "html")])
@pytest.mark.parametrize("keeps_suffix", [True, False])
def test_markup_is_known_by_its_suffix_or_its_marks(tmp_path, suffix, name, keeps_suffix):
    from longloom.data_shards.sources.files import File
    from longloom.data_shards.translation_io.input import read_translation_input

    path = tmp_path / f"doc.{suffix if keeps_suffix else 'txt'}"
    path.write_bytes((INPUTS / f"marked-up/doc.{suffix}").read_bytes())
    assert read_translation_input(File(path)).format == name


def test_languages_may_be_named_in_words(prepared):
    folder = INPUTS / "iwslt-language-names"
    val = [f"--val={folder}/dev.en-de.{code}.xml" for code in ("en", "de")]
    corpus = prepared("parallel", folder / "train.en", folder / "train.de", *val)
    assert (corpus.languages, corpus.parts("val")) == (["en", "de"], {"documents": 1})
    assert pairs(corpus, "val") == sorted(zip(ENGLISH[8:], GERMAN[8:], strict=True))


@pytest.mark.parametrize(
    "name",
    [
        "parquet/pairs.parquet",
        "tmx/bare.tmx",
        "tmx/memory.tmx",
        "wikimatrix-score-column/WikiMatrix.en-de.tsv",
    ],
)
def test_twelve_pairs(prepared, name):
    corpus = prepared("parallel", INPUTS / name)
    assert (pairs(corpus), corpus.languages) == (sorted(zip(ENGLISH, GERMAN, strict=True)), ["en", "de"])
    turned = prepared("parallel", INPUTS / name, "--languages=de-en")
    assert pairs(turned) == sorted(zip(GERMAN, ENGLISH, strict=True))
