"""The lists of first names that become placeholders."""

import re
from pathlib import Path

from longloom.data_shards.sources.files import File
from longloom.errors import InputError


def read_names(path: Path) -> tuple[str, ...]:
    """A list with one name a line, sorted. Lines that start with # are comments."""
    names = set()
    for number, line in enumerate(File(path).lines(), 1):
        name = line.strip().strip(",;\t").strip('"')
        if not name or name.startswith("#"):
            continue
        if re.search(r"[\d,;\t]", name) or len(name) > 40:
            raise InputError(f"{path}, line {number}: '{name[:40]}' is not a name. Give one name a line.")
        names.add(name.title() if name.islower() or name.isupper() else name)
    if not names:
        raise InputError(f"{path} holds no names. Give one name a line.")
    return tuple(sorted(names))
