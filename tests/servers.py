"""Storage servers on loopback: MinIO, and a web server that counts what it sends."""

import base64
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import fsspec
import pytest

from longloom.storage.locations import copy_file, locate

SECRET = "top-secret-5f1c9a"


class S3Server:
    def __init__(self, folder):
        self._folder, self._process = folder, None
        if not self.program():
            pytest.skip("MinIO is not installed.")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.bucket = locate("s3://tests")
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{self._address}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @staticmethod
    def program():
        return shutil.which("minio") or shutil.which("minio", path=Path(sys.prefix, "servers", "bin"))

    def __enter__(self):
        self.start()
        url = self.environment["AWS_ENDPOINT_URL"]
        fsspec.filesystem("s3", key="tester", secret=SECRET, endpoint_url=url).mkdir("tests")
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(self._folder)}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.environ["PATH"]}
        with (self._folder / "minio.log").open("a") as log:
            command = [self.program(), "server", self._folder / "data", "--address", self._address, "--quiet"]
            self._process = subprocess.Popen(command, env=settings, stdout=log, stderr=log)
        while True:
            assert self._process.poll() is None, (self._folder / "minio.log").read_text()
            with suppress(OSError):
                urllib.request.urlopen(f"http://{self._address}/minio/health/cluster", timeout=30).close()
                return
            time.sleep(0.1)

    def stop(self):
        self._process.kill()
        self._process.wait()


def upload(folder, target):
    for file in filter(Path.is_file, folder.rglob("*")):
        copy_file(file, target / file.relative_to(folder).as_posix())
    return target


class WebServer(ThreadingHTTPServer):
    """Serves a folder. `faults` holds, for a file's name, what goes wrong with its next requests."""

    def __init__(self, folder, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.login, self.sent, self.faults = folder, login, Counter(), {}
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        file = server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        fault = (server.faults.get(file.name) or [None]).pop(0)
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if server.login and server.login not in (given, urlsplit(self.path).query):
            return self.send_error(401)
        if fault == "busy" or not file.is_file():
            return self.send_error(503 if fault else 404)
        content = file.read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        content = {"cut": content[: len(content) // 2], "altered": content[::-1], None: content}[fault]
        server.sent[file.name] += len(content)
        self.wfile.write(content)

    def log_message(self, *_):
        pass
