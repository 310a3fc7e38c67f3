"""A study's file: its systems, the phases that train them, and its scales."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, NonNegativeInt

from longloom import configs
from longloom.data_shards.sources.formats.yaml_nodes import file_named
from longloom.errors import InputError, suggest
from longloom.settings import read_chain, validated_file
from longloom.storage.formats import Format

# Version 2 adds a phase's `trains`. Version 3 adds the settings of the probe behind `preference`.
STUDY_FORMAT = Format("longloom-study", 3)
JUDGE_PHASE = "judge"

_BUNDLED = Path(configs.__file__).parent / "studies"


def _as_text(value: Any) -> str:
    """A list is written as on the command line, with commas."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("Give it a value or a list of values")
    return ",".join(items)


def _as_words(value: Any) -> list[str]:
    try:
        return shlex.split(_as_text(value)) or [""]
    except ValueError:
        raise ValueError("Write a recipe, then any key=value, and close all quotes") from None


Value = TypeVar("Value")
ByName = Annotated[dict[str, Value], BeforeValidator(lambda value: {} if value == "" else value)]
Text = Annotated[str, BeforeValidator(_as_text)]
Words = Annotated[list[str], BeforeValidator(_as_words)]


class CorpusSpec(BaseModel, extra="forbid"):
    """A corpus that the study needs. The sizes are for estimates, until it is prepared."""

    kind: Literal["stories", "books", "parallel"]
    records: NonNegativeInt = 10_000
    held_out: NonNegativeInt = 1000
    tokens: NonNegativeInt = 100


class Phase(BaseModel, extra="forbid"):
    corpus: Text
    recipe: Text
    """What the systems have in common. A key in which a system's recipe differs defines that system."""
    trains: bool = True
    """If not, the recipe's backbone is scored as it is, with the recipe's decoding."""


class _Content(BaseModel, extra="forbid"):
    format_version: int = STUDY_FORMAT.version
    title: Text = ""
    paper: Text = ""
    corpora: ByName[CorpusSpec] = {}
    phases: ByName[Phase] = {}
    systems: ByName[ByName[Words]] = {}
    """By name and phase, a recipe and its overrides. A system with no phase is the references."""
    settings: ByName[Text] = {}
    scales: ByName[ByName[Text]] = {}


class StudyFile(_Content):
    name: str
    folder: Path
    """The files that it names are found from here."""


def bundled_studies() -> dict[str, Path]:
    return {path.relative_to(_BUNDLED).with_suffix("").as_posix(): path for path in _BUNDLED.glob("*/*.yaml")}


def slug(name: str) -> str:
    """A name as commands and folders spell it: `HINT w/o Sen` is `hint-wo-sen`."""
    return "-".join(re.findall(r"[^\W_]+", name.replace("Δ", "delta").lower().replace("w/", "w")))


def load_study(name: str) -> StudyFile:
    path = _find(name, Path())
    is_bundled = name in bundled_studies() and not Path(name).is_file()
    study = StudyFile(name=name if is_bundled else path.stem, folder=path.resolve().parent, title=path.stem)
    for file, root in read_chain(path, _find, STUDY_FORMAT):
        content = validated_file(_Content, file, root)
        STUDY_FORMAT.check_version(file, content.format_version)
        study = _extended(study, content)
    _check_names(path, study)
    return study


def _find(name: str, beside: Path) -> Path:
    bundled = bundled_studies()
    path = file_named(name, beside) or bundled.get(name)
    if path is None:
        raise InputError(f"'{name}' is neither a study file nor a bundled study. {suggest(name, bundled)}")
    return path


def _extended(base: StudyFile, own: _Content) -> StudyFile:
    """Settings and scales are added to those of an extended study. Any other key replaces that study's."""
    study = base.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
    dropped = tuple(_scopes(base) - _scopes(study))

    def both(inherited: Mapping[str, str], added: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in inherited.items() if not key.startswith(dropped)} | added

    study.settings = both(base.settings, own.settings)
    study.scales = {
        scale: both(base.scales.get(scale, {}), own.scales.get(scale, {}))
        for scale in base.scales | own.scales
    }
    return study


def _scopes(study: StudyFile) -> set[str]:
    """How the settings of one phase, or of one system's run, begin. They go with what they are for."""
    runs = {f"{slug(system)}.{phase}." for system, phases in study.systems.items() for phase in phases}
    return runs | {f"{phase}." for phase in study.phases}


def _check_names(path: Path, study: StudyFile) -> None:
    """Those that one part of a study takes from another, which may stand in another file."""

    def require(key: str, name: str, known: Iterable[str]) -> None:
        if name not in known:
            raise InputError(f"{path}: {key} names '{name}', which the study lacks. {suggest(name, known)}")

    for key in ("corpora", "phases", "systems"):
        if not getattr(study, key):
            raise InputError(f"{path} has no {key}. Add some, or extend a bundled study.")
    if "data" not in study.corpora:
        raise InputError(f"{path}: corpora has no 'data'. Give that name to the corpus that is scored.")
    for name, phase in study.phases.items():
        require(f"phases.{name}.corpus", phase.corpus, study.corpora)
    slugs = [slug(system) for system in study.systems]
    for system, phases in study.systems.items():
        for name in phases:
            require(f"systems.{system}", name, study.phases)
            if not study.phases[name].trains and len(phases) > 1:
                raise InputError(
                    f"{path}: {name} trains nothing, so it must be the only phase of '{system}'."
                )
        if not slug(system) or slugs.count(slug(system)) > 1:
            raise InputError(f"{path}: the system '{system}' needs a name with letters or digits of its own.")
