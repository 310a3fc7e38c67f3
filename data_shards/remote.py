"""A file or folder at an http(s):// or s3:// address, with those of `Path`'s methods that it can honour."""

import errno
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit

from longloom.data_shards.credentials import public
from longloom.data_shards.errors import InputError
from longloom.data_shards.retries import Result, patiently

_CONNECT_SECONDS, _READ_SECONDS = 10, 30


@cache
def _filesystem(is_s3: bool) -> Any:
    """With no memory of listings, which other machines change, and no retries of its own."""
    import fsspec

    if not is_s3:
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_READ_SECONDS)
        options = {"timeout": timeout, "trust_env": True}  # Proxies and ~/.netrc.
        return fsspec.filesystem("http", client_kwargs=options, encoded=True)
    config = {"connect_timeout": _CONNECT_SECONDS, "read_timeout": _READ_SECONDS}
    store = fsspec.filesystem(
        "s3",
        use_listings_cache=False,
        skip_instance_cache=True,
        config_kwargs=config | {"retries": {"total_max_attempts": 1}},
    )
    store.retries = 1
    return store


@dataclass(frozen=True, order=True)
class RemotePath:
    """It prints without its credentials. A web server can only be read."""

    store: str
    key: PurePosixPath
    _login: str = field(default="", repr=False, compare=False)
    _query: str = field(default="", repr=False, compare=False)

    @classmethod
    def parse(cls, address: str) -> "RemotePath":
        scheme, _, rest = address.partition("://")
        scheme, host = scheme.lower(), rest.partition("/")[0]
        if scheme not in ("http", "https", "s3") or not host:
            raise InputError(
                f"Cannot use {public(address)}. Give a path, s3://BUCKET/FOLDER or http(s)://HOST/FOLDER."
            )
        if scheme == "s3":
            if public(address) != address or ":" in host or "@" in host:
                raise InputError(
                    "An s3:// address takes no credentials or options. Remove them, and set "
                    "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
                )
            return cls(f"s3://{host}", PurePosixPath("/", rest.removeprefix(host).lstrip("/")))
        try:
            parts = urlsplit(address)
            _ = parts.port  # Reading it checks it.
        except ValueError:
            raise InputError(
                f"{public(address)} has no valid host and port. Percent-encode a password's / ? # and @."
            ) from None
        login, at, host = parts.netloc.rpartition("@")
        key = PurePosixPath("/", quote(parts.path.lstrip("/"), safe="/%@:+,="))
        return cls(
            f"{scheme}://{host}", key, quote(login, safe=":%") + at, "?" * bool(parts.query) + parts.query
        )

    def __str__(self) -> str:
        return f"{self.store}{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, key=self.key / name)

    @property
    def with_credentials(self) -> str:
        return str(self).replace("://", f"://{self._login}", 1) + self._query

    @property
    def is_writable(self) -> bool:
        return self.store.startswith("s3://")

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def parent(self) -> "RemotePath":
        return replace(self, key=self.key.parent)

    def with_suffix(self, suffix: str) -> "RemotePath":
        return replace(self, key=self.key.with_suffix(suffix))

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def versions(self) -> dict[str, str]:
        """Of each file in this folder, a text that changes when its content does. A folder's is empty."""
        self._require_object_store()
        try:
            entries = self._ask(lambda store, address: store.ls(address, detail=True))
        except FileNotFoundError:
            return {}
        own = str(self).removeprefix("s3://")
        named = ((entry["name"].removeprefix(own).strip("/"), entry) for entry in entries)
        return {name: entry.get("ETag", "") for name, entry in named if name}

    def iterdir(self) -> Iterator["RemotePath"]:
        return self.glob("*")

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        return (self / name for name in self.versions() if fnmatchcase(name, pattern))

    def read_bytes(self) -> bytes:
        return self._ask(lambda store, address: store.cat_file(address))

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def read_from(self, offset: int) -> bytes:
        def rest(store: Any, address: str) -> bytes:
            size = store.size(address)
            return store.cat_file(address, start=offset, end=size) if offset < size else b""

        return self._ask(rest)

    def download(self, target: Path) -> None:
        self._ask(lambda store, address: store.get_file(address, str(target)))

    def upload(self, source: Path) -> None:
        self._write(lambda store, address: store.put_file(str(source), address))

    def copy_to(self, target: "RemotePath") -> None:
        target._write(lambda store, address: store.cp_file(str(self), address))

    def write_text(self, text: str, encoding: str = "utf-8", only_if_new: bool = False) -> None:
        mode = "create" if only_if_new else "overwrite"
        self._write(lambda store, address: store.pipe_file(address, text.encode(encoding), mode=mode))

    def touch(self) -> None:
        self.write_text("")

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """An object store has no folders to make."""
        self._require_object_store()

    def unlink(self, missing_ok: bool = True) -> None:
        """An object store does not say whether the file was there."""
        with suppress(FileNotFoundError):
            self._write(lambda store, address: store.rm_file(address))

    def _kind(self) -> str | None:
        try:
            if self.is_writable:
                return self._ask(lambda store, address: store.info(address))["type"]
            # For a web server, fsspec's `info` and `exists` take any failure for a missing file.
            self._ask(lambda store, address: store.cat_file(address, start=0, end=1))
        except FileNotFoundError:
            return None
        return "file"

    def _require_object_store(self) -> None:
        if not self.is_writable:
            raise OSError(errno.EROFS, "A web server can be neither written to nor listed", str(self))

    def _write(self, request: Callable[[Any, str], object]) -> None:
        self._require_object_store()
        self._ask(request)

    def _ask(self, request: Callable[[Any, str], Result]) -> Result:
        try:
            store = _filesystem(self.is_writable)
        except ImportError:
            raise InputError(f"{self} needs s3fs and aiohttp. Install them on every node.") from None
        return patiently(lambda: request(store, self.with_credentials), self.store, str(self))
