"""A study with its scale and the command line applied: the recipes that will run, and how they are scored."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from longloom.data_shards.corpus import SPLITS
from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.locations import Location, absolute
from longloom.eval.scoring import metric_names
from longloom.launch.studies.study import JUDGE_PHASE, Study, slug
from longloom.trainer.recipe import ASPECTS, Recipe, keys
from longloom.trainer.recipe_files import load_recipe, split_override, with_settings

log = logging.getLogger(__name__)

_DEFAULTS = {
    "out": "studies",
    "scale": "",
    "seeds": "0",
    "systems": "",
    "baseline": "",
    "metrics": "",
    "split": "test",
    "limit": "null",
    "parallel": "null",
    "cluster": "null",
}
_SET_BY_THE_STUDY = {"seed": "Give seeds=0,1,2.", "init": "List the earlier phase under the system."}
_RULES = {key: rules for key, _, rules in keys(Recipe())}


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    origin: str
    folder: Path | None = None
    """Of the study's file, if the setting stands there."""


@dataclass
class Given:
    """A corpus as the user names it: prepared, or as files with the options of `prepare`."""

    place: Setting | None = None
    options: dict[str, Setting] = field(default_factory=dict)


@dataclass(frozen=True)
class Design:
    study: Study
    title: str
    scale: str
    out: Location
    seeds: list[int]
    systems: dict[str, dict[str, Recipe]]
    """By name and phase."""
    judges: dict[str, Recipe | str]
    """By aspect: how to train one, or where the user's own is."""
    corpora: dict[str, Given]
    baseline: str
    metrics: list[str]
    split: str
    limit: int | None
    parallel: int | None
    cluster: str | None


def design_study(study: Study, overrides: Sequence[str] = ()) -> Design:
    typed = [Setting(key, value, "Command line") for key, value in map(split_override, overrides)]
    stored = [Setting(key, value, study.name, study.folder) for key, value in study.settings.items()]
    scale = {s.key: s.value for s in (*stored, *typed)}.get("scale") or next(iter(study.scales), "")
    if scale and scale not in study.scales:
        raise InputError(f"{study.name} has no scale '{scale}'. {suggest(scale, study.scales)}")
    stored += [
        Setting(k, v, f"{study.name}, {scale}", study.folder) for k, v in study.scales.get(scale, {}).items()
    ]

    own, corpora, for_recipes = dict(_DEFAULTS), {name: Given() for name in study.corpora}, []
    for setting in (*stored, *typed):
        corpus, _, option = setting.key.partition(".")
        if setting.key in own:
            own[setting.key] = setting.value
        elif corpus in corpora and option:
            corpora[corpus].options[option.replace("_", "-")] = setting
        elif corpus in corpora:
            corpora[corpus].place = setting
        else:
            for_recipes.append(_checked(study, setting))

    names = [_system(study, name) for name in _items(own["systems"])] or list(study.systems)
    systems = {
        name: {phase: _recipe(study, name, phase, step, for_recipes) for phase, step in steps.items()}
        for name, steps in study.systems.items()
        if name in names
    }
    if not (trained := [name for name in systems if systems[name]]):
        raise InputError("No system is trained. Name one more in systems.")
    if own["split"] not in SPLITS:
        raise InputError(f"split is '{own['split']}'. {suggest(own['split'], SPLITS)}")
    if not own["out"]:
        raise InputError("out is empty. Name a folder, or leave the key out.")
    metrics = metric_names([own["metrics"]]) or list(systems[trained[0]].values())[-1].evaluation.metrics
    judges = {aspect: _judge(study, aspect, for_recipes) for aspect in ASPECTS if aspect in metrics}
    phases = {phase for steps in systems.values() for phase in steps}
    phases |= {JUDGE_PHASE for judge in judges.values() if isinstance(judge, Recipe)}
    used = {"data", *(study.phases[phase].corpus for phase in phases)}
    changes = [f"{s.key}={s.value}" for s in for_recipes if not s.folder and _changes_results(s.key)]
    notes = ", ".join([f"{scale} scale"] * bool(scale) + changes)
    return Design(
        study=study,
        title=f"{study.title} ({notes})" if notes else study.title,
        scale=scale,
        out=absolute(own["out"]),
        seeds=list(dict.fromkeys(_number("seeds", seed, 0) for seed in _items(own["seeds"]) or [""])),
        systems=systems,
        judges=judges,
        corpora={name: given for name, given in corpora.items() if name in used},
        baseline=_baseline(study, own["baseline"], names, any(s.key == "baseline" for s in typed))
        or trained[0],
        metrics=metrics,
        split=own["split"],
        limit=None if own["limit"] == "null" else _number("limit", own["limit"], 1),
        parallel=None if own["parallel"] == "null" else _number("parallel", own["parallel"], 1),
        cluster=None if own["cluster"] == "null" else own["cluster"],
    )


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.strip("[]").split(",") if item.strip()]


def _number(key: str, text: str, least: int) -> int:
    if not text.isdecimal() or not least <= int(text) < 2**63:
        raise InputError(f"{key} has '{text}', and takes whole numbers of at least {least}.")
    return int(text)


def _system(study: Study, name: str) -> str:
    known = {slug(system): system for system in study.systems}
    if slug(name) not in known:
        raise InputError(f"{study.name} has no system '{name}'. {suggest(slug(name), known)}")
    return known[slug(name)]


def _baseline(study: Study, name: str, chosen: Sequence[str], is_typed: bool) -> str | None:
    if not name or (name := _system(study, name)) in chosen:
        return name
    if is_typed:
        raise InputError(f"The baseline {name} is not among the systems. Add it to them.")
    log.info("%s is left out, so the first system is the baseline.", name)
    return None


def _scopes(study: Study) -> Iterator[str]:
    """The prefixes that keep a recipe key to one phase of one system, or to one phase."""
    yield from (f"{slug(name)}.{phase}." for name, steps in study.systems.items() for phase in steps)
    yield from (f"{aspect}.{JUDGE_PHASE}." for aspect in ASPECTS if JUDGE_PHASE in study.phases)
    yield from (f"{phase}." for phase in study.phases)


def _checked(study: Study, setting: Setting) -> Setting:
    scope = next((scope for scope in _scopes(study) if setting.key.startswith(scope)), "")
    key = setting.key.removeprefix(scope)
    if key in _SET_BY_THE_STUDY or key in ("data", "out", "cluster"):
        remedy = _SET_BY_THE_STUDY.get(key, f"Give {key}=... for the whole study.")
        raise InputError(f"{setting.origin}: a study sets '{setting.key}' itself. {remedy}")
    if key not in _RULES and not (key == "recipe" and scope[:-1] in study.phases):
        known = [*_DEFAULTS, *study.corpora, *(s + k for s in ("", *_scopes(study)) for k in _RULES)]
        raise InputError(f"{setting.origin}: '{setting.key}' is not a key. {suggest(setting.key, known)}")
    return setting


def _changes_results(key: str) -> bool:
    own = next(
        (known for known in sorted(_RULES, key=len, reverse=True) if f".{key}".endswith(f".{known}")), ""
    )
    return not own or not _RULES[own]["free"] or own in ("steps", "epochs") or own.startswith("sampling.")


def _under(settings: Sequence[Setting], scope: str) -> list[tuple[str, str, str]]:
    scoped = (setting for setting in settings if setting.key.startswith(scope))
    return [(s.origin, key, s.value) for s in scoped if (key := s.key.removeprefix(scope)) in _RULES]


def _load(name: str, folder: Path | None, overrides: Sequence[str] = ()) -> Recipe:
    return load_recipe(folder / name if folder and (folder / name).is_file() else name, overrides)


def _recipe(
    study: Study, system: str, phase: str, step: Sequence[str], settings: Sequence[Setting]
) -> Recipe:
    """The phase's recipe under the study's settings, and then the keys that define the system."""
    recipe = _load(study.phases[phase].recipe, study.folder)
    pairs = zip(keys(recipe), keys(_load(step[0], study.folder, step[1:])), strict=True)
    defining = {key: value for (key, common, _), (_, value, _) in pairs if value != common}
    for setting in settings:
        if setting.key == f"{phase}.recipe":
            recipe = _load(setting.value, setting.folder)
    for is_typed in (False, True):
        own = [setting for setting in settings if (setting.folder is None) == is_typed]
        shared = [s for s in _under(own, "") if phase != JUDGE_PHASE or _suits_a_judge(s[1])]
        shared += _under(own, f"{phase}.")
        for key in sorted({key for _, key, _ in shared if is_typed and key in defining}):
            log.info("%s keeps its own %s in %s.", system, key, phase)
        recipe = with_settings(recipe, shared)
    recipe = with_settings(recipe, [(study.name, key, value) for key, value in defining.items()])
    return with_settings(recipe, _under(settings, f"{slug(system)}.{phase}."))


def _suits_a_judge(key: str) -> bool:
    rules: Mapping[str, bool] = _RULES[key]
    return rules["free"] and not key.startswith(("evaluation.", "judges."))


def _judge(study: Study, aspect: str, settings: Sequence[Setting]) -> Recipe | str:
    if own := [setting.value for setting in settings if setting.key == f"judges.{aspect}"]:
        return own[-1]
    if JUDGE_PHASE not in study.phases:
        raise InputError(f"{study.name} trains no judges. Give judges.{aspect}=RUN, or drop that metric.")
    return _recipe(
        study, aspect, JUDGE_PHASE, [study.phases[JUDGE_PHASE].recipe, f"aspect={aspect}"], settings
    )
