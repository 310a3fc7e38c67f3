"""From the metrics that a user asks for to a checked list, in which a user's own is a `Plugin`."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from longloom.errors import InputError
from longloom.eval.metrics.custom import GivenMetric, UserMetric
from longloom.eval.metrics.definition import Definition
from longloom.eval.metrics.table import definition_of, entry_name, split_model
from longloom.plugins import Plugin, is_import_path
from longloom.storage.identity import is_folder

GivenMetrics = Iterable[GivenMetric] | GivenMetric

HOW_TO_NAME_ONES_OWN = "A metric of your own is named as my.module:name."


def split_names(metrics: GivenMetrics) -> list[GivenMetric]:
    """With each string parted at its commas, and without blanks. Nothing is imported."""
    if isinstance(metrics, str) or not isinstance(metrics, Iterable):
        metrics = [metrics]
    items: list[GivenMetric] = []
    for item in metrics:
        if isinstance(item, str) and not isinstance(item, Plugin):
            items += filter(None, "".join(item.split()).split(","))
        else:
            items.append(item)
    return items


def metric_names(metrics: GivenMetrics) -> list[str]:
    """Our names in lower case and users' metrics as plug-ins, each once. The plug-ins are loaded."""
    found: dict[str, str] = {}
    for item in split_names(metrics):
        metric = _spelt(item) if isinstance(item, str) and not is_import_path(item) else Plugin.of(item)
        name = metric_name(metric)
        earlier = found.setdefault(name.casefold(), metric)
        if not _is_same(earlier, metric):
            raise InputError(
                f"Two metrics are named '{name}': {earlier} and {metric}. Rename one, or give it another "
                "`name` attribute."
            )
    return list(found.values())


def _spelt(name: str) -> str:
    """A model's name keeps its case, and a folder's holds in any working folder."""
    bare, model = split_model(name)
    if "@" not in name:
        return name.lower()
    if not model:
        raise InputError(f"'{name}' names no model. Give one after the @, or drop the @.")
    if not definition_of(bare.lower()).fetch_model:
        raise InputError(f"'{bare}' takes no model. Only sr-N and mauve do, as in sr-1@{model}.")
    return f"{bare.lower()}@{Path(model).expanduser().resolve() if is_folder(model) else model}"


def _is_same(one: str, other: str) -> bool:
    if isinstance(one, Plugin) and isinstance(other, Plugin):
        return one.load() == other.load()
    return one == other


def metric_name(metric: str) -> str:
    """What an item of a checked list is reported under. A model goes by its short name."""
    if isinstance(metric, Plugin):
        return UserMetric(metric).name
    bare, model = split_model(metric)
    title = Path(model).name if Path(model).is_absolute() else Path(model.partition("@")[0]).name
    return f"{bare}@{re.sub(r'[^A-Za-z0-9_.-]', '-', title)}" if model else metric


def reported_names(metrics: GivenMetrics) -> list[str]:
    """For choosing among stored scores. An import path as plain text gives its last word, unloaded."""
    names = []
    for item in split_names(metrics):
        if isinstance(item, Plugin) or not isinstance(item, str):
            names.append(metric_name(Plugin.of(item)))
        elif is_import_path(item):
            names.append(item.rpartition(":")[2].rpartition(".")[2])
        else:
            names.append(metric_name(item))
    return names


def is_among(name: str, table: Sequence[Definition]) -> bool:
    return not name.endswith("-N") and any(metric.name == entry_name(name) for metric in table)


def nearest_name(name: str, table: Sequence[Definition], usual: Collection[str]) -> str | None:
    """The metric that a wrong name may stand for: one of the table's, or one of the `usual` names."""
    # The user's own N is worth keeping: `lr3` means lr-3, not the paper's lr-2.
    numbered = re.fullmatch(r"([a-z]+)[\W_]*0*([1-9][0-9]?)", name)
    for metric in table:
        stem = metric.name.removesuffix("-N")
        if stem == metric.name:
            if name in metric.other_names:
                return metric.name
        elif numbered and numbered[1] in (stem, *metric.other_names):
            return f"{stem}-{numbered[2]}"
    return next(iter(get_close_matches(name, usual, n=1)), None)


def unknown_metric(name: str, nearest: str | None, listing: str) -> InputError:
    offer = f" Did you mean '{nearest}'?" if nearest else ""
    return InputError(f"Unknown metric '{name}'.{offer} {listing} {HOW_TO_NAME_ONES_OWN}")
