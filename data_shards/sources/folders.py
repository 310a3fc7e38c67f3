"""The files that a user's paths and addresses stand for, and the split that each belongs to."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import has_data_suffix, mostly
from longloom.data_shards.sources.reading import Reading
from longloom.errors import InputError
from longloom.storage.locations import Location, locate

log = logging.getLogger(__name__)

Name = str | Location | File
IsData = Callable[[File], bool]

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "devtest", "tst"], "test"),
}
_ABOUT_THE_DATA = re.compile(r"(?i)(?:readme|licen[cs]e|copying)(?:\..*)?")
# What Hugging Face's `datasets` saves beside the data.
_BOOKKEEPING = re.compile(r"(?:dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow")
_SHARD_NUMBER = re.compile(r"-\d{5}-of-\d{5}.*")


def list_files(name: Name, reading: Reading, is_data: IsData) -> list[File]:
    """A file by itself, or the data files in a folder and below it, by name."""
    if isinstance(name, File):
        return [name]
    if not _is_folder(name):
        return [File(name, reading)]
    folder = locate(name)
    wanted: list[File] = []
    others: list[str] = []
    for below in sorted(_names_below(folder), key=lambda below: below.split("/")):
        file = File(folder / below, reading)
        if any(part.startswith((".", "__MACOSX")) for part in below.split("/")):
            continue
        if _BOOKKEEPING.fullmatch(file.name):
            continue
        if is_data(file) and not _ABOUT_THE_DATA.fullmatch(file.name):
            wanted.append(file)
        else:
            others.append(file.place.name)
    if not wanted:
        raise InputError(
            f"{folder} holds no files whose suffix is that of such data. Name the files themselves."
        )
    if others:
        shown = ", ".join(others[:5]) + (", ..." if len(others) > 5 else "")
        log.warning(f"Passed over {len(others)} file(s) in {folder}: {shown}. Name a file to have it read.")
    return wanted


def files_by_split(
    given: Mapping[str, Sequence[Name]], reading: Reading, is_data: IsData
) -> dict[str, list[File]]:
    """A folder with files for train supplies every split, or under --val or --test only that one."""
    found: dict[str, list[File]] = {split: [] for split in given}
    for split, names in given.items():
        for name in names:
            files = list_files(name, reading, is_data)
            owners = [] if isinstance(name, File) or not _is_folder(name) else _splits_of(files, locate(name))
            if "train" not in owners:
                found[split] += files
                continue
            if split != "train" and split not in owners:
                raise InputError(
                    f"{name} has files for train, but none for {split}. Name the files for --{split}."
                )
            if split == "train" and 0 < 2 * owners.count("") <= len(owners):
                raise InputError(
                    f"{name} has files for train, and {files[owners.index('')]} belongs to no split by its "
                    "name. Name the files themselves, with --val and --test for those that are held out."
                )
            if split == "train" and set(owners) - {"train", ""}:
                log.info(f"The files in {name} go to the splits that their names give.")
            for file, owner in zip(files, owners, strict=True):
                if split in ("train", owner):
                    found[owner or split].append(file)
    return found


def one_file(name: Name, reading: Reading) -> File:
    """For the commands that read a single file. A folder must hold just one, as a saved data set does."""
    first, *others = list_files(name, reading, has_data_suffix)
    if others:
        raise InputError(f"{name} holds {len(others) + 1} data files, such as {first}. Name one of them.")
    return first


def _is_folder(name: str | Location) -> bool:
    return name != "-" and locate(name).is_dir()


def _names_below(folder: Location) -> list[str]:
    """Relative to the folder. A prepared corpus inside it is no input."""
    if isinstance(folder, Path):

        def refuse(error: OSError) -> None:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

        paths = (Path(below, name) for below, _, names in os.walk(folder, onerror=refuse) for name in names)
        names = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    else:
        names = folder.names_below()
    indexed = {name.rpartition("/")[0] for name in names if name.endswith(".idx")}
    corpora = tuple(
        name.removesuffix("manifest.json")
        for name in names
        if name.rpartition("/")[2] == "manifest.json" and name.rpartition("/")[0] in indexed
    )
    return [name for name in names if not name.startswith(corpora)]


def _splits_of(files: Sequence[File], folder: Location) -> list[str]:
    """As in train.csv, train/a.txt or train-00000-of-00002.parquet, or, if most are so, roc_train.csv."""
    exact = []
    loose = []
    configurations = set()
    for file in files:
        below = str(file.place).removeprefix(f"{folder}/").lower()
        parents = [part.removeprefix("partial-") for part in below.split("/")[:-1]]  # As the hub converts.
        stem = _SHARD_NUMBER.sub("", file.name.lower().split(".")[0])
        exact.append(next((_SPLITS[part] for part in (stem, *parents[::-1]) if part in _SPLITS), ""))
        words = {_SPLITS[word] for word in re.findall("[a-z]+", file.name.lower()) if word in _SPLITS}
        loose.append(exact[-1] or (words.pop() if len(words) == 1 else ""))
        if exact[-1] == "train" and file.suffix in (".parquet", ".arrow"):
            configurations.add("/".join(part for part in parents if part not in _SPLITS))
    if len(configurations) > 1:
        raise InputError(
            f"{folder} holds several data sets: {', '.join(sorted(configurations)[:10])}. Name the folder of "
            "each that you want."
        )
    return loose if mostly(list(map(bool, loose))) else exact
