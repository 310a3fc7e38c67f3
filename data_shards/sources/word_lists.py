"""The words by which probes select and perturb stories: a text file for each list, with an entry a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from longloom import configs
from longloom.data_shards.sources.files import File
from longloom.data_shards.text.clauses import WordLists
from longloom.errors import InputError, suggest

BUNDLED = Path(configs.__file__).parent / "probes"


def read_word_lists(folder: Path | None = None) -> WordLists:
    """The bundled lists, each replaced by a file of its name in `folder`."""
    files = {file.name: file for file in sorted(BUNDLED.glob("*.txt"))}
    if folder:
        own = [file for file in sorted(folder.glob("*")) if not file.name.startswith(".")]
        if not own:
            raise InputError(f"--words {folder} is no folder of word lists. Copy some from {BUNDLED}.")
        for file in own:
            if file.name.lower() not in files:
                raise InputError(f"{file} is none of the word lists. {suggest(file.name, files)}")
            files[file.name.lower()] = file
    return {name.removesuffix(".txt"): list(_entries(file)) for name, file in files.items()}


def _entries(file: Path) -> Iterator[tuple[str, ...]]:
    size = 2 if file.stem.lower().endswith(("-antonyms", "-opposites")) else 1
    for number, line in enumerate(File(file).lines(), 1):
        parts = [" ".join(part.lower().replace("’", "'").split()) for part in re.split("[,;\t]", line)]
        entry = tuple(filter(None, (part.strip('" ') for part in parts)))
        if entry and not entry[0].startswith("#"):
            if len(entry) != size:
                wanted = "a word, a comma and its replacement" if size == 2 else "one word or phrase"
                raise InputError(f"{file}, line {number}, is '{line[:60]}'. Write {wanted} on a line.")
            yield entry
