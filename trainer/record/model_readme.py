"""What an exported model says of itself: a card for people, and the file by which MLflow loads it."""

import hashlib
import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import yaml

from longloom.storage.formats import write_text
from longloom.storage.locations import Location, read_from
from longloom.trainer.record.card import Card
from longloom.trainer.record.mlflow_model import mlflow_description
from longloom.trainer.record.trained_on import describe_trained_on

log = logging.getLogger(__name__)

README, SPARE_README = "README.md", "README.longloom.md"
_OUR_PART = re.compile(r"<!-- longloom (\w+): .*? -->\n(.*)<!-- end of longloom \1 -->\n?", re.DOTALL)
_PLACE = re.compile(r"/|~|[A-Za-z][\w+]*://")


class Figure(NamedTuple):
    place: str
    """Where it was measured, and with which settings if they are not the model's."""
    metric: str
    value: float | None
    note: str = ""
    """Its signature or, without a value, the reason."""


def describe_export(
    folder: Location, recipe: Mapping[str, Any], models: Mapping[str, str], figures: Iterable[Figure]
) -> None:
    """`models` has the identity of each model that the recipe names, by its key."""
    card = Card.read(folder)
    table = [
        f"{place:<22} {metric:<20} {'n/a' if value is None else f'{value:.4g}':<10} {_without_paths(note)}"
        for place, metric, value, note in figures
    ]
    shared = _shareable({**recipe, "cluster": None}, models)
    blocks = [
        f"# A Longloom model for {card.purpose}",
        f"The weights are those of step {card.step} of the task `{card.task}`. "
        "`longloom.json` has the model's settings, and `mlflow.pyfunc.load_model` opens this folder.",
        "## Data",
        f"It was trained on the corpus `{card.corpus_fingerprint}`, which is `data` in the recipe. "
        "The terms of that corpus, and of any model that it started from, apply.",
        describe_trained_on(folder),
        "## Metrics",
        _verbatim("\n".join(map(str.rstrip, table))) if table else "None has been recorded.",
        "## Limits",
        "\n".join(f"- {limit}" for limit in card.limits())
        + "\n- The figures are of one seed, and of text like its corpus.",
        "## Recipe",
        "Folders stand here by their last name, and a model in a folder also by a digest of its files.",
        _verbatim(yaml.safe_dump(shared, sort_keys=False, allow_unicode=True), "yaml"),
    ]
    write_text(folder / "MLmodel", yaml.safe_dump(mlflow_description()))
    _write_card(folder, "\n\n".join(blocks) + "\n")


def _write_card(folder: Location, text: str) -> None:
    """Only text that is still as we wrote it is replaced. What the user has put around it stays."""
    checksum = _checksum(text)
    part = (
        f"<!-- longloom {checksum}: this part is kept up to date. Write above or below it. -->\n"
        f"{text}<!-- end of longloom {checksum} -->\n"
    )
    for name in (README, SPARE_README):
        updated = _with_part(read_from(folder / name), part)
        if updated is not None:
            if name != README and not (folder / name).exists():
                log.info("%s may hold your edits, so the model's card is now %s.", folder / README, name)
            write_text(folder / name, updated)
            return
    log.warning("The card in %s is out of date. Delete %s, or undo your edits to it.", folder, SPARE_README)


def _with_part(content: bytes, part: str) -> str | None:
    try:
        old = content.decode().replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None
    found = _OUR_PART.search(old)
    if found and _checksum(found[2]) == found[1]:
        return old[: found.start()] + part + old[found.end() :]
    return None if old else part


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _shareable(section: Mapping[str, Any], models: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    """With no path or address, which would tell of the user's machines."""
    found = dict(section)
    for key, value in section.items():
        if isinstance(value, dict):
            found[key] = _shareable(value, models, f"{key}.")
        elif isinstance(value, str) and _PLACE.match(value):
            found[key] = models.get(prefix + key) or value.rstrip("/").rpartition("/")[2]
    return found


def _without_paths(signature: str) -> str:
    """Evaluations of version 1 name a teacher in a folder by its path."""
    return re.sub(r"(?<=:)/[^|]*/", "", signature)


def _verbatim(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
