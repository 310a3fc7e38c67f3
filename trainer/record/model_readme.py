"""What an exported model says of itself: a card for people, and the file by which MLflow loads it."""

import hashlib
import json
import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from longloom.data_shards.text.languages import base_language
from longloom.storage.formats import write_text
from longloom.storage.hub import MODEL_CARD
from longloom.storage.locations import Location, read_from
from longloom.trainer.recipe import as_list
from longloom.trainer.record.card import Card
from longloom.trainer.record.front_matter import checksums, with_metadata
from longloom.trainer.record.listing import SPARE_CARD, Listed, Listing, lineage, starts_from_a_model
from longloom.trainer.record.mlflow_model import mlflow_description
from longloom.trainer.record.trained_on import describe_trained_on

log = logging.getLogger(__name__)

_OUR_PART = re.compile(r"<!-- longloom (\w+): .*? -->\n(.*)<!-- end of longloom \1 -->\n?", re.DOTALL)
_NOTES = re.compile(r"^<!-- for the next update: (.*) -->\n\Z", re.MULTILINE)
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
    listing = card.listing(folder) if isinstance(card, Listed) else Listing()
    figures, notes = list(figures), _last_notes(folder)
    start = recipe if listing.has_backbone else {"init": recipe.get("init")}
    origin = notes.get("origin", {})  # The run may have moved to where its first model is not.
    if "license" not in origin:
        origin |= lineage(start)
    metadata = _metadata(listing, origin, recipe, figures)
    noted = json.dumps({"origin": origin, "written": checksums(metadata)}).replace(">", "\\u003e")
    table = [
        f"{place:<22} {metric:<20} {'n/a' if value is None else f'{value:.4g}':<10} {_without_paths(note)}"
        for place, metric, value, note in figures
    ]
    shared = _shareable({**recipe, "cluster": None}, models)
    blocks = [
        f"# A Longloom model for {card.purpose}",
        f"The weights are those of step {card.step} of the task `{card.task}`. "
        "`longloom.json` has the model's settings, and `mlflow.pyfunc.load_model` opens this folder.",
        _describe_origin(origin, starts_from_a_model(start)),
        *(["## Usage"] if listing.usage else []),
        *(f"{sentence}\n\n{_verbatim(code, 'python')}" for sentence, code in listing.usage),
        "## Data",
        f"It was trained on the corpus `{card.corpus_fingerprint}`, which is `data` in the recipe. "
        "The terms of that corpus, and of any model that it started or learnt from, apply.",
        describe_trained_on(folder),
        "## Metrics",
        _verbatim("\n".join(map(str.rstrip, table))) if table else "None has been recorded.",
        "## Limits",
        "\n".join(f"- {limit}" for limit in card.limits())
        + "\n- The figures are of one seed, and of text like its corpus.",
        "## Recipe",
        "Folders stand here by their last name, and a model in a folder also by a digest of its files.",
        _verbatim(yaml.safe_dump(shared, sort_keys=False, allow_unicode=True), "yaml"),
        f"<!-- for the next update: {noted} -->",
    ]
    write_text(folder / "MLmodel", yaml.safe_dump(mlflow_description()))
    _write_card(folder, "\n\n".join(blocks) + "\n", metadata, notes.get("written", {}))


def _metadata(
    listing: Listing, origin: Mapping[str, Any], recipe: Mapping[str, Any], figures: Sequence[Figure]
) -> dict[str, Any]:
    """The hub's keys. Those that are not known are left out."""
    languages = dict.fromkeys(map(base_language, listing.languages))
    has_adapter = (recipe.get("lora") or {}).get("rank")
    results: dict[str, list[dict[str, Any]]] = {}
    for place, metric, value, note in figures:
        if value is not None and math.isfinite(value):
            signature = {"config": _without_paths(note)} if note else {}
            results.setdefault(place, []).append(
                {"type": metric, "value": float(f"{value:.4g}"), **signature}
            )
    index = [
        {
            "task": {"type": listing.pipeline_tag or "other"},
            "dataset": {"name": place, "type": "longloom-corpus", "config": place},
            "metrics": metrics,
        }
        for place, metrics in results.items()
    ]
    metadata = {
        **origin,
        "base_model_relation": "base_model" in origin and "finetune",  # An adapter comes merged.
        "language": [code for code in languages if re.fullmatch("[a-z]{2,3}", code) and code != "und"],
        "library_name": listing.library_name,
        "pipeline_tag": listing.pipeline_tag,
        "tags": ["longloom", *listing.tags, *(["lora"] if has_adapter else [])],
        "model-index": index and [{"name": _last_name(recipe.get("out") or "model"), "results": index}],
    }
    return {key: value for key, value in metadata.items() if value}


def _describe_origin(origin: Mapping[str, Any], has_origin: bool) -> str:
    base = f"`{origin['base_model']}`" if "base_model" in origin else "another model"
    if "license" in origin:
        licence = origin.get("license_name") or ", ".join(as_list(origin["license"]))
        return f"It comes from {base}, and takes over the licence `{licence}`."
    if has_origin:
        return f"It comes from {base}, whose licence Longloom could not find. So it names none."
    return "It was trained from random weights, and so takes over no licence."


def _last_notes(folder: Location) -> dict[str, Any]:
    """What we noted in the card that we wrote last."""
    for name in (MODEL_CARD, SPARE_CARD):
        part = _our_part(_text_of(folder / name) or "")
        if part:
            found = _NOTES.search(part[2])
            return json.loads(found[1]) if found else {}
    return {}


def _write_card(folder: Location, text: str, metadata: Mapping[str, Any], written: Mapping[str, str]) -> None:
    """Only text that is still as we wrote it is replaced. What the user has put around it stays."""
    checksum = _checksum(text)
    part = (
        f"<!-- longloom {checksum}: this part is kept up to date. Write above or below it. -->\n"
        f"{text}<!-- end of longloom {checksum} -->\n"
    )
    for name in (MODEL_CARD, SPARE_CARD):
        old = _text_of(folder / name)
        found = _our_part(old or "")
        if old and found:
            card = with_metadata(old[: found.start()] + part + old[found.end() :], metadata, written)
        elif old == "":
            card = with_metadata(part, metadata, {})
        else:
            continue
        if name == SPARE_CARD and not (folder / name).exists():
            log.info("%s may hold your edits, so the model's card is now %s.", folder / MODEL_CARD, name)
        write_text(folder / name, card)
        return
    log.warning("The card in %s is out of date. Delete %s, or undo your edits to it.", folder, SPARE_CARD)


def _text_of(file: Location) -> str | None:
    """Empty if there is no such file, and None if it is not in UTF-8."""
    try:
        return read_from(file).decode().replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None


def _our_part(card: str) -> re.Match[str] | None:
    found = _OUR_PART.search(card)
    return found if found and _checksum(found[2]) == found[1] else None


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _shareable(section: Mapping[str, Any], models: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    """With no path or address, which would tell of the user's machines."""
    found = dict(section)
    for key, value in section.items():
        if isinstance(value, dict):
            found[key] = _shareable(value, models, f"{key}.")
        elif isinstance(value, str) and _PLACE.match(value):
            found[key] = models.get(prefix + key) or _last_name(value)
        elif key == "metrics" and isinstance(value, list):  # Such as sr-1@FOLDER.
            found[key] = [re.sub(r"(?<=@)[/~.].*/(?=.)", "", name) for name in value]
    return found


def _last_name(place: str) -> str:
    return place.rstrip("/").rpartition("/")[2]


def _without_paths(signature: str) -> str:
    """Evaluations of version 1 name a teacher in a folder by its path."""
    return re.sub(r"(?<=:)/[^|]*/", "", signature)


def _verbatim(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
