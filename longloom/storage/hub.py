"""Whether a model of the Hugging Face hub is on this machine already, and fetching one that is not."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from longloom.errors import InputError, first_line

log = logging.getLogger(__name__)

BACKBONE_FILES = ("model.safetensors", "config.json", "tokenizer.json")
TEACHER_FILES = ("modules.json", "model.safetensors")
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = f"{WEIGHTS}.index.json"
CHAT_TEMPLATE = "chat_template.jinja"
MODEL_CARD = "README.md"
_VOCABULARIES = (
    *("tokenizer.json", "merges.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("source.spm", "target.spm"),
)
TOKENIZER_FILES = (
    *_VOCABULARIES,
    *("vocab.json", "target_vocab.json", "added_tokens.json"),
    *("tokenizer_config.json", "special_tokens_map.json", CHAT_TEMPLATE),
)


def split_revision(name: str) -> tuple[str, str | None]:
    """A name on the hub may end in @ and a commit, a branch or a tag."""
    repository, _, revision = name.partition("@")
    return repository, revision or None


def is_commit(revision: str | None) -> bool:
    return re.fullmatch("[0-9a-f]{40}", revision or "") is not None


def pinned(name: str) -> str:
    """The name with the commit that it stands for on this machine, if the hub's cache has the model."""
    repository, revision = split_revision(name)
    if is_commit(revision):
        return name
    folder = cached_folder(name, ["config.json"]) or cached_folder(name, ["modules.json"])
    return f"{repository}@{folder.name}" if folder else name


def why_not_fetched(name: str, error: BaseException) -> str:
    """The cause and the remedy, for an error of the hub's client or of a library that calls it."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    cause: BaseException | None = error
    while cause and not isinstance(cause, GatedRepoError | RepositoryNotFoundError):
        cause = cause.__cause__
    if isinstance(cause, GatedRepoError):
        return (
            f"It is gated. Accept its terms at https://huggingface.co/{split_revision(name)[0]}, and set "
            "HF_TOKEN to a token of that account, on every node."
        )
    if cause:
        return "The hub knows no such model. Check its name or, if it is private, set HF_TOKEN."
    return f"{first_line(error).rstrip('.')}. Check its name, or give a folder that holds the model."


@contextmanager
def quietly() -> Iterator[None]:
    """Use a model without the progress bars and notices of `transformers`, whose settings then return."""
    import transformers

    settings: Any = transformers.logging
    verbosity = settings.get_verbosity()
    has_bars = settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if has_bars:
            settings.enable_progress_bar()


def cached_folder(name: str, files: Iterable[str]) -> Path | None:
    """Its folder in the hub's cache, if that has all the files. No request is made."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = split_revision(name)
    try:
        found = [try_to_load_from_cache(repository, file, revision=revision) for file in files]
    except ValueError:  # Not a name that the hub could have.
        return None
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def weight_files(folder: Path) -> list[Path]:
    """Where a model's weights should be: in one file, or in the shards that an index names."""
    index = folder / WEIGHTS_INDEX
    if (folder / WEIGHTS).exists() or not index.exists():
        return [folder / WEIGHTS]
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        for name in names:
            if Path(name).name != name or name == "..":
                raise ValueError(f"'{name}' is not the name of a file in this folder")
        return sorted(folder / name for name in names)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{index} is damaged ({error}). Restore it from a copy.") from None


def cached_backbone(name: str, weights: bool = True) -> Path | None:
    """Its folder in the hub's cache, if that has its configuration, a tokenizer and any weights wanted."""
    folder = cached_folder(name, ["config.json"])
    if folder is None or not any((folder / file).exists() for file in _VOCABULARIES):
        return None
    return folder if not weights or all(file.exists() for file in weight_files(folder)) else None


def fetch_backbone(name: str, weights: bool = True) -> Path:
    """Neither code nor pickled weights are fetched."""
    from huggingface_hub import snapshot_download

    repository, revision = split_revision(name)
    # These first, so that a download which is cut short never looks whole to `cached_backbone`.
    small = [*TOKENIZER_FILES, MODEL_CARD, "generation_config.json"]
    first = snapshot_download(repository, revision=revision, allow_patterns=small)
    wanted = [WEIGHTS, WEIGHTS_INDEX, "model*-of-*.safetensors"] if weights else []
    commit = Path(first).name
    return Path(snapshot_download(repository, revision=commit, allow_patterns=["config.json", *wanted]))


def fetch_if_left_out(folder: Path, file: str, remedy: str) -> bool:
    """Whether a model has the file. In the hub's cache, an earlier download may have passed over it.

    The hub is asked once at most, as the cache remembers that a commit has no such file.
    """
    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    kind, _, name = folder.parent.parent.name.partition("--")
    if (folder / file).exists() or (kind, folder.parent.name) != ("models", "snapshots"):
        return (folder / file).exists()
    repository = name.replace("--", "/")
    place: dict[str, Any] = {"revision": folder.name, "cache_dir": folder.parents[2]}
    listed = None
    with suppress(Exception):  # Older clients keep no list of a commit's files.
        listed = file in {entry.path for entry in huggingface_hub.get_cached_repo_tree(repository, **place)}
    if listed is False or huggingface_hub.try_to_load_from_cache(repository, file, **place) is not None:
        return False
    try:
        huggingface_hub.hf_hub_download(repository, file, **place)
    except RemoteEntryNotFoundError:
        return False
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        if listed:
            raise InputError(
                f"{repository} has a {file} that is not on this machine, and it cannot be fetched "
                f"({first_line(error).rstrip('.')}). Run `hf download {repository} {file} --revision "
                f"{folder.name}` where the hub can be reached. {remedy}"
            ) from None
        log.warning("The hub cannot be asked whether %s has a %s, so none is used.", repository, file)
        return False
    return True
