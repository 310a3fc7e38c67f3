"""What an exported model says of itself: a card for people, and the file by which MLflow loads it."""

import json
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml

from longloom.data_shards.locations import Location
from longloom.data_shards.stored import write_text
from longloom.trainer.models.card import Card, JudgeCard, StoryCard, TranslationCard


def describe_export(folder: Location, recipe: str, figures: Iterable[tuple[str, str, float, str]]) -> None:
    """`recipe` is its YAML. A figure is (where it was measured, metric, value, signature)."""
    card = Card.read(folder)
    table = [
        f"{place:<22} {metric:<20} {value:<10.4g} {signature}".rstrip()
        for place, metric, value, signature in figures
    ]
    blocks = [
        f"# A Longloom model for {card.purpose}",
        f"The weights are those of step {card.step} of the task `{card.task}`. "
        "`longloom.json` has the model's settings, and `mlflow.pyfunc.load_model` opens this folder.",
        "## Data",
        f"It was trained on the corpus `{card.corpus_fingerprint}`, which is `data` in the recipe. "
        "The terms of that corpus, and of any model that it started from, apply.",
        "## Metrics",
        _verbatim("\n".join(table)) if table else "None has been recorded.",
        "## Limits",
        "\n".join(f"- {limit}" for limit in _limits(card)),
        "## Recipe",
        _verbatim(recipe, "yaml"),
    ]
    write_text(folder / "README.md", "\n\n".join(blocks) + "\n")
    write_text(folder / "MLmodel", yaml.safe_dump(_for_mlflow(card)))


def _verbatim(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _limits(card: Card) -> Iterator[str]:
    yield f"Its window is {card.max_tokens} tokens."
    if isinstance(card, TranslationCard):
        yield f"It has seen passages of up to {card.most_sentences} sentence(s). Longer ones are split."
        yield "Its translations may leave out, add or repeat words."
    if isinstance(card, StoryCard | JudgeCard):
        yield f"The style of its corpus is: {card.conventions.describe()}."
    if isinstance(card, StoryCard):
        yield "Its stories may be incoherent, false or offensive, and may repeat its training data."
    if isinstance(card, JudgeCard):
        yield f"It knows only the faults in {card.aspect} that its training showed it."
    yield "The figures are of one seed, and of text like its corpus."


def _for_mlflow(card: Card) -> Mapping[str, Any]:
    flavour = {"loader_module": "longloom.pyfunc", "python_version": platform.python_version()}
    texts = json.dumps([{"type": "string", "required": True}])
    signature = {"inputs": texts, "outputs": None, "params": None}
    if isinstance(card, StoryCard):  # MLflow passes on only the parameters that are named here.
        types = {"seed": "long", "max_tokens": "long", "top_p": "double", "temperature": "double"}
        given = vars(card.sampling)
        signature["params"] = json.dumps(
            [{"name": n, "type": t, "default": given[n], "shape": None} for n, t in types.items()]
        )
    return {"flavors": {"python_function": flavour}, "signature": signature}
