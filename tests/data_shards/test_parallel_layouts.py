"""Parallel text as it is published gives the right pairs and sacreBLEU's scores, or is refused."""

import json

import pytest
import sacrebleu

from longloom.data_shards.sources.files import File
from longloom.data_shards.translation_io.input import read_translation_input
from longloom.errors import InputError
from tests.data_shards.test_formats import PAIRS, TEXTS, save, write
from tests.data_shards.test_inputs import ENGLISH, GERMAN, INPUTS, pairs

OUTPUT = (INPUTS / "bpe-marks/hyp.de").read_text("utf-8").splitlines()
BLEU = pytest.approx(sacrebleu.corpus_bleu(OUTPUT, [GERMAN]).score)


@pytest.fixture
def bleu(cli):
    return lambda *arguments: cli("score", *arguments, "--metrics=bleu", "--json").json["metrics"]["bleu"]


def in_folders(root, names):
    for name, lines in zip(names, (ENGLISH, GERMAN), strict=True):
        (root / name).mkdir(parents=True)
        for start in (0, 6):
            write(root / name / f"{start}.txt", *lines[start : start + 6])
    return [root / name for name in names]


@pytest.mark.parametrize("names", [("en", "de"), ("originals", "copies")])
def test_a_folder_for_each_language_is_paired_by_name(prepared, refused, tmp_path, names):
    folders = in_folders(tmp_path / "talks", names)
    assert pairs(prepared("parallel", *folders)) == PAIRS
    assert pairs(prepared("parallel", *folders, "--languages=en-gsw")) == PAIRS
    assert pairs(prepared("parallel", tmp_path / "talks", "--languages=en-de")) == PAIRS
    (folders[1] / "0.txt").unlink()
    assert "0.txt has no namesake" in refused("parallel", *folders)
    renamed = (folders[1] / "6.txt").rename(folders[1] / "target.txt")
    assert len(pairs(prepared("parallel", folders[0] / "6.txt", renamed))) == 6


def test_folders_that_each_hold_a_pair_are_left_as_given(prepared, tmp_path):
    files = []
    for folder, start in (("de", 0), ("at", 6)):
        (tmp_path / folder).mkdir()
        files += [
            write(tmp_path / folder / name, *lines[start : start + 6])
            for name, lines in (("a.src", ENGLISH), ("a.tgt", GERMAN))
        ]
    assert pairs(prepared("parallel", *files)) == PAIRS


def test_a_language_is_not_paired_with_itself(prepared, refused, tmp_path):
    files = [write(tmp_path / name, *(f"{n} {x}" for n in (name, 3) for x in GERMAN)) for name in "12"]
    assert "Both sides of" in refused("parallel", *files, "--languages=en-de")
    assert len(pairs(prepared("parallel", *files, "--languages=de-nds"))) == 24


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_rows_in_another_order_are_refused_by_their_ids(cli, bleu, refused, tmp_path, suffix):
    def rows(name, key, texts, ids):
        return save(tmp_path / f"{name}.{suffix}", {"id": ids, key: texts})

    swapped = [1, 0, *range(2, 12)]
    reference = rows("r", "target", GERMAN, range(12))
    assert (
        "has the id '1' in" in cli("score", rows("a", "translation", OUTPUT, swapped), "--ref", reference).err
    )
    for ids in (range(12), range(1, 13), [f"output {number}" for number in swapped]):
        assert bleu(rows("b", "translation", OUTPUT, ids), "--ref", reference) == BLEU
    sides = rows("c", "text", ENGLISH, range(12)), rows("d", "text", GERMAN, swapped)
    assert "sort the files alike" in refused("parallel", *sides, "--columns=text")
    tales = rows("e", "text", TEXTS, swapped[:4]), "--ref", rows("f", "text", TEXTS, range(4))
    assert "sort the files alike" in cli("score", *tales).err


def test_a_prediction_is_not_its_own_reference(cli, bleu, tmp_path):
    output, columns = write(tmp_path / "out.de", *OUTPUT), {"source": ENGLISH, "prediction": OUTPUT}
    listed = save(tmp_path / "a.jsonl", columns | {"references": [[text] for text in GERMAN]})
    assert bleu(output, "--ref", listed) == BLEU
    assert bleu(listed, "--kind=translations") == BLEU
    assert bleu(output, "--ref", save(tmp_path / "b.jsonl", columns | {"output": GERMAN})) == BLEU
    gold = save(tmp_path / "c.jsonl", columns | {"translation": GERMAN})
    assert "--columns" in cli("score", gold, "--ref", listed).err
    assert bleu(gold, "--columns=prediction,translation") == BLEU


def test_a_translation_is_trained_on_before_further_references(prepared, tmp_path):
    columns = {"source": ENGLISH, "translation": GERMAN, "references": [[text] for text in OUTPUT]}
    assert pairs(prepared("parallel", save(tmp_path / "a.jsonl", columns))) == PAIRS


def test_splits_in_one_object_are_not_pooled(refused, tmp_path):
    splits = {name: {"source": ENGLISH, "target": GERMAN} for name in ("train", "test")}
    assert "train.source" in refused("parallel", write(tmp_path / "a.json", json.dumps(splits)))


def test_a_line_break_in_an_output_starts_no_segment(bleu, tmp_path):
    broken = [OUTPUT[0].replace(" ", "\n\n", 1), *OUTPUT[1:]]
    assert bleu(save(tmp_path / "a.jsonl", {"translation": broken, "reference": GERMAN})) == BLEU


def test_the_tokens_and_tags_of_a_multilingual_model_are_undone(bleu, tmp_path):
    output = write(tmp_path / "a.de", *(f"</s>deu_Latn {text}</s><pad><pad>" for text in OUTPUT))
    assert bleu(output, "--ref", write(tmp_path / "b.de", *GERMAN), "--undo") == BLEU


def test_an_output_is_not_translated(tmp_path):
    file = save(tmp_path / "a.jsonl", {"input": ENGLISH, "output": GERMAN})
    assert read_translation_input(File(file)).documents == [ENGLISH]


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        (
            {"src": ["en"] * 12, "tgt": ["de"] * 12, "src_text": ENGLISH, "tgt_text": GERMAN},
            "src_text,tgt_text",
        ),
        ({"source": ["europarl"] * 12, "english": ENGLISH, "translation": GERMAN}, "english,translation"),
        ({"id": range(1, 13), "english": ENGLISH, "translation": GERMAN}, "english,translation"),
    ],
)
def test_labels_are_no_side_of_a_corpus(prepared, refused, tmp_path, columns, names):
    file = save(tmp_path / "a.csv", columns)
    assert "has labels such as" in refused("parallel", file)
    assert pairs(prepared("parallel", file, f"--columns={names}")) == PAIRS


def test_the_name_of_an_outlet_is_not_translated(tmp_path):
    file = save(tmp_path / "a.jsonl", {"text": ENGLISH, "source": ["example.org"] * 12})
    with pytest.raises(InputError, match="'text' has sentences"):
        read_translation_input(File(file))


@pytest.mark.parametrize(
    ("name", "before"),
    [("a.txt", "site{0}.example\twww.{0}.example\t0.7\t"), ("ted.eng-deu.txt", ""), ("deu-eng.txt", "")],
)
def test_pairs_without_a_header(prepared, tmp_path, name, before):
    lines = (before.format(chr(97 + number)) + "\t".join(pair) for number, pair in enumerate(PAIRS))
    assert pairs(prepared("parallel", write(tmp_path / name, *lines))) == PAIRS


@pytest.mark.parametrize("names", [("Source (EN)", "Target (DE)"), ("English sentences", "German sentences")])
def test_a_header_of_several_words_is_no_pair(prepared, refused, tmp_path, names):
    file = save(tmp_path / "a.xlsx", dict(zip(names, (ENGLISH, GERMAN), strict=True)))
    assert "--columns" in refused("parallel", file)
    assert pairs(prepared("parallel", file, "--columns", ",".join(names))) == PAIRS


def test_machine_translation_is_not_maltese(prepared, tmp_path):
    corpus = prepared("parallel", write(tmp_path / "a.src", *ENGLISH), write(tmp_path / "a.mt", *GERMAN))
    assert list(corpus.languages) == ["en", "de"]


def tmx(path, units):
    tuv = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'
    lines = ("<tu>" + "".join(tuv.format(*each) for each in unit.items()) + "</tu>" for unit in units)
    return write(path, "<tmx><body>", *lines, "</body></tmx>")


def test_a_second_variety_in_a_translation_memory_is_not_dropped(prepared, refused, tmp_path):
    units = ({("en-US", "en-GB")[number % 2]: en, "de": de} for number, (en, de) in enumerate(PAIRS))
    file = tmx(tmp_path / "a.tmx", units)
    assert "--languages" in refused("parallel", file)
    assert pairs(prepared("parallel", file, "--languages=en-de")) == PAIRS


def test_a_placeholder_puts_no_space_into_chinese(prepared, tmp_path):
    file = tmx(tmp_path / "a.tmx", [{"en": "Click<ph/>Save.", "zh": "点击<ph/>保存。"}])
    assert pairs(prepared("parallel", file)) == [("Click Save.", "点击保存。")]


def test_the_ids_of_opus_name_documents(prepared, tmp_path):
    ids = write(
        tmp_path / "a.ids", *(f"de/{n // 6}.xml.gz\ten/{n // 6}.xml.gz\ts{n}\ts{n}" for n in range(12))
    )
    sides = write(tmp_path / "a.en", *ENGLISH), write(tmp_path / "a.de", *GERMAN)
    corpus = prepared("parallel", *sides, "--document-ids", ids)
    assert sorted(record["source"] for record in corpus.records("train")) == sorted(
        [ENGLISH[:6], ENGLISH[6:]]
    )
