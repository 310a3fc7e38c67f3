"""A YAML file as its nodes. No value is built, so no tag can run code or open a file."""

from contextlib import suppress
from pathlib import Path

import yaml

from longloom.data_shards.sources.files import File
from longloom.errors import InputError

MAX_CHARACTERS = 200_000
MAX_NODES = 50_000


def file_named(name: str, beside: Path) -> Path | None:
    """None if there is none, also for a name that no file could have."""
    with suppress(OSError, RuntimeError, ValueError):
        if (path := beside / Path(name).expanduser()).is_file():
            return path
    return None


def read_yaml(path: Path) -> yaml.Node | None:
    lines, size = [], 0
    for line in File(path).lines():
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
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
    waiting, count = [root], 0
    while waiting:
        if isinstance(node := waiting.pop(), yaml.CollectionNode):
            parts = (
                [part for pair in node.value for part in pair]
                if isinstance(node, yaml.MappingNode)
                else node.value
            )
            if (count := count + len(parts)) > MAX_NODES:
                raise InputError(
                    f"{path} has more than {MAX_NODES:,} values, aliases included. Write it without them."
                )
            waiting += parts
    return root
