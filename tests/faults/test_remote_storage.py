"""Faults between Longloom and a real S3 server."""

import datetime
import importlib.util
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError, RunError
from longloom.storage import remote
from longloom.storage.locations import copy_file, locate
from longloom.storage.retries import Unreachable, without_waiting
from tests.s3_proxy import S3Proxy
from tests.servers import WebServer

BUSY = 503, "ServiceUnavailable"


def connect_anew():
    from s3fs import S3FileSystem

    remote._filesystem.cache_clear()
    for kind in S3FileSystem.__subclasses__():
        kind.clear_instance_cache()


@pytest.fixture
def spoil(s3, s3_server):
    """From this call on, requests go through a proxy with the given fault."""
    (s3 / "hello").write_text("The store has answered once.")
    with ExitStack() as stack:
        stack.callback(connect_anew)
        patch = stack.enter_context(pytest.MonkeyPatch.context())

        def start(fault):
            proxy = stack.enter_context(S3Proxy(s3_server.environment["AWS_ENDPOINT_URL"], fault))
            patch.setenv("AWS_ENDPOINT_URL", proxy.url)
            connect_anew()
            return proxy

        yield start


def once(word, answer, after_seconds=0):
    """A fault for the first request that holds a word."""
    left = [answer]

    def fault(method, path):
        if word in f"{method} {path}" and left:
            time.sleep(after_seconds)
            return left.pop()

    return fault


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A file that s3fs sends in three parts."""
    file = tmp_path_factory.mktemp("large") / "weights"
    with file.open("wb") as opened:
        for _ in range(101):
            opened.write(os.urandom(1024) * 1024)
    yield file
    file.unlink()


def parts_sent(proxy):
    return Counter(re.findall(r"partNumber=(\d+)", str(proxy.requests)))


def test_a_failed_part_is_sent_again_alone(s3, spoil, large):
    proxy = spoil(once("partNumber=2", BUSY))
    copy_file(large, s3 / "weights")
    assert parts_sent(proxy) == {"1": 1, "2": 2, "3": 1}
    assert (s3 / "weights").read_bytes() == large.read_bytes()


@pytest.mark.slow
def test_an_upload_that_the_store_has_lost_starts_again(s3, spoil, large):
    proxy = spoil(once("partNumber=3", (404, "NoSuchUpload")))
    copy_file(large, s3 / "weights")
    assert parts_sent(proxy)["3"] == 2 and (s3 / "weights").read_bytes() == large.read_bytes()


@pytest.mark.slow
def test_an_upload_that_is_given_up_is_not_waited_for_twice(s3, spoil, large, monkeypatch):
    monkeypatch.setenv("LONGLOOM_STORAGE_PATIENCE", "1")
    proxy = spoil(lambda method, path: BUSY if "partNumber=3" in path or method == "DELETE" else None)
    with pytest.raises(RunError, match="weights has not answered"):
        copy_file(large, s3 / "weights")
    assert [method for method, _ in proxy.requests].count("DELETE") == 1


def test_patience_counts_from_the_first_failure(s3, spoil, monkeypatch):
    monkeypatch.setenv("LONGLOOM_STORAGE_PATIENCE", "0.2")
    spoil(once("PUT", BUSY, after_seconds=0.4))
    (s3 / "late").write_text("arrived")
    assert (s3 / "late").read_text() == "arrived"


def test_an_upload_that_was_too_slow_for_the_store_is_tried_again(s3, spoil):
    spoil(once("PUT", (400, "RequestTimeout")))
    (s3 / "slow").write_text("arrived")
    assert (s3 / "slow").read_text() == "arrived"


def test_an_expired_token_is_named(s3, spoil):
    spoil(lambda method, path: (400, "ExpiredToken"))
    for request in (lambda: Corpus(s3), (s3 / "hello").read_bytes, (s3 / "new").touch):
        with pytest.raises(InputError, match=r"has expired.*AWS_SESSION_TOKEN"):
            request()


def test_a_wrong_clock_is_named(s3, monkeypatch):
    yesterday = datetime.datetime.now(datetime.UTC).replace(tzinfo=None) - datetime.timedelta(days=1)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: yesterday)
    for request in (lambda: Corpus(s3), (s3 / "new").touch):
        with pytest.raises(InputError, match="clock is wrong"):
            request()


def test_a_wrong_key_is_named_and_not_shown(s3, spoil, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    spoil(lambda method, path: None)
    with pytest.raises(InputError, match=r"denied.*AWS_SECRET_ACCESS_KEY") as refusal:
        Corpus(s3)
    assert "hush" not in str(refusal.value)


def test_an_outage_is_never_taken_for_a_missing_file_and_a_poll_does_not_wait(s3, spoil):
    proxy, file = spoil(lambda method, path: BUSY), s3 / "hello"
    for question in (file.exists, file.is_file, s3.is_dir, lambda: list(s3.glob("*")), file.unlink):
        proxy.requests.clear()
        with without_waiting(), pytest.raises(Unreachable):
            question()
        assert len(proxy.requests) == 1


def test_a_lease_is_taken_though_the_answer_to_its_claim_is_lost(s3, spoil):
    from longloom.trainer.run_folder import RunFolder

    spoil(once("PUT", (500, "Lost")))
    with RunFolder(s3).lease("driver"):
        assert [file.name for file in RunFolder(s3).lock("driver").iterdir()] == ["1"]


def test_wildcards_in_a_name_are_letters_and_no_bucket_is_made(s3):
    for name in ("run[1]/a*", "run[1]/ab", "run1/c"):
        (s3 / name).touch()
    (s3 / "run[1]/a*").unlink()
    assert [file.name for file in (s3 / "run[1]").glob("*")] == ["ab"]
    locate("s3://misspelt/run").mkdir(parents=True, exist_ok=True)
    assert not locate("s3://misspelt").exists()


@pytest.mark.parametrize(("scheme", "package"), [("gs", "gcsfs"), ("az", "adlfs")])
def test_another_cloud_names_its_package_and_holds_no_run(scheme, package, cli, corpus):
    if importlib.util.find_spec(package):
        pytest.skip("The request would leave this machine.")
    assert package in cli("inspect", f"{scheme}://bucket/corpus").err
    refusal = cli("train", "tiny/hint", f"data={corpus.path}", f"out={scheme}://bucket/run")
    assert refusal.code == 2 and "can only be read" in refusal.err


class _Hub(BaseHTTPRequestHandler):
    """As much of the hub's API as lists and serves one data set, whose files are the server's folder."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, files = urlsplit(self.path).path, filter(Path.is_file, self.server.folder.iterdir())
        if "/resolve/" in path:
            content = (self.server.folder / path.rpartition("/")[2]).read_bytes()
        elif "/tree/" in path or "/paths-info/" in path:
            entries = [{"type": "file", "path": f.name, "size": f.stat().st_size, "oid": "0"} for f in files]
            content = json.dumps(entries).encode()
        else:
            content = b'{"id": "lab/stories"}'
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


def test_a_corpus_is_read_from_the_hub(corpus, cli, tmp_path):
    with WebServer(corpus.path) as hub:
        hub.RequestHandlerClass = _Hub
        settings = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path), "HF_TOKEN": ""}
        command = [sys.executable, "-m", "longloom", "inspect", "hf://datasets/lab/stories", "--dump", "val"]
        environment = os.environ | settings | {"LONGLOOM_NODE_CACHE": str(tmp_path)}
        said = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert [json.loads(line) for line in said.stdout.splitlines()] == list(corpus.records("val")), said.stderr
