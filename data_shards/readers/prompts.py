"""A file with a prompt on each line."""

import logging
from pathlib import Path

from longloom.data_shards.accents import join_accents
from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.story_lines import has_title
from longloom.data_shards.readers.text import read_lines

log = logging.getLogger(__name__)


def read_prompts(path: Path, encoding: str | None = None) -> list[str]:
    """No line before the last prompt is skipped, because the n-th story belongs to the n-th line."""
    prompts = [" ".join(join_accents(line).split()) for line in read_lines(path, encoding)]
    while prompts and not prompts[-1]:
        prompts.pop()
    if not prompts:
        raise InputError(f"{path} holds no prompt. Write one a line.")
    if "" in prompts:
        raise InputError(
            f"{path}, line {prompts.index('') + 1}: the prompt is empty. Fill or delete the line."
        )
    if has_title(prompts):
        log.warning(f"{path}, line 1: {prompts[0]!r} counts as a prompt. Remove it if it is a title.")
    return prompts
