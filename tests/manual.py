"""The manual's pages, and the commands and programs that they show."""

import re
import shlex
import sys
from contextlib import contextmanager

import pytest

from tests.processes import ROOT

PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))}


def commands_of(name):
    """Each as its words, without a comment or a redirection."""
    text = re.sub(r"\\\n", " ", PAGES[name].read_text(encoding="utf-8"))
    lines = re.findall(r"^ *(longloom [a-z].*)$", text, re.MULTILINE)
    return [shlex.split(line.partition(" > ")[0], comments=True) for line in lines]


def programs_of(name):
    return re.findall(r"```python\n(.*?)```", PAGES[name].read_text(encoding="utf-8"), re.DOTALL)


@contextmanager
def readers_module(folder):
    """The plug-ins on the page about extending, as the file `mine.py` that its commands name."""
    (folder / "mine.py").write_text("\n\n".join(programs_of("extending.md")), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield
    sys.modules.pop("mine", None)
