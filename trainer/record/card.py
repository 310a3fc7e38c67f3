"""`longloom.json`: what a stored model must remember beside its weights."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import TypeAdapter, ValidationError

from longloom.errors import InputError
from longloom.plugins import Allowed, is_import_path, required_plugin
from longloom.storage.formats import Format
from longloom.storage.identity import folder_identity, is_folder
from longloom.storage.locations import Location, is_writable, locate
from longloom.storage.node_cache import local_folder
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.adapter import ADAPTER
from longloom.trainer.record.checkpoint_files import is_optimizer
from longloom.trainer.record.merge import merged_copy
from longloom.trainer.registry import built_in_task

# Version 2 names other models by identity, not by path. Version 3 adds users' tasks and decoding rules.
# Version 4 adds fine-tuned translators, and a translator's beam and context.
# Version 5 adds what HINT's heads read, the judge of coherence, and Longloom's own decoding rules.
MODEL_FORMAT = Format("longloom-model", 5)
_GIVE_A_RUN = "Give a run folder, or its model/ folder."
CARD = "longloom.json"


@dataclass(frozen=True, kw_only=True)
class Card:
    """What every model has. A task's `card_class` may add to it."""

    task: str
    step: int
    corpus_fingerprint: str
    max_tokens: int
    metrics: list[str]
    """What `evaluate` computes unless told otherwise."""
    base: str = ""
    """For a user's task, the one of Longloom's that it derives from."""
    keys: dict[str, Any] = field(default_factory=dict)
    """For a user's task, the values of its own keys and, with a network of its own, of the recipe's."""

    purpose: ClassVar[str] = "a task of its author's (`longloom.load`)"

    @property
    def built_in(self) -> str:
        """The name of Longloom's task, or class, that says how the model is stored."""
        return self.base or self.task

    def write(self, folder: Location) -> None:
        MODEL_FORMAT.write(folder / CARD, self.to_json())

    @classmethod
    def read(cls, folder: Location) -> Self:
        """The card of the model's own task. Called on a subclass, it refuses a model of another kind.

        It imports nothing that the file names.
        """
        content = MODEL_FORMAT.read(folder / CARD)
        try:
            card = built_in_task(content.get("base") or content["task"]).card_class.from_json(content)
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(
                f"{folder / CARD} is damaged ({_fault(error)}). Restore it from a copy."
            ) from None
        if not isinstance(card, cls):
            raise InputError(f"The model in {folder} is for {card.purpose}. {card.remedy(cls)}")
        return card

    def with_plugins(self, plugins: Allowed, folder: Location) -> Self:
        """Ready to run the model. One of a user's task is refused unless `plugins` names that code."""
        if not is_import_path(self.task):
            return self
        return replace(self, task=required_plugin(self.task, plugins, f"The model in {folder}"))

    def with_settings_of(self, recipe: Recipe) -> Self:
        """With the keys that a run may change after these weights were saved."""
        keys = {name: recipe.plugin_keys.get(name, value) for name, value in self.keys.items()}
        return replace(self, metrics=shareable_metrics(recipe), keys=keys)

    def other_settings(self, settings: Mapping[str, Any]) -> list[str]:
        """Those of an evaluation's sampling or decoding that are not the model's own, each as key=value."""
        own = self.to_json()
        differences = []
        for section in settings.keys() & {"sampling", "decoding"}:
            usual, used = own.get(section, {}), dict(settings[section])
            if "rules" in used:  # A card names them without the digests of their code.
                used["rules"] = [rule.partition("@")[0] for rule in used["rules"]]
            differences += [
                f"{key}={used.get(key)}" for key in used | usual if used.get(key) != usual.get(key)
            ]
        return differences

    def limits(self) -> Iterator[str]:
        """Sentences for the model's README."""
        yield f"Its window is {self.max_tokens} tokens."
        if self.base:
            yield f"It opens only with the code of its task, `{self.task}`."

    def remedy(self, wanted: type["Card"]) -> str:
        """For one who gave this model where another kind is wanted."""
        return f"Name one for {wanted.purpose}."

    def to_json(self) -> dict[str, Any]:
        content = asdict(self)
        if not self.base:
            del content["base"], content["keys"]
        return content

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return TypeAdapter(cls).validate_python(content)


def shareable_metrics(recipe: Recipe) -> list[str]:
    """The recipe's, but for those such as sr-1@FOLDER, as a card holds no paths."""
    models = {name: name.partition("@")[2] for name in recipe.evaluation.metrics}
    return [name for name, model in models.items() if not (is_folder(model) or model.startswith(("/", "~")))]


def _fault(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def stored_identity(path: str | None) -> str | None:
    """Of one of Longloom's own models. None if none can be found at that place."""
    try:
        folder = locate_model(path) if path else None
    except (InputError, PermissionError):  # Such as a colleague's home, or a bucket that is closed to us.
        return None
    if folder is None:
        return None
    return folder_identity(find_model(folder), (folder.parent if folder.name == "model" else folder).name)


def find_model(path: str | Location) -> Path:
    """`locate_model`'s folder or, if that is remote or holds only adapters, a whole copy on this machine."""
    folder = locate_model(path)
    return merged_copy(folder) if (folder / ADAPTER).exists() else local_folder(folder, sparing=is_optimizer)


def locate_model(path: str | Location) -> Location:
    """The model's folder, given that folder, a checkpoint or a run folder."""
    given = locate(path)
    if isinstance(given, Path):
        given = given.expanduser()
    elif not is_writable(given):
        raise InputError(f"A model cannot be read from {given}. Give a folder or an s3:// one.")
    for folder in (given, given / "model"):
        if (folder / CARD).is_file():
            return folder
    if (given / "recipe.yaml").exists():
        raise InputError(f"The run in {given} has exported no model yet. Train it to its first checkpoint.")
    if given.is_dir():
        raise InputError(f"{given} is no Longloom model: it has no {CARD}. {_GIVE_A_RUN}")
    raise InputError(no_such_model(given))


def no_such_model(name: str | Location) -> str:
    """A short relative path may also have been meant as a name on the hub."""
    message = f"{name} is no Longloom model: there is no such folder. {_GIVE_A_RUN}"
    if Path(str(name)).is_absolute() or str(name).count("/") > 1:
        return message
    return (
        f"{message} The working directory is {Path.cwd()}. A translator on the hub is named OWNER/NAME, as "
        "in google-t5/t5-small, or OWNER/NAME@main if a folder here is called OWNER."
    )
