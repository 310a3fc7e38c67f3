"""The manual's commands and links match the product."""

import re

import pytest

from longloom.trainer.recipe_files import bundled_recipes, load_recipe
from tests.manual import PAGES, commands_of
from tests.released.surface import commands

SHOWN = [pytest.param(words, id=f"{name}:{words[1]}") for name in PAGES for words in commands_of(name)]


@pytest.mark.parametrize("words", SHOWN)
def test_a_command_and_its_options_exist_and_its_recipe_loads(words):
    [(called, command)] = [(own, command) for own, command in commands() if tuple(words[: len(own)]) == own]
    flags = {word.partition("=")[0] for word in words if word.startswith("--")}
    assert flags <= {flag for parameter in command.params for flag in parameter.opts}
    if called[1] == "train" and "/" in words[2] and not re.search(r"\$|\.yaml", words[2]):
        assert words[2] in bundled_recipes()
        load_recipe(words[2], [word for word in words[3:] if word not in flags])


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_a_file_and_a_heading(name):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text(encoding="utf-8")
    ):
        target = PAGES[name].parent / file if file else PAGES[name]
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
