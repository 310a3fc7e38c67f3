"""The folder that receives a corpus: it ends up with the whole new corpus, or as it was."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from longloom.data_shards.corpus import FORMAT, MANIFEST, SPLITS
from longloom.data_shards.errors import InputError, NewerFormatError, RunError
from longloom.data_shards.locations import Location, copy_file, remove_folder, versions

_STAGING_PREFIX = ".preparing-"
_UPLOADING = ".uploading"  # Marks the remains of a broken upload as ours to replace.
_SHARD_FILE = re.compile(rf"(?:{'|'.join(SPLITS)})(?:-[a-z]+)?-\d+\.(?:tar|idx)")


@contextmanager
def staged(out: Location, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder. The corpus written there moves to `out` if the block succeeds."""
    if not isinstance(out, Path):
        with _staged_for_upload(out, overwrite) as folder:
            yield folder
        return
    created: list[Path] = []
    staging = None
    try:
        try:
            _existing_manifest(out)
            created = [folder for folder in (out, *out.parents) if not folder.exists()]
            out.mkdir(parents=True, exist_ok=True)
            staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=out))
        except OSError as error:
            raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None
        yield staging
        _commit(staging, out, overwrite)
    finally:
        if staging:
            shutil.rmtree(staging, ignore_errors=True)
        for folder in created:
            with suppress(OSError):  # Only an empty folder can be removed.
                folder.rmdir()


@contextmanager
def _staged_for_upload(out: Location, overwrite: bool) -> Iterator[Path]:
    try:
        _existing_manifest(out)
        (out / _UPLOADING).touch()  # A refusal should come before the work, not after it.
        if (out / MANIFEST).is_file() or len(versions(out)) == 1:
            (out / _UPLOADING).unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None
    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        yield Path(scratch)
        try:
            _upload(Path(scratch), out, overwrite)
        except OSError as error:
            raise RunError(f"Cannot upload to {out}: {error.strerror}. Run the command again.") from None


def _upload(staging: Path, out: Location, overwrite: bool) -> None:
    is_another = "fingerprint" in _check_overwrite(staging, out, overwrite)
    names = {path.name for path in staging.iterdir() if _SHARD_FILE.fullmatch(path.name)}
    (out / _UPLOADING).touch()
    if is_another:
        (out / MANIFEST).unlink()
        remove_folder(out / "cache")
    for path in out.iterdir():
        if _SHARD_FILE.fullmatch(path.name) and path.name not in names:
            path.unlink()
    for name in (*sorted(names), MANIFEST):
        copy_file(staging / name, out / name)
    (out / _UPLOADING).unlink()


def _existing_manifest(out: Location) -> dict[str, object] | None:
    if not out.exists() or (out.is_dir() and all(p.name.startswith(_STAGING_PREFIX) for p in out.iterdir())):
        return None
    if (out / _UPLOADING).is_file() and not (out / MANIFEST).is_file():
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


def _check_overwrite(staging: Path, out: Location, overwrite: bool) -> list[str]:
    """The keys in which the new manifest differs from the old, if it may."""
    old, new = _existing_manifest(out), FORMAT.read(staging / MANIFEST)
    differing = [key for key in ("fingerprint", "teacher") if old is not None and old.get(key) != new[key]]
    if old is not None and differing and not overwrite:
        key = differing[0]
        raise InputError(
            f"{out} holds another corpus (its {key} is {old.get(key)}, and this one's is {new[key]}). "
            "Choose another --out, or give --overwrite to replace it."
        )
    return differing


def _commit(staging: Path, out: Path, overwrite: bool) -> None:
    differing = _check_overwrite(staging, out, overwrite)
    names = {path.name for path in staging.iterdir() if _SHARD_FILE.fullmatch(path.name)}

    def move_in() -> None:
        if "fingerprint" in differing and (staging / MANIFEST).exists():
            (out / MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(out / "cache", ignore_errors=True)
        for path in out.iterdir():
            if _SHARD_FILE.fullmatch(path.name) and path.name not in names:
                path.unlink()
        # Equal content is moved in too, which repairs a damaged shard.
        for name in (*names, MANIFEST):
            with suppress(FileNotFoundError):
                (staging / name).replace(out / name)

    try:
        move_in()
    except KeyboardInterrupt:
        move_in()  # Past this point there is no old corpus to go back to.
        raise
    for abandoned in out.glob(_STAGING_PREFIX + "*"):
        shutil.rmtree(abandoned, ignore_errors=True)
