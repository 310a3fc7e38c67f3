"""Whether a command may write to a path. Every option that names an output goes through `check_output`.

A translation or a table bears no mark of ours, and a reference looks just like one. So an earlier output is
known by a receipt, kept in the user's state folder: which command wrote the path, and a digest of the bytes.
A file that has been edited or moved since, or that has no receipt, is the user's.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from longloom.errors import InputError, reason_of
from longloom.storage.formats import Format, check_writable, file_sha256, is_stream, write_text
from longloom.storage.locations import Location, absolute, is_writable, locate

RECEIPT_FORMAT = Format("longloom-receipt", 1)

CORPUS = "corpus"
RUN = "run"
MODEL = "model"
_MARKS = {CORPUS: "manifest.json", RUN: "run.json", MODEL: "longloom.json"}
_MARK_BYTES = 400  # The format's name comes first in each.


@dataclass(frozen=True)
class Output:
    """A place that a command may write."""

    path: Location
    """Absolute, and with links followed, so that the file behind a link is the one replaced."""
    command: str

    def write_text(self, text: str) -> None:
        write_text(self.path, text)
        self.record()

    def record(self) -> None:
        """Once the file is written, so that the same command may write it again."""
        with suppress(OSError, RuntimeError):  # With no home to keep a receipt in, --overwrite is needed.
            if not is_stream(self.path):
                receipt = _receipt_path(self.path)
                receipt.parent.mkdir(parents=True, exist_ok=True)
                RECEIPT_FORMAT.write(receipt, _receipt(self.path, self.command))

    def __truediv__(self, name: str) -> "Output":
        return Output(_followed(self.path / name), self.command)


def check_output(
    out: str | Location,
    command: str,
    *,
    inputs: Iterable[str | Location | os.PathLike[str] | None] = (),
    overwrite: bool = False,
    option: str = "--out",
    holds: Sequence[str] | None = None,
    becomes: str | None = None,
    makes_parents: bool = False,
) -> Output:
    """Refuse, before the work, an output that would destroy what `command` did not make.

    `out` is a file, unless one of these makes it a folder:
    - `holds` has the names that the command writes there, and other files are no obstacle. "*" is any name.
    - `becomes` is CORPUS or RUN. Such a folder has a manifest, by which its writer judges what is in it.

    `inputs` are all the files and folders that the command reads. Names of no file are passed over.
    """
    given = _located(out, option)
    is_folder = holds is not None or becomes is not None
    try:
        if not is_writable(given):
            raise _Refused("this kind of storage can only be read. Give a path or an s3:// address.")
        output = Output(_followed(given), command)
        targets = _entries(given, holds or ()) if is_folder else [given]
        if not becomes or _kind_of(output.path) != becomes:  # One that is there already may go on.
            for place in dict.fromkeys([given, *targets]):
                _check_outside(place)
        _check_file_or_folder(output.path, is_folder)
        replaced = list(filter(_has_content, targets))
        _check_not_an_input(replaced, inputs)
        for target in replaced:
            if not overwrite and not _is_earlier_output(_followed(target), command):
                raise _Refused(
                    f"the name {target.name} is in use, and not by an unchanged output of `longloom "
                    f"{command}`. It must be a new {'folder' if is_folder else 'file'}, or give --overwrite."
                )
        if not becomes:  # Whose writer makes the folder at once, and so finds out.
            _check_access(output.path, is_folder, makes_parents or is_folder)
    except _Refused as refused:
        raise InputError(f"Cannot write to {option} {given}: {refused}") from None
    except (OSError, RuntimeError) as error:  # The latter is a loop of links.
        reason = reason_of(error).rstrip(".")
        raise InputError(f"Cannot write to {option} {given}: {reason}. Choose another place.") from None
    return output


class _Refused(Exception):
    """Holds the reason and the remedy."""


def _located(out: str | Location, option: str) -> Location:
    if not str(out):
        raise InputError(f"{option} is empty. Give a path.")
    place = locate(out)
    if not isinstance(place, Path):
        return place
    # `Path` folds the two slashes of an address. The rest may hold a password, and is not shown.
    scheme = re.match(r"([A-Za-z][\w+.-]+):(?:/|$)", str(place))
    if scheme:
        raise InputError(
            f"{option} starts like an address, and would make a folder called '{scheme[1]}:'. "
            "Give a path, or s3://BUCKET/NAME as a string with both slashes."
        )
    return Path(os.path.expanduser(place))  # noqa: PTH111  (It leaves `~name` as it is if there is no such user.)


def _followed(place: Location) -> Location:
    return place.resolve() if isinstance(place, Path) and not is_stream(place) else place


def _entries(folder: Location, wanted: Sequence[str]) -> list[Location]:
    if not wanted or not folder.is_dir():
        return []
    names = sorted(path.name for path in folder.iterdir())
    return [folder / name for name in names if name in wanted or "*" in wanted]


def _check_file_or_folder(place: Location, is_folder: bool) -> None:
    if is_folder and (place.is_file() or is_stream(place)):
        raise _Refused("it is a file. Name a folder.")
    if not is_folder and place.is_dir() and not is_stream(place):
        raise _Refused("it is a folder. Name a file.")


def _check_access(place: Location, is_folder: bool, makes_parents: bool) -> None:
    folder = place if is_folder else place.parent
    if not isinstance(folder, Path):
        check_writable(folder)
    elif is_stream(place):
        if not os.access(str(place), os.W_OK):
            raise _Refused("it cannot be written. Choose another place.")
    else:
        nearest = next(above for above in (folder, *folder.parents) if above.exists())
        if not nearest.is_dir() or (nearest != folder and not makes_parents):
            raise _Refused(f"there is no folder {folder}. Make it, or choose another place.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise _Refused(f"{nearest} cannot be written. Choose a folder of yours.")


def _check_outside(place: Location) -> None:
    """Of every corpus, run and model. For a link, that goes for where it lies and for where it leads."""
    if is_stream(place):
        return
    folders = list(_upwards(_followed(place)))
    if isinstance(place, Path) and place.is_symlink():
        folders += _upwards(place.parent.resolve())
    for folder in folders:
        kind = _kind_of(folder)
        if kind:
            raise _Refused(
                f"{folder} holds a {kind}, whose files belong together. "
                "Choose a place outside it: --overwrite does not apply there."
            )


def _upwards(folder: Location) -> Iterator[Location]:
    yield folder
    while folder.name and folder.parent != folder:
        folder = folder.parent
        yield folder


def _kind_of(folder: Location) -> str | None:
    """By the format's name alone, so that a damaged or newer one is safe too."""
    for kind, name in _MARKS.items():
        with suppress(OSError, InputError):  # The folders above may not be ours to read.
            if (folder / name).is_file():
                start = (folder / name).read_bytes()[:_MARK_BYTES].replace(b"\0", b"")  # It may be UTF-16.
                if f'"longloom-{kind}"'.encode() in start:
                    return kind
    return None


def _has_content(place: Location) -> bool:
    """What is written to a pipe or a terminal replaces nothing."""
    if isinstance(place, Path) and (place.is_fifo() or place.is_char_device() or place.is_socket()):
        return False
    return place.exists()


def _check_not_an_input(
    targets: Sequence[Location], inputs: Iterable[str | Location | os.PathLike[str] | None]
) -> None:
    """No target may be an input or a file in one, under whatever name."""
    if not targets:
        return
    sources = [absolute(source) for source in inputs if source]
    read = set()
    for source in sources:
        # Unlike the method, this never raises, and a model's name may be anything.
        if isinstance(source, Path) and os.path.exists(source):  # noqa: PTH110
            read |= {_inode(path) for path in (source, *source.rglob("*")) if path.exists()}
    for target in targets:
        if isinstance(target, Path):
            is_read = _inode(target) in read
        else:
            is_read = any(place in sources for place in _upwards(target))
        if is_read:
            raise _Refused(
                f"{target.name} is an input of this command, which even --overwrite does not replace. "
                "Choose another name."
            )


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_earlier_output(place: Location, command: str) -> bool:
    if is_stream(place):  # Standard output that the shell has sent to a file, or a disk.
        return place.is_file()
    try:
        return RECEIPT_FORMAT.read(_receipt_path(place)) == _receipt(place, command)
    except (InputError, OSError, RuntimeError):
        return False


def _receipt(place: Location, command: str) -> dict[str, str]:
    digest = file_sha256(place) if isinstance(place, Path) else hashlib.sha256(place.read_bytes()).hexdigest()
    return {"command": command, "sha256": digest}


def _receipt_path(place: Location) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "longloom" / "outputs" / f"{hashlib.sha256(os.fsencode(str(place))).hexdigest()}.json"
