"""A study's file: its systems, the phases that train them, and its scales."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import yaml

from longloom import configs
from longloom.data_shards.sources.formats.yaml_nodes import file_named, read_yaml
from longloom.errors import InputError, suggest
from longloom.storage.formats import Format

STUDY_FORMAT = Format("longloom-study", 1)
JUDGE_PHASE = "judge"
CORPUS_KINDS = ("stories", "books", "parallel")

_BUNDLED = Path(configs.__file__).parent / "studies"


@dataclass(frozen=True)
class CorpusSpec:
    """A corpus that the study needs. The sizes are for estimates, until it is prepared."""

    kind: str
    records: int = 10_000
    held_out: int = 1000
    tokens: int = 100


@dataclass(frozen=True)
class Phase:
    corpus: str
    recipe: str
    """What the systems have in common. A key in which a system's recipe differs defines that system."""


@dataclass(frozen=True)
class StudyFile:
    name: str
    folder: Path
    """The files that it names are found from here."""
    title: str
    paper: str | None
    corpora: dict[str, CorpusSpec]
    phases: dict[str, Phase]
    systems: dict[str, dict[str, list[str]]]
    """By name and phase, a recipe and its overrides. A system with no phase is the references."""
    settings: dict[str, str]
    scales: dict[str, dict[str, str]]


def bundled_studies() -> dict[str, Path]:
    return {path.relative_to(_BUNDLED).with_suffix("").as_posix(): path for path in _BUNDLED.glob("*/*.yaml")}


def slug(name: str) -> str:
    """A name as commands and folders spell it: `HINT w/o Sen` is `hint-wo-sen`."""
    return "-".join(re.findall(r"[^\W_]+", name.replace("Δ", "delta").lower().replace("w/", "w")))


def load_study(name: str) -> StudyFile:
    path = _locate(name, Path())
    content = _content(path, ())
    scales, systems = (_mapping(path, key, content.get(key, {})) for key in ("scales", "systems"))
    study = StudyFile(
        name=name if name in bundled_studies() and not Path(name).is_file() else path.stem,
        folder=path.resolve().parent,
        title=_text(path, "title", content.get("title", path.stem)),
        paper=_text(path, "paper", content.get("paper", "")) or None,
        corpora=_entries(path, "corpora", content, CorpusSpec),
        phases=_entries(path, "phases", content, Phase),
        systems={name: _steps(path, f"systems.{name}", steps) for name, steps in systems.items()},
        settings=_settings(path, "settings", content.get("settings", {})),
        scales={name: _settings(path, f"scales.{name}", own) for name, own in scales.items()},
    )
    _check_names(path, study)
    return study


def _locate(name: str, beside: Path) -> Path:
    if path := file_named(name, beside):
        return path
    if name not in (bundled := bundled_studies()):
        raise InputError(f"'{name}' is neither a study file nor a bundled study. {suggest(name, bundled)}")
    return bundled[name]


def _content(path: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    """Settings and scales are added to those of an extended study. Any other key replaces that study's."""
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself. Remove one 'extends' line from the chain.")
    own = _mapping(path, "the study", _plain(path, read_yaml(path)))
    version = _text(path, "format_version", own.pop("format_version", "1"))
    STUDY_FORMAT.check_version(path, int(version) if version.isdecimal() else version)
    known = {field.name for field in fields(StudyFile)} - {"name", "folder"} | {"extends"}
    for key in sorted(own.keys() - known):
        raise InputError(f"{path}: '{key}' is not a key of a study. {suggest(key, known)}")
    if "extends" not in own:
        return own
    base = _content(
        _locate(_text(path, "extends", own["extends"]), path.parent), (*extending, path.resolve())
    )
    scales = [_mapping(path, "scales", side.get("scales", {})) for side in (base, own)]
    dropped = tuple(_scopes(base) - _scopes(base | own))

    def both(key: str, sides: Sequence[dict[str, Any]]) -> dict[str, Any]:
        inherited, added = (_mapping(path, key, side.get(key, {})) for side in sides)
        return {name: value for name, value in inherited.items() if not name.startswith(dropped)} | added

    merged = {name: both(name, scales) for name in scales[0] | scales[1]}
    return base | own | {"settings": both("settings", (base, own)), "scales": merged}


def _scopes(content: Mapping[str, Any]) -> set[str]:
    """How the settings of one phase, or of one system's run, begin. They go with what they are for."""
    phases, systems = (
        found if isinstance(found := content.get(key), dict) else {} for key in ("phases", "systems")
    )
    runs = {
        f"{slug(name)}.{phase}."
        for name, steps in systems.items()
        for phase in steps
        if isinstance(steps, dict)
    }
    return runs | {f"{phase}." for phase in phases}


def _plain(path: Path, node: yaml.Node | None, depth: int = 0) -> Any:
    """Dicts, lists and text. As in a recipe, a value's type is not YAML's to guess."""
    if node is None or depth > 4:
        return ""
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(path, item, depth + 1) for item in node.value]
    mapping: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key.value, str) or key.value in mapping:
            raise InputError(f"{path}, line {key.start_mark.line + 1}: give each key once, as a plain word.")
        mapping[key.value] = _plain(path, value, depth + 1)
    return mapping


def _mapping(path: Path, key: str, value: Any) -> dict[str, Any]:
    if value != "" and not isinstance(value, dict):
        raise InputError(f"{path}: {key} must hold lines of the form 'key: value'. See docs/studies.md.")
    return value or {}


def _text(path: Path, key: str, value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{path}: '{key}' is nested too deeply. Give it a value or a list of values.")
    return ",".join(items)


def _settings(path: Path, key: str, value: Any) -> dict[str, str]:
    return {name: _text(path, f"{key}.{name}", own) for name, own in _mapping(path, key, value).items()}


def _steps(path: Path, key: str, value: Any) -> dict[str, list[str]]:
    try:
        return {phase: shlex.split(line) or [""] for phase, line in _settings(path, key, value).items()}
    except ValueError as error:
        raise InputError(f"{path}: {key}: {error}. Write a recipe, then any key=value.") from None


def _entries(path: Path, key: str, content: Mapping[str, Any], kind: type) -> dict[str, Any]:
    types, entries = {field.name: field.type for field in fields(kind)}, {}
    for name, value in _mapping(path, key, content.get(key, {})).items():
        given = _settings(path, f"{key}.{name}", value)
        try:
            entries[name] = kind(**{k: int(v) if types[k] is int else v for k, v in given.items()})
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path}: {key}.{name} takes {', '.join(types)}. See docs/studies.md.") from None
    return entries


def _check_names(path: Path, study: StudyFile) -> None:
    uses: list[tuple[str, str, Any]] = [("corpora", "data", study.corpora)] if study.corpora else []
    uses += [(f"corpora.{name}.kind", own.kind, CORPUS_KINDS) for name, own in study.corpora.items()]
    uses += [(f"phases.{name}.corpus", own.corpus, study.corpora) for name, own in study.phases.items()]
    uses += [(f"systems.{name}", step, study.phases) for name, own in study.systems.items() for step in own]
    for key in ("corpora", "phases", "systems"):
        if not getattr(study, key):
            raise InputError(f"{path} has no {key}. Add some, or extend a bundled study.")
    for key, name, known in uses:
        if name not in known:
            remedy = "Name the corpus that is scored 'data'." if key == "corpora" else suggest(name, known)
            raise InputError(f"{path}: {key} has no use for '{name}'. {remedy}")
    slugs = [slug(name) for name in study.systems]
    for name, short in zip(study.systems, slugs, strict=True):
        if not short or slugs.count(short) > 1:
            raise InputError(f"{path}: the system '{name}' needs a name with letters or digits of its own.")
