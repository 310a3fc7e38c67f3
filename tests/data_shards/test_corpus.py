import io
import json
import pickle
import random
import subprocess
import sys

import psutil
import pytest

from longloom.data_shards.corpus import Corpus, write_corpus
from longloom.data_shards.corpus.shards import EncodedShard
from longloom.data_shards.prepare.destination import staged
from longloom.errors import InputError

RECORDS = [{"source": ["é" * 100 * index], "target": [str(index)]} for index in range(7)]


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus", {"train": RECORDS}, kind="parallel", teacher="t", shard_size=3)


def test_records_of_any_shape_come_back(corpus):
    corpus = pickle.loads(pickle.dumps(corpus))
    assert corpus.splits == {"train": 7, "val": 0, "test": 0}
    assert [shard.count for shard in corpus.shards("train")] == [3, 3, 1]
    assert list(corpus.records("train")) == RECORDS
    assert list(corpus.records("train", limit=4)) == RECORDS[:4]
    assert list(corpus.records("test")) == []


def test_a_reader_has_random_access_and_keeps_no_file_open(corpus):
    reader = corpus.open(corpus.shards("train")[1])
    assert (len(reader), reader[2], reader[0]) == (3, RECORDS[5], RECORDS[3])
    assert not [file for file in psutil.Process().open_files() if str(corpus.path) in file.path]
    with pytest.raises(IndexError):
        reader[3]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_stock_webdataset_reads_the_shards(corpus):
    import webdataset

    urls = [str(corpus.path / shard.name) for shard in corpus.shards("train")]
    samples = list(webdataset.WebDataset(urls, shardshuffle=False).decode())
    assert [sample["json"] for sample in samples] == RECORDS
    assert len({sample["__key__"] for sample in samples}) == len(RECORDS)


def test_a_shard_has_the_bytes_that_stock_webdataset_writes():
    from webdataset import TarWriter

    rng = random.Random(0)
    for count in range(45):
        # Some records fill their last block exactly, and some shards their last tar record.
        lengths = [rng.choice([0, 511, 512, 513, rng.randrange(5000)]) for _ in range(count)]
        records = ["é中"[: count % 3] + "x" * length for length in lengths]
        file = io.BytesIO()
        with TarWriter(file, encoder=False, compress=False, user="", group="", mode=0o444, mtime=0) as writer:
            for row, record in enumerate(records):
                writer.write({"__key__": f"val-documents-000012-{row:06d}", "json": record.encode()})
        assert EncodedShard.of("val-documents-000012.tar", records).tar == file.getvalue()


@pytest.mark.parametrize("name", ["train-000001.tar", "train-000001.idx"])
@pytest.mark.parametrize("fault", ["cut", "altered", "missing"])
def test_a_damaged_shard_is_named(corpus, name, fault):
    path = corpus.path / name
    content = path.read_bytes()
    path.unlink()
    if fault != "missing":
        path.write_bytes(content[: len(content) // 2] if fault == "cut" else content[:-1] + b"!")
    with pytest.raises(InputError, match=name):
        list(corpus.records("train"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest["shards"]["train"][0].update(name="../other.tar"), "in this folder"),
        (lambda manifest: manifest["shards"]["train"][0].update(name="/other.tar"), "in this folder"),
        (lambda manifest: manifest["shards"]["train"][0].update(sha256="../other"), "not a SHA-256"),
        (lambda manifest: manifest["shards"]["train"][0].update(index_sha256="/other"), "not a SHA-256"),
        (lambda manifest: manifest["shards"]["train"][0].update(count="3"), "whole numbers"),
        (lambda manifest: manifest["shards"]["train"].pop(), "fingerprint"),
        (lambda manifest: manifest.pop("kind"), "'kind' is missing"),
        (lambda manifest: manifest.update(shards=3), "damaged"),
        (lambda manifest: manifest.update(format_version=99), "version 99"),
    ],
)
def test_an_edited_manifest_is_refused(corpus, edit, message):
    path = corpus.path / "manifest.json"
    manifest = json.loads(path.read_text())
    edit(manifest)
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=message):
        Corpus(corpus.path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_that_an_editor_saved_is_read(corpus, encoding):
    path = corpus.path / "manifest.json"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert Corpus(corpus.path).fingerprint == corpus.fingerprint


def test_a_newer_corpus_is_named_and_not_overwritten(corpus):
    path = corpus.path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*left alone"), staged(corpus.path, overwrite=True):
        pass


def test_wrong_names_are_explained(corpus, tmp_path):
    with pytest.raises(InputError, match="not a corpus"):
        Corpus(tmp_path)
    with pytest.raises(InputError, match="Did you mean 'val'"):
        corpus.records("valid")


def test_reading_imports_no_heavy_library(corpus):
    program = (
        "import sys, longloom.data_shards.prepare.stories; from longloom.data_shards.corpus import Corpus; "
        "list(Corpus(sys.argv[1]).records('train')); "
        "assert not {'nltk', 'webdataset', 'numpy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, corpus.path], check=True)
