"""Whether a model of the Hugging Face hub is on this machine already."""

from collections.abc import Iterable
from pathlib import Path

BACKBONE_FILES = ("model.safetensors", "config.json", "tokenizer.json")
TEACHER_FILES = ("modules.json", "model.safetensors")


def cached_folder(name: str, files: Iterable[str]) -> Path | None:
    """Its folder in the hub's cache, if that has all the files. No request is made."""
    from huggingface_hub import try_to_load_from_cache

    found = [try_to_load_from_cache(name, file) for file in files]
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None
