"""What is done alike to a local path and to a remote one."""

import re
import shutil
from pathlib import Path

from longloom.data_shards.remote import RemotePath

Location = Path | RemotePath


def locate(name: str | Location) -> Location:
    if isinstance(name, str):
        return RemotePath.parse(name) if re.match(r"[A-Za-z][\w+]*://", name) else Path(name)
    return name


def absolute(name: str | Location) -> Location:
    """The same place, under a name that holds in any working folder."""
    place = locate(name)
    return place.expanduser().resolve() if isinstance(place, Path) else place


def is_writable(place: Location) -> bool:
    """Whether its kind of storage can be written to and listed, which a web server cannot."""
    return isinstance(place, Path) or place.is_writable


def with_credentials(place: Location) -> str:
    """The name by which another process opens it. It must not be shown or stored."""
    return str(place) if isinstance(place, Path) else place.with_credentials


def versions(folder: Location) -> dict[str, str]:
    """Of each file in a folder, a text that changes when its content does. A folder's is empty."""
    if isinstance(folder, Path):
        return {
            path.name: str(path.stat().st_mtime_ns) if path.is_file() else "" for path in folder.glob("*")
        }
    return folder.versions()


def copy_file(source: Location, target: Location) -> None:
    if isinstance(source, RemotePath):
        source.copy_to(target) if isinstance(target, RemotePath) else source.download(target)
    elif isinstance(target, RemotePath):
        target.upload(source)
    else:
        shutil.copyfile(source, target)


def remove_folder(folder: Location) -> None:
    """With all that is in it, if it is there."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    for name, version in folder.versions().items():
        (folder / name).unlink() if version else remove_folder(folder / name)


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
    try:
        if isinstance(file, RemotePath):
            return file.read_from(offset) if offset else file.read_bytes()
        with file.open("rb") as opened:
            opened.seek(offset)
            return opened.read()
    except FileNotFoundError:
        return b""
