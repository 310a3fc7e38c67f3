"""How a study's settings reach the recipes of its systems and judges."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longloom.errors import InputError, suggest
from longloom.keys import Key
from longloom.launch.studies.study_file import JUDGE_PHASE, StudyFile, slug
from longloom.redaction import public
from longloom.settings import Setting, split_override
from longloom.trainer.recipe import ASPECTS, Recipe
from longloom.trainer.recipe_files import load_recipe, with_settings
from longloom.trainer.recipe_keys import known_keys, own_keys

log = logging.getLogger(__name__)

_SET_BY_THE_STUDY = {"seed": "Give seeds=0,1,2.", "init": "List the earlier phase under the system."}
_STUDY_WIDE = ("data", "out", "cluster", "device", "threads", "precision", "restarts", "wait_for_nodes")
_SHARED_BY_THE_REST = ("backbone", "evaluation.")
"""One system may have its own, and a new value for the others leaves every row what it is."""
_JUDGES = {aspect: f"judge/{aspect}" for aspect in ASPECTS}
"""Where a study names one of these recipes, each judge takes that of its own aspect."""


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
        self._keys = self._all_keys()
        for setting in settings:
            self._check(setting, other_keys)

    def of_system(self, system: str) -> dict[str, Recipe]:
        steps = self._study.systems[system]
        return {phase: self._recipe(system, phase, self._defining(phase, steps[phase])) for phase in steps}

    def of_judge(self, aspect: str) -> Recipe | str:
        """How to train it, or where the user's own is."""
        own = [setting.value for setting in self._settings if setting.key == f"judges.{aspect}"]
        if own:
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
            if setting.is_typed and self._changes_results(self._split(setting)[1])
        ]

    def _all_keys(self) -> dict[str, Key]:
        """Longloom's, and those of the user's tasks and objectives anywhere in the study."""
        study = self._study
        recipes = [_load(phase.recipe, study.folder) for phase in study.phases.values()]
        for steps in study.systems.values():
            recipes += [_load(step[0], study.folder, step[1:]) for step in steps.values()]
        for setting in self._settings:
            key = self._split(setting)[1]
            if key in ("task", "objectives"):
                recipes.append(with_settings(Recipe(), [(setting.origin, key, setting.value)]))
            elif key == "recipe":
                recipes.append(_load(setting.value, setting.folder))
        keys = known_keys()
        for recipe in recipes:
            keys |= own_keys(recipe)
        return keys

    def _changes_results(self, key: str) -> bool:
        shaping = ("recipe", "steps", "epochs", "patience", "precision", "weights")
        shaping_sections = ("sampling.", "decoding.", "tuning.")
        return key.startswith(shaping + shaping_sections) or not self._keys[key].free

    def _suits_a_judge(self, key: str) -> bool:
        return self._keys[key].free and not key.startswith(("evaluation.", "judges."))

    def _under(self, settings: Sequence[StudySetting], scope: str) -> list[Setting]:
        """Those of recipe keys that have this prefix, without it."""
        scoped = [setting for setting in settings if setting.key.startswith(scope)]
        bare = [Setting(setting.origin, setting.key.removeprefix(scope), setting.value) for setting in scoped]
        return [setting for setting in bare if setting.key in self._keys]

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
        if key not in self._keys and not (key == "recipe" and scope[:-1] in self._study.phases):
            known = [*other_keys, *(prefix + name for prefix in ("", *self._scopes()) for name in self._keys)]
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
        """The keys in which a system's recipe differs from its phase's, and those that its row spells out."""
        common = _load(self._study.phases[phase].recipe, self._study.folder)
        defaults = {name: key.plain(key.default) for name, key in self._keys.items()}
        usual = defaults | common.values()
        own = defaults | _load(step[0], self._study.folder, step[1:]).values()
        written = {split_override(override)[0] for override in step[1:]}
        return {key: value for key, value in own.items() if value != usual[key] or key in written}

    def _recipe(self, system: str, phase: str, defining: dict[str, Any]) -> Recipe:
        name = self._study.phases[phase].recipe
        folder: Path | None = self._study.folder
        for setting in self._settings:
            if setting.key == f"{phase}.recipe":
                name, folder = setting.value, setting.folder
        if phase == JUDGE_PHASE and name in _JUDGES.values():
            name = _JUDGES.get(system, name)
        recipe = _load(name, folder)
        settings = []
        for is_typed in (False, True):
            own = [setting for setting in self._settings if setting.is_typed == is_typed]
            shared = [s for s in self._under(own, "") if phase != JUDGE_PHASE or self._suits_a_judge(s.key)]
            shared += self._under(own, f"{phase}.")
            for key in sorted({key for _, key, _ in shared if is_typed and key in defining}):
                log.info("%s keeps its own %s in %s.", system, key, phase)
            settings += shared
        settings += [Setting(self._study.name, key, value) for key, value in defining.items()]
        settings += self._under(self._settings, f"{slug(system)}.{phase}.")
        # The keys of a user's task or objective are for the systems that have it.
        code = [setting for setting in settings if setting.key in ("task", "objectives")]
        known = known_keys(with_settings(recipe, code))
        return with_settings(recipe, [setting for setting in settings if setting.key in known])


def _load(name: str, folder: Path | None, overrides: Sequence[str] = ()) -> Recipe:
    return load_recipe(folder / name if folder and (folder / name).is_file() else name, overrides)
