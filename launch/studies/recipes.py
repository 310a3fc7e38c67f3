"""How a study's settings reach the recipes of its systems and judges."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longloom.errors import InputError, suggest
from longloom.launch.studies.study_file import JUDGE_PHASE, StudyFile, slug
from longloom.storage.credentials import public
from longloom.trainer.recipe import ASPECTS, Recipe, keys
from longloom.trainer.recipe_files import load_recipe, with_settings

log = logging.getLogger(__name__)

_RULES = {key: rules for key, _, rules in keys(Recipe())}
_SET_BY_THE_STUDY = {"seed": "Give seeds=0,1,2.", "init": "List the earlier phase under the system."}
_STUDY_WIDE = ("data", "out", "cluster", "device", "threads", "precision", "restarts", "wait_for_nodes")
_SHARED_BY_THE_REST = ("backbone", "evaluation.")
"""One system may have its own, and a new value for the others leaves every row what it is."""


@dataclass(frozen=True)
class StudySetting:
    key: str
    value: str
    origin: str
    folder: Path | None = None
    """Of the study's file, if the setting stands there."""

    @property
    def is_typed(self) -> bool:
        return self.folder is None


class Recipes:
    def __init__(self, study: StudyFile, settings: Sequence[StudySetting], other_keys: Sequence[str]) -> None:
        self._study, self._settings = study, settings
        for setting in settings:
            self._check(setting, other_keys)

    def of_system(self, system: str) -> dict[str, Recipe]:
        steps = self._study.systems[system]
        return {phase: self._recipe(system, phase, self._defining(phase, steps[phase])) for phase in steps}

    def of_judge(self, aspect: str) -> Recipe | str:
        """How to train it, or where the user's own is."""
        if own := [setting.value for setting in self._settings if setting.key == f"judges.{aspect}"]:
            return own[-1]
        if JUDGE_PHASE not in self._study.phases:
            raise InputError(
                f"{self._study.name} trains no judges. Give judges.{aspect}=RUN, or drop that metric."
            )
        return self._recipe(aspect, JUDGE_PHASE, {"aspect": aspect})

    def changes(self) -> list[str]:
        """What the user has typed that changes results."""
        return [
            f"{setting.key}={public(setting.value)}"
            for setting in self._settings
            if setting.is_typed and _changes_results(self._split(setting)[1])
        ]

    def _scopes(self) -> Iterator[str]:
        """The prefixes that keep a recipe key to one phase of one system, or to one phase."""
        systems, phases = self._study.systems, self._study.phases
        yield from (f"{slug(name)}.{phase}." for name, steps in systems.items() for phase in steps)
        yield from (f"{aspect}.{JUDGE_PHASE}." for aspect in ASPECTS if JUDGE_PHASE in phases)
        yield from (f"{phase}." for phase in phases)

    def _split(self, setting: StudySetting) -> tuple[str, str]:
        scope = next((scope for scope in self._scopes() if setting.key.startswith(scope)), "")
        return scope, setting.key.removeprefix(scope)

    def _check(self, setting: StudySetting, other_keys: Sequence[str]) -> None:
        scope, key = self._split(setting)
        if key in _SET_BY_THE_STUDY or (scope and (key in _STUDY_WIDE or key.startswith("tracking."))):
            remedy = _SET_BY_THE_STUDY.get(key, f"Give {key}=... for the whole study.")
            raise InputError(f"{setting.origin}: a study cannot take '{setting.key}'. {remedy}")
        if key not in _RULES and not (key == "recipe" and scope[:-1] in self._study.phases):
            known = [*other_keys, *(prefix + name for prefix in ("", *self._scopes()) for name in _RULES)]
            raise InputError(f"{setting.origin}: '{setting.key}' is not a key. {suggest(setting.key, known)}")
        if not setting.is_typed or key.startswith(_SHARED_BY_THE_REST):
            return
        for system, steps in self._study.systems.items():
            for phase, step in steps.items():
                if scope in ("", f"{phase}.") and key in self._defining(phase, step):
                    raise InputError(
                        f"{key} is what sets {system} apart, so {setting.key} would make the rows' names "
                        f"untrue. Change one system at a time, as in {slug(system)}.{phase}.{key}=..."
                    )

    def _defining(self, phase: str, step: Sequence[str]) -> dict[str, Any]:
        """The keys in which a system's recipe differs from its phase's."""
        common = _load(self._study.phases[phase].recipe, self._study.folder)
        pairs = zip(keys(common), keys(_load(step[0], self._study.folder, step[1:])), strict=True)
        return {key: value for (key, usual, _), (_, value, _) in pairs if value != usual}

    def _recipe(self, system: str, phase: str, defining: dict[str, Any]) -> Recipe:
        recipe = _load(self._study.phases[phase].recipe, self._study.folder)
        for setting in self._settings:
            if setting.key == f"{phase}.recipe":
                recipe = _load(setting.value, setting.folder)
        for is_typed in (False, True):
            own = [setting for setting in self._settings if setting.is_typed == is_typed]
            shared = [found for found in _under(own, "") if phase != JUDGE_PHASE or _suits_a_judge(found[1])]
            shared += _under(own, f"{phase}.")
            for key in sorted({key for _, key, _ in shared if is_typed and key in defining}):
                log.info("%s keeps its own %s in %s.", system, key, phase)
            recipe = with_settings(recipe, shared)
        recipe = with_settings(recipe, [(self._study.name, key, value) for key, value in defining.items()])
        return with_settings(recipe, _under(self._settings, f"{slug(system)}.{phase}."))


def _load(name: str, folder: Path | None, overrides: Sequence[str] = ()) -> Recipe:
    return load_recipe(folder / name if folder and (folder / name).is_file() else name, overrides)


def _under(settings: Sequence[StudySetting], scope: str) -> list[tuple[str, str, str]]:
    scoped = (setting for setting in settings if setting.key.startswith(scope))
    return [(s.origin, key, s.value) for s in scoped if (key := s.key.removeprefix(scope)) in _RULES]


def _suits_a_judge(key: str) -> bool:
    return _RULES[key]["free"] and not key.startswith(("evaluation.", "judges."))


def _changes_results(key: str) -> bool:
    shaping = ("recipe", "steps", "epochs", "precision", "sampling.", "decoding.", "tuning.")
    return key.startswith(shaping) or not _RULES[key]["free"]
