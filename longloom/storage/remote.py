"""Remote files: universal_pathlib's paths, with requests that wait out an outage."""

import errno
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Self

import fsspec
from upath.extensions import ProxyUPath

from longloom.errors import InputError, first_line
from longloom.storage.retries import with_retries


@cache
def _filesystem(protocol: str) -> Any:
    if protocol == "s3":
        from longloom.storage.s3 import RetryingS3

        return RetryingS3()
    if protocol in ("http", "https"):
        from aiohttp import ClientTimeout

        # `trust_env` is for proxies and ~/.netrc.
        options = {"timeout": ClientTimeout(sock_connect=10, sock_read=30), "trust_env": True}
        return fsspec.filesystem("http", client_kwargs=options, encoded=True)
    return fsspec.filesystem(protocol)


class StoragePath(ProxyUPath):
    """A web server's `login` and `query` are storage options, so that the path prints without them.

    The library's own `is_file` and `glob` swallow errors, its `mkdir` makes buckets, its `unlink` expands
    wildcards, and its `read_bytes` fails on a file that is being rewritten. Hence these methods.
    Its other methods that reach the store, such as `open` and `stat`, are not retried: use `request`.
    """

    def __str__(self) -> str:
        return super().__str__().removesuffix("/")

    def with_credentials(self) -> str:
        login, query = (self.storage_options.get(part, "") for part in ("login", "query"))
        return str(self).replace("://", f"://{login}", 1) + query

    def request(self, call: Callable[[Any, str], Any], needs_s3: bool = False) -> Any:
        """`call` gets fsspec's file system and this place's address. Only S3 is written or listed."""
        if needs_s3 and self.protocol != "s3":
            raise OSError(errno.EROFS, "Only a path or an s3:// address can be written to", str(self))
        try:
            filesystem = _filesystem(self.protocol)
        except ImportError as error:
            raise InputError(f"Cannot use {self}: {first_line(error)}, on every node.") from None
        store = "/".join(str(self).split("/")[:3])
        return with_retries(call, store, str(self))(filesystem, self.with_credentials())

    def _type(self) -> str | None:
        try:
            if self.protocol not in ("http", "https"):
                return self.request(lambda filesystem, address: filesystem.info(address))["type"]
            # For a web server, `info` too takes any failure for a missing file.
            self.request(lambda filesystem, address: filesystem.cat_file(address, start=0, end=1))
        except FileNotFoundError:
            return None
        return "file"

    def exists(self, **_: Any) -> bool:
        return self._type() is not None

    def is_file(self, **_: Any) -> bool:
        return self._type() == "file"

    def is_dir(self, **_: Any) -> bool:
        return self._type() == "directory"

    def versions(self) -> dict[str, str]:
        """Of each file in this folder, a text that changes when its content does. A folder's is empty."""
        try:
            entries = self.request(lambda s3, address: s3.ls(address, detail=True), needs_s3=True)
        except FileNotFoundError:
            return {}
        names = (entry["name"].removeprefix(self.path).strip("/") for entry in entries)
        return {name: entry.get("ETag", "") for name, entry in zip(names, entries, strict=True) if name}

    def names_below(self) -> list[str]:
        """Of the files in this folder and in those below it, relative to it."""

        def find(filesystem: Any, address: str) -> list[str]:
            top = filesystem.info(address)["name"].rstrip("/")
            return [name.removeprefix(f"{top}/") for name in filesystem.find(address)]

        return [name for name in self.request(find) if not name.endswith("/")]

    def iterdir(self) -> Iterator[Self]:
        return self.glob("*")

    def glob(self, pattern: str, **_: Any) -> Iterator[Self]:
        return (self / name for name in self.versions() if fnmatchcase(name, pattern))

    def read_bytes(self) -> bytes:
        return self.request(lambda filesystem, address: filesystem.cat_file(address))

    def read_text(self, *_: Any, **__: Any) -> str:
        return self.read_bytes().decode()

    def write_text(self, data: str, *_: Any, **__: Any) -> int:
        self.request(lambda s3, address: s3.pipe_file(address, data.encode()), needs_s3=True)
        return len(data)

    def touch(self, *_: Any, **__: Any) -> None:
        self.write_text("")

    def mkdir(self, *_: Any, **__: Any) -> None:
        """An object store has no folders to make."""

    def unlink(self, missing_ok: bool = True) -> None:
        """An object store does not say whether the file was there."""
        with suppress(FileNotFoundError):
            self.request(lambda s3, address: s3.rm_file(address), needs_s3=True)
