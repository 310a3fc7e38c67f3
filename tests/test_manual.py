"""The manual's commands and links match the product."""

import re
import runpy

import pytest

import longloom
from longloom.configs import bundled_recipes
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.recipe_keys import known_keys
from tests.manual import PAGES, commands_of, readers_module
from tests.processes import ROOT
from tests.released.surface import commands

SHOWN = [pytest.param(words, id=f"{name}:{words[1]}") for name in PAGES for words in commands_of(name)]


@pytest.fixture(scope="module")
def own_module(tmp_path_factory):
    with readers_module(tmp_path_factory.mktemp("reader")):
        yield


@pytest.mark.parametrize("words", SHOWN)
def test_a_command_and_its_options_exist_and_its_recipe_loads(words, own_module):
    [(called, command)] = [(own, command) for own, command in commands() if tuple(words[: len(own)]) == own]
    flags = {word.partition("=")[0] for word in words if word.startswith("--")}
    assert flags <= {flag for parameter in command.params for flag in parameter.opts}
    if called[1] == "train" and "/" in words[2] and not re.search(r"\$|\.yaml", words[2]):
        assert words[2] in bundled_recipes()
        load_recipe(words[2], [word for word in words[3:] if word not in flags])


def anchors_of(page):
    headings = re.findall("^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links_of(page):
    """Each as the file that it leads to, and its anchor."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


@pytest.mark.parametrize("page", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_readme_leads_to_every_page():
    linked = {target.name for target, _ in links_of(PAGES["README.md"])}
    assert set(PAGES) - linked == {"README.md"}


def test_the_pages_that_the_code_names_exist():
    folders = ("benchmarks", "configs", "data_shards", "eval", "examples", "launch", "longloom", "trainer")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    text = "".join(
        file.read_text(encoding="utf-8") for file in files if file.suffix in (".py", ".yaml", ".md")
    )
    assert [page for page in re.findall(r"docs/[\w/-]+\.md", text) if not (ROOT / page).exists()] == []


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "Run `make docs`."


def test_the_reference_has_every_public_name_and_recipe_key():
    api, recipes = (PAGES[name].read_text(encoding="utf-8") for name in ("api.md", "recipes.md"))
    assert [name for name in longloom.__all__ if f"### `longloom.{name}`" not in api] == ["__version__"]
    assert [key for key in known_keys() if f"| `{key}`" not in recipes] == []
