"""Whether a model of the Hugging Face hub is on this machine already, and fetching one that is not."""

import json
from collections.abc import Iterable
from pathlib import Path

from longloom.data_shards.errors import InputError

BACKBONE_FILES = ("model.safetensors", "config.json", "tokenizer.json")
TEACHER_FILES = ("modules.json", "model.safetensors")
WEIGHTS = "model.safetensors"
_WEIGHTS_INDEX = f"{WEIGHTS}.index.json"
_VOCABULARIES = (
    *("tokenizer.json", "merges.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("source.spm", "target.spm"),
)
_TOKENIZER_SETTINGS = ("vocab.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


def cached_folder(name: str, files: Iterable[str]) -> Path | None:
    """Its folder in the hub's cache, if that has all the files. No request is made."""
    from huggingface_hub import try_to_load_from_cache

    found = [try_to_load_from_cache(name, file) for file in files]
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def weight_files(folder: Path) -> list[Path]:
    """Where a model's weights should be: in one file, or in the shards that an index names."""
    index = folder / _WEIGHTS_INDEX
    if (folder / WEIGHTS).exists() or not index.exists():
        return [folder / WEIGHTS]
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        if outside := [name for name in names if Path(name).name != name or name == ".."]:
            raise ValueError(f"'{outside[0]}' is not the name of a file in this folder")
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

    # These first, so that a download which is cut short never looks whole to `cached_backbone`.
    snapshot_download(name, allow_patterns=[*_VOCABULARIES, *_TOKENIZER_SETTINGS])
    wanted = [WEIGHTS, _WEIGHTS_INDEX, "model*-of-*.safetensors"] if weights else []
    return Path(snapshot_download(name, allow_patterns=["config.json", *wanted]))
