"""What is done alike to a local path and to a remote one."""

import os
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Union
from urllib.parse import quote, urlsplit

from longloom.errors import InputError
from longloom.redaction import public
from longloom.storage.credentials import as_given

if TYPE_CHECKING:  # Work on local files neither needs its libraries nor waits for their import.
    from longloom.storage.remote import StoragePath

Location = Union[Path, "StoragePath"]


def path_text(given: object, name: str) -> str:
    """A caller's argument that must be a path or an address."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"{name} must be a path, as a string or a Path, and is of the type {type(given).__name__}."
        )
    return os.fspath(given)


def locate(name: str | Location | os.PathLike[str]) -> Location:
    if isinstance(name, os.PathLike) and not isinstance(name, Path):  # Such as a corpus.
        name = os.fspath(name)
    if not isinstance(name, str):
        return name
    return _remote(as_given(name)) if re.match(r"[A-Za-z][\w+]*://", name) else Path(name)


def _remote(address: str) -> "StoragePath":
    from longloom.storage.remote import StoragePath

    scheme, _, rest = address.partition("://")
    scheme = scheme.lower()
    host, _, key = rest.partition("/")
    # To fsspec, :: joins two addresses.
    if scheme not in ("s3", "http", "https", "gs", "az", "hf") or not host or "::" in rest.partition("?")[0]:
        raise InputError(
            f"Cannot use {public(address)}. Give a path, s3://BUCKET/FOLDER, or for a corpus also an "
            "http(s)://, gs://, az:// or hf:// address. An address cannot hold '::'."
        )
    if not scheme.startswith("http"):
        if public(address) != address or ":" in host or "@" in host:
            names = ": AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL" if scheme == "s3" else ""
            raise InputError(
                f"{scheme}:// takes no credentials or options. Remove them, and set the environment's{names}."
            )
        return StoragePath(f"{scheme}://{host}{PurePosixPath('/', key.lstrip('/'))}")
    try:
        parts = urlsplit(address)
        _ = parts.port  # Reading it checks it.
    except ValueError:
        raise InputError(
            f"{public(address)} has no valid host and port. Percent-encode a password's special characters."
        ) from None
    login, at, host = parts.netloc.rpartition("@")
    path = PurePosixPath("/", quote(parts.path.lstrip("/"), safe="/%@:+,="))
    query = f"?{parts.query}" if parts.query else ""
    return StoragePath(f"{scheme}://{host}{path}", login=quote(login, safe=":%") + at, query=query)


def absolute(name: str | Location | os.PathLike[str]) -> Location:
    """The same place, under a name that holds in any working folder."""
    place = locate(name)
    return place.expanduser().resolve() if isinstance(place, Path) else place


def is_writable(place: Location) -> bool:
    """Whether its kind of storage can be written to and listed, and so hold a run or a model."""
    return isinstance(place, Path) or place.protocol == "s3"


def with_credentials(place: Location) -> str:
    """The name by which another process opens it. It must not be shown or stored."""
    return str(place) if isinstance(place, Path) else place.with_credentials()


def copy_file(source: Location, target: Location) -> None:
    """A copy from one remote place to another must be within S3."""
    if not isinstance(target, Path):
        method = "put_file" if isinstance(source, Path) else "cp_file"
        target.request(lambda s3, address: getattr(s3, method)(str(source), address), needs_s3=True)
    elif isinstance(source, Path):
        shutil.copyfile(source, target)
    else:
        source.request(lambda filesystem, address: filesystem.get_file(address, str(target)))


def create_file(file: Location, text: str) -> None:
    """Of several processes that try, one succeeds, and the others get FileExistsError."""
    if isinstance(file, Path):
        with file.open("x", encoding="utf-8") as opened:
            opened.write(text)
    else:
        file.request(lambda s3, address: s3.pipe_file(address, text.encode(), mode="create"), needs_s3=True)


def remove_folder(folder: Location) -> None:
    """With all that is in it, if it is there."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    for name, version in folder.versions().items():
        if version:
            (folder / name).unlink()
        else:
            remove_folder(folder / name)


def move_folder(folder: Location, target: Location) -> None:
    """A folder of files, within one file system or store."""
    if isinstance(folder, Path) and isinstance(target, Path):
        folder.rename(target)
        return
    for file in folder.iterdir():
        copy_file(file, target / file.name)
    remove_folder(folder)


def read_from(file: Location, offset: int = 0) -> bytes:
    """The bytes after an offset. A file that is missing has none."""

    def rest(filesystem: Any, address: str) -> bytes:
        size = filesystem.size(address)
        return filesystem.cat_file(address, start=offset, end=size) if offset < size else b""

    try:
        if not isinstance(file, Path):
            return file.request(rest) if offset else file.read_bytes()
        with file.open("rb") as opened:
            opened.seek(offset)
            return opened.read()
    except FileNotFoundError:
        return b""
