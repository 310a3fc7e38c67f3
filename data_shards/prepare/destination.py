"""The folder that receives a corpus: it ends up with the whole new corpus, or as it was.

Nothing is deleted there but what the old manifest lists, and the cache files that are named after that.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus import FORMAT, MANIFEST
from longloom.data_shards.corpus.in_use import READERS, CorpusInUse, check_leases_ended, without_readers
from longloom.errors import InputError, NewerFormatError, RunError, reason_of
from longloom.storage.formats import Format, check_writable, set_mode
from longloom.storage.identity import is_folder_identity, mark_of, model_identity
from longloom.storage.lease import is_held, lease
from longloom.storage.locations import Location, copy_file, read_from
from longloom.storage.outputs import CORPUS, check_output

# While one corpus gives way to another there is no manifest, and this file lists the shards of both.
_UNFINISHED = ".uploading"
_UNFINISHED_FORMAT = Format("longloom-unfinished-corpus", 1)
_STAGING_PREFIX = ".preparing-"
_STAGING_LEASE = ".prepare.lock"
_SHARD_FILE = re.compile(r"\w[\w-]*\.(?:tar|idx)", re.ASCII)
_VOCABULARY_FILES = ("vocabulary.json", "sentencepiece.model")

Manifest = dict[str, Any]


def check_destination(out: Location, inputs: Sequence[Path] = ()) -> Location:
    """Refuse a place that holds anything but a corpus. Returns it with its links followed."""
    with _refusing(out):
        shards = sorted(_files(_existing_manifest(out)))
        return check_output(out, "prepare", inputs=inputs, overwrite=True, holds=shards, becomes=CORPUS).path


@contextmanager
def _refusing(out: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {reason_of(error)}. Choose another --out.") from None


@contextmanager
def staged(out: Location, overwrite: bool, inputs: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder. The corpus written there moves to `out` if the block succeeds."""
    out = check_destination(out, inputs)
    with ExitStack() as cleanup:
        with _refusing(out):
            if overwrite and _existing_manifest(out):
                with without_readers(out):
                    pass
            staging = cleanup.enter_context(_scratch_folder(out))
        yield staging
        try:
            _commit(staging, out, overwrite)
        except OSError as error:
            raise RunError(f"Cannot store the corpus in {out}: {reason_of(error)}. Run it again.") from None


@contextmanager
def _scratch_folder(out: Location) -> Iterator[Path]:
    if not isinstance(out, Path):
        check_writable(out)
        with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
            yield Path(scratch)
        return
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=out) as scratch,
            lease(Path(scratch, _STAGING_LEASE)),
        ):
            yield Path(scratch)
    finally:
        for folder in created:
            with suppress(OSError):  # Only an empty folder can be removed.
                folder.rmdir()


def _existing_manifest(out: Location) -> Manifest | None:
    if not out.exists() or ((out / _UNFINISHED).is_file() and not (out / MANIFEST).is_file()):
        return None
    if out.is_dir() and all(path.name.startswith((_STAGING_PREFIX, READERS)) for path in out.iterdir()):
        return None
    try:
        return FORMAT.read(out / MANIFEST)
    except NewerFormatError as error:
        raise NewerFormatError(f"{error} It is left alone, even with --overwrite.") from None
    except InputError:
        raise InputError(
            f"{out} exists and is not a corpus that this Longloom can read, so it is left alone, even with "
            "--overwrite. Choose a new or empty folder for --out."
        ) from None


def _commit(staging: Path, out: Location, overwrite: bool) -> None:
    old = _existing_manifest(out)
    new = FORMAT.read(staging / MANIFEST)
    for key in ("fingerprint", "teacher"):
        if old is not None and not _is_same(key, old, new) and not overwrite:
            raise InputError(
                f"{out} holds another corpus (its {key} is {old.get(key)}, and this one's is {new[key]}). "
                "Choose another --out, or give --overwrite to replace it."
            )
    if old is not None and old.get("fingerprint") == new["fingerprint"]:
        for name in sorted(_files(new)):  # Equal content repairs a damaged shard, and harms no reader.
            _move(staging / name, out / name)
        if old != new:
            with without_readers(out):
                _move(staging / MANIFEST, out / MANIFEST)
        (out / _UNFINISHED).unlink(missing_ok=True)
    else:
        with without_readers(out):
            _replace(staging, out, old, new)
    if isinstance(out, Path):
        _remove_abandoned(out, staging)


def _is_same(key: str, old: Manifest, new: Manifest) -> bool:
    """A teacher in a folder is the same under any name."""
    if key == "teacher" and is_folder_identity(new[key]):
        return mark_of(model_identity(str(old.get(key)))) == mark_of(new[key])
    return old.get(key) == new[key]


def _replace(staging: Path, out: Location, old: Manifest | None, new: Manifest) -> None:
    earlier = _files(old) | _unfinished_files(out, new)
    wanted = _files(new)
    in_the_way = sorted((wanted - earlier) & {path.name for path in out.iterdir()})
    if in_the_way:
        raise InputError(
            f"{out / in_the_way[0]} is no part of the corpus there, and the new one needs its name. "
            "Move it, or choose another --out."
        )
    _UNFINISHED_FORMAT.write(out / _UNFINISHED, {"files": sorted(earlier | wanted)})
    if old is not None:
        _withdraw_manifest(out, staging)

    def move_in() -> None:
        for name in earlier - wanted:
            (out / name).unlink(missing_ok=True)
        for name in (*sorted(wanted), MANIFEST):
            if (staging / name).exists():
                _move(staging / name, out / name)
        (out / _UNFINISHED).unlink(missing_ok=True)

    try:
        move_in()
    except KeyboardInterrupt:
        if isinstance(out, Path):  # There is no old corpus to go back to, and renaming takes a moment.
            move_in()
        raise
    if old is not None:
        _remove_caches(out / "cache", old, new)


def _withdraw_manifest(out: Location, staging: Path) -> None:
    """A job takes its lease before it opens the manifest. So it finds none, or is seen here."""
    backup = staging / "manifest.old"
    copy_file(out / MANIFEST, backup)
    if isinstance(out, Path):
        set_mode(staging / MANIFEST, (out / MANIFEST).stat().st_mode)
    (out / MANIFEST).unlink()
    try:
        check_leases_ended(out)
    except (CorpusInUse, KeyboardInterrupt):
        _move(backup, out / MANIFEST)
        (out / _UNFINISHED).unlink()
        raise


def _move(file: Path, target: Location) -> None:
    if not isinstance(target, Path):
        copy_file(file, target)
        return
    if target.exists():
        set_mode(file, target.stat().st_mode)
    file.replace(target)


def _shards(manifest: Manifest | None, key: str) -> set[str]:
    """That key of every shard. A damaged manifest vouches for none."""
    try:
        return {str(shard[key]) for split in (manifest or {})["shards"].values() for shard in split}
    except (AttributeError, KeyError, TypeError):
        return set()


def _files(manifest: Manifest | None) -> set[str]:
    stems = {name.removesuffix(".tar") for name in _shards(manifest, "name") if _SHARD_FILE.fullmatch(name)}
    return {stem + suffix for stem in stems for suffix in (".tar", ".idx")}


def _unfinished_files(out: Location, new: Manifest) -> set[str]:
    if not (out / _UNFINISHED).is_file():
        return set()
    if not read_from(out / _UNFINISHED):  # Longloom 0.1.0 left it empty.
        return _files(new)
    return set(filter(_SHARD_FILE.fullmatch, _UNFINISHED_FORMAT.read(out / _UNFINISHED)["files"]))


def _remove_caches(cache: Location, old: Manifest, new: Manifest) -> None:
    """The teachers' embeddings of the shards that are gone, and the old corpus's vocabularies."""
    gone = {checksum for checksum in _shards(old, "sha256") - _shards(new, "sha256") if len(checksum) == 64}
    emptied = []
    for folder in cache.glob("teacher-v*"):
        for name in [file.name for file in folder.glob("*.safetensors")]:
            if name[:64] in gone:
                (folder / name).unlink(missing_ok=True)
        emptied.append(folder)
    for folder in cache.glob("vocabulary-v*"):
        if f"-{old.get('fingerprint')}-" in folder.name:
            for name in _VOCABULARY_FILES:
                (folder / name).unlink(missing_ok=True)
            emptied.append(folder)
    for folder in (*emptied, cache):
        if isinstance(folder, Path):
            with suppress(OSError):  # Only an empty folder can be removed.
                folder.rmdir()


def _remove_abandoned(out: Path, own: Path) -> None:
    """The scratch folders of commands that were killed."""
    for folder in out.glob(_STAGING_PREFIX + "*"):
        is_scratch = (folder / "pool.sqlite").exists()
        if folder != own and is_scratch and not is_held(folder / _STAGING_LEASE):
            shutil.rmtree(folder, ignore_errors=True)
