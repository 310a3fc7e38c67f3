"""A YAML file as its nodes. No value is built, so no tag can run code or open a file."""

from contextlib import suppress
from itertools import chain
from pathlib import Path

import yaml

from longloom.data_shards.sources.files import File
from longloom.errors import InputError

MAX_CHARACTERS = 200_000
MAX_NODES = 50_000


def file_named(name: str, beside: Path) -> Path | None:
    """None if there is none, also for a name that no file could have."""
    with suppress(OSError, RuntimeError, ValueError):
        path = beside / Path(name).expanduser()
        if path.is_file():
            return path
    return None


def read_yaml(path: Path) -> yaml.Node | None:
    lines = []
    size = 0
    for line in File(path).lines():
        lines.append(line)
        size += len(line) + 1
        if size > MAX_CHARACTERS:
            raise InputError(
                f"{path} is longer than {MAX_CHARACTERS:,} characters. Check that it is the file meant."
            )
    try:
        root = yaml.compose("\n".join(lines), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(
            f"{place}: this is not YAML ({getattr(error, 'problem', error)}). Mend it."
        ) from None
    waiting = [root]
    count = 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.CollectionNode):
            parts = list(chain(*node.value)) if isinstance(node, yaml.MappingNode) else node.value
            count += len(parts)
            if count > MAX_NODES:
                raise InputError(
                    f"{path} has more than {MAX_NODES:,} values, aliases included. Write it without them."
                )
            waiting += parts
    return root
