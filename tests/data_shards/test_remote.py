"""Corpora from a web server and from S3, through the node's cache."""

import errno
import pickle
import shutil
import socket
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import TrainingStream, prefetched
from longloom.data_shards.corpus.teacher_cache import TeacherCache
from longloom.errors import InputError, RunError
from longloom.redaction import public
from longloom.storage.locations import locate, with_credentials
from longloom.storage.node_cache import NodeCache
from longloom.storage.remote import _filesystem
from tests.samples import make_corpus, stories
from tests.servers import WebServer, upload

FIRST = "train-000000.tar"


@pytest.fixture
def web(corpus, node_cache):
    with WebServer(corpus.path) as server:
        yield server


def batches(corpus, steps=12):
    stream = TrainingStream(corpus, seed=3, batch=4, lanes=3, window=5)
    return [(d.entry.record, d.neighbour.record) for step in range(1, steps) for d in stream.draws(step)]


def cached_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("http://me:pw@host:80/a", "http://host:80/a"),
        ("see https://me:p@w@host/a.", "see https://host/a."),
        ("s3://key:se/cret@bucket/a", "s3://bucket/a"),
        ("'https://host/a?sig=abc&x=1', then", "'https://host/a', then"),
        ("postgresql://host/db?ssl=1&password=pw", "postgresql://host/db?ssl=1&password="),
        ("mssql:///?sslpassword=a&odbc_connect=PWD%3Db", "mssql:///?sslpassword=&odbc_connect="),
        ("Cannot read /tmp/http:/me:pw@host/a?sig=a/b.c: gone", "Cannot read /tmp/http:/host/a: gone"),
        ("az://box/a?sig=abc", "az://box/a"),
        ("node1:/data/roc@main", "node1:/data/roc@main"),
        ("http://host:8000/sets/roc@main", "http://host:8000/sets/roc@main"),
        ("Why? Write to me@host.", "Why? Write to me@host."),
    ],
)
def test_public_drops_secrets_and_nothing_else(text, shown):
    assert public(text) == shown


@given(st.sampled_from(["http", "s3", "gs"]), st.text("ab/?#@:%[ ", max_size=4))
def test_no_password_shows_in_an_address_or_its_refusal(scheme, noise):
    try:
        place = locate(f"{scheme}://me:hush{noise}hush@host/corpus")
        shown = f"{place} {place!r} {place / 'a'} {public(with_credentials(place))}"
    except InputError as error:
        shown = str(error)
    assert "hush" not in shown


def test_batches_from_a_web_server_are_those_from_disk_and_each_file_comes_once(web, corpus):
    assert batches(Corpus(web.url)) == batches(pickle.loads(pickle.dumps(Corpus(web.url)))) == batches(corpus)
    assert [web.sent[shard.name] for shard in corpus.shards("train")] == [
        s.size for s in corpus.shards("train")
    ]


def test_so_are_those_from_s3_with_the_teachers_embeddings(s3, corpus):
    remote = Corpus(str(upload(corpus.path, s3 / "a b%20")))
    assert batches(remote) == batches(corpus)
    entry = TrainingStream(corpus, seed=0, batch=1, lanes=1, window=1).draws(1)[0].entry
    here, there = (TeacherCache(source, corpus.teacher).vectors(entry) for source in (corpus, remote))
    np.testing.assert_array_equal(there, here)


@pytest.mark.parametrize("fault", ["busy", "cut", "altered"])
def test_a_download_that_goes_wrong_is_tried_again(web, corpus, fault):
    web.faults[FIRST] = [fault, fault]
    assert list(Corpus(web.url).records("train")) == list(Corpus(corpus.path).records("train"))
    assert web.faults[FIRST] == []


@pytest.mark.parametrize(
    "damage", [lambda file: file.write_bytes(b"?" * file.stat().st_size), lambda file: file.unlink()]
)
def test_a_shard_that_is_damaged_at_its_source_is_named(corpus, node_cache, tmp_path, damage):
    damage(shutil.copytree(corpus.path, tmp_path / "copy") / FIRST)
    with WebServer(tmp_path / "copy") as web, pytest.raises(InputError, match=f"{web.url}/{FIRST}"):
        list(Corpus(web.url).records("train"))


def test_a_copy_that_is_damaged_in_the_cache_is_fetched_again(web, corpus, node_cache):
    expected = list(Corpus(web.url).records("train"))
    next(node_cache.rglob(corpus.shards("train")[0].sha256)).write_text("rot")
    assert list(Corpus(web.url).records("train")) == expected
    assert web.sent[FIRST] == 2 * corpus.shards("train")[0].size


def test_the_cache_keeps_to_its_size_and_spares_the_users_files(web, corpus, node_cache, monkeypatch):
    room = 2.5 * corpus.shards("train")[0].size
    monkeypatch.setenv("LONGLOOM_NODE_CACHE_GB", str(room / 1e9))
    monkeypatch.setenv("LONGLOOM_NODE_CACHE", str(node_cache))
    (node_cache / "mine").touch()
    for _ in Corpus(web.url).records("train"):
        assert 0 < cached_bytes(node_cache) <= room
    assert batches(Corpus(web.url), 4) == batches(corpus, 4) and (node_cache / "mine").exists()


def test_a_corpus_at_a_path_goes_through_the_cache_only_if_one_is_named(corpus, node_cache, monkeypatch):
    expected = batches(corpus)
    assert cached_bytes(node_cache) == 0
    monkeypatch.setenv("LONGLOOM_NODE_CACHE", str(node_cache))
    assert batches(corpus) == expected and cached_bytes(node_cache) > 0


def test_the_least_recently_used_goes_first_and_never_one_in_use(tmp_path):
    (source := tmp_path / "source").write_bytes(b"x" * 10)
    cache = NodeCache(tmp_path / "cache", most_bytes=30)

    def use(key):
        time.sleep(0.02)  # File times are coarse.
        return cache.file(source, key, lambda copy: None)

    with use("held") as held:
        for key in ("a", "b", "a", "c"):
            with use(key):
                pass
        assert sorted(file.name for file in held.parent.iterdir()) == ["a", "c", "held"]


def test_a_model_in_use_leaves_the_shards_their_room_and_goes_when_it_is_let_go(s3, tmp_path):
    for name in "abc":
        (s3 / name / "weights").write_text("x" * 100)
    (source := tmp_path / "source").write_bytes(b"x" * 10)
    cache = NodeCache(tmp_path / "cache", most_bytes=30)
    model = cache.folder(s3 / "a")
    for key in ("1", "2"):
        with cache.file(source, key, lambda copy: None):
            pass
    assert {entry.name for entry in model.parent.iterdir()} == {model.name, "1", "2"}
    assert cache.folder(s3 / "b") != cache.folder(s3 / "c") and not model.exists()


def test_after_a_batch_has_failed_no_later_one_is_tried():
    tried = []

    def fail(step):
        tried.append(step)
        time.sleep(0.05)
        raise RunError

    with pytest.raises(RunError):
        list(prefetched(fail, range(5)))
    time.sleep(0.1)
    assert tried == [0]


def test_prefetching_brings_just_the_shards_of_a_ranks_step(node_cache, tmp_path):
    corpus = make_corpus(tmp_path, stories(60), shard_size=3)
    with WebServer(tmp_path) as web:
        remote = Corpus(web.url)
        stream = TrainingStream(remote, seed=0, batch=4, lanes=4, window=2)
        remote.prefetch(shards := stream.shards_of(2, rank=1, ranks=2))
        while len(list(node_cache.glob("*/*entries*/*"))) < len(
            {s.sha256 for s in shards} | {s.index_sha256 for s in shards}
        ):
            time.sleep(0.01)
        before, draws = web.sent.copy(), stream.draws(2, rank=1, ranks=2)
        assert web.sent == before
    assert shards == {entry.shard for draw in draws for entry in (draw.entry, draw.neighbour)}
    assert len(shards) < len(corpus.shards("train"))


@pytest.mark.parametrize("address", ["http://me:hush@{}", "http://{}/?sig=hush"])
def test_credentials_in_an_address_are_used_and_never_shown(corpus, node_cache, address):
    with WebServer(corpus.path, login="me:hush" if "@" in address else "sig=hush") as web:
        address = address.format(web.url.removeprefix("http://"))
        assert len(list(Corpus(address).records("val"))) == 7
        with pytest.raises(InputError, match=r"denied.*netrc") as refusal:
            Corpus(address.replace("hush", "hushed"))
    assert "hush" not in str(refusal.value)


def test_a_server_that_stays_away_ends_in_an_error_and_one_that_returns_is_waited_for(
    web, monkeypatch, caplog
):
    remote, web.faults[FIRST] = Corpus(web.url), ["busy"] * 1000
    monkeypatch.setenv("LONGLOOM_STORAGE_PATIENCE", "0.3")
    with pytest.raises(RunError, match=f"{FIRST} has not answered"):
        next(remote.records("train"))
    monkeypatch.delenv("LONGLOOM_STORAGE_PATIENCE")
    threading.Timer(0.5, web.faults.clear).start()
    assert next(remote.records("train"))["prompt"] == "Day 0-0 began."
    assert caplog.text.count("does not answer") == 1


def test_bad_addresses_and_settings_are_refused(web, s3, monkeypatch):
    for address in (f"{web.url}/nothing", s3, "s3://no-such-bucket/corpus"):
        with pytest.raises(InputError, match="is not a corpus"):
            Corpus(address)
    for address in (
        "ftp://host/corpus",
        "s3://bucket/a::b",
        "s3://",
        "http://host:port/corpus",
        "s3://no bucket/corpus",
    ):
        with pytest.raises(InputError, match=r"Cannot use|no valid host"):
            Corpus(address)
    monkeypatch.setenv("LONGLOOM_NODE_CACHE_GB", "lots")
    with pytest.raises(InputError, match="LONGLOOM_NODE_CACHE_GB is 'lots'"):
        next(Corpus(web.url).records("train"))


def test_a_server_that_never_answered_is_bad_input(monkeypatch):
    monkeypatch.setenv("LONGLOOM_STORAGE_PATIENCE", "0")
    monkeypatch.setattr("longloom.storage.retries._answered", set())
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach"):
            Corpus(f"http://127.0.0.1:{silent.getsockname()[1]}/corpus")


def test_a_corpus_is_uploaded_and_replaced_by_the_rules_of_a_folder(s3, cli, tmp_path, monkeypatch):
    command = ["prepare", "parallel", tmp_path / "a.tsv", "--json", "--out"]
    (tmp_path / "a.tsv").write_text("".join(f"One {n}.\tEins {n}.\n" for n in range(20)))
    first = cli(*command, s3, "--shard-size", 9).json
    assert cli("inspect", s3, "--json").json["fingerprint"] == first["fingerprint"]
    (s3 / "cache/teacher/old").touch()
    assert "holds another corpus" in cli(*command, s3).err
    assert "is not a corpus" in cli(*command, s3 / "cache", "--overwrite").err
    (s3 / "cache/teacher/old").unlink()

    store = _filesystem("s3")
    put_file = store.put_file

    def refuse(source, address):
        if "/val" in address:
            raise OSError(errno.ENOSPC, "The store is full")
        put_file(source, address)

    with monkeypatch.context() as patch:
        patch.setattr(store, "put_file", refuse)
        assert cli(*command, s3, "--overwrite").code == 1
    assert cli("inspect", s3).code == 2
    assert cli(*command, s3).json == cli(*command, tmp_path / "local").json
    local = {path.name: path.read_bytes() for path in (tmp_path / "local").iterdir()}
    assert {path.name: path.read_bytes() for path in s3.iterdir()} == local
