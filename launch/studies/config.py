"""A study with its scale and the command line applied: the recipes that will run, and how they are scored."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from longloom.data_shards.corpus import SPLITS
from longloom.errors import InputError, suggest
from longloom.eval.compare.papers import paper_table
from longloom.eval.scoring import metric_names
from longloom.launch.studies.recipes import Recipes, StudySetting
from longloom.launch.studies.study_file import JUDGE_PHASE, StudyFile, slug
from longloom.storage.locations import Location, absolute
from longloom.trainer.recipe import ASPECTS, Recipe
from longloom.trainer.recipe_files import split_override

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


@dataclass
class CorpusSettings:
    """A corpus as the user names it: prepared, or as files with the options of `prepare`."""

    place: StudySetting | None = None
    options: dict[str, StudySetting] = field(default_factory=dict)


@dataclass(frozen=True)
class StudyConfig:
    study: StudyFile
    title: str
    scale: str
    out: Location
    seeds: list[int]
    systems: dict[str, dict[str, Recipe]]
    """By name and phase."""
    judges: dict[str, Recipe | str]
    """By aspect: how to train one, or where the user's own is."""
    corpora: dict[str, CorpusSettings]
    baseline: str
    metrics: list[str]
    split: str
    limit: int | None
    parallel: int | None
    cluster: str | None


def configure_study(study: StudyFile, overrides: Sequence[str] = ()) -> StudyConfig:
    typed = [StudySetting(key, value, "Command line") for key, value in map(split_override, overrides)]
    stored = [StudySetting(key, value, study.name, study.folder) for key, value in study.settings.items()]
    scale = {s.key: s.value for s in (*stored, *typed)}.get("scale") or next(iter(study.scales), "")
    if scale and scale not in study.scales:
        raise InputError(f"{study.name} has no scale '{scale}'. {suggest(scale, study.scales)}")
    stored += [
        StudySetting(k, v, f"{study.name}, {scale}", study.folder)
        for k, v in study.scales.get(scale, {}).items()
    ]

    own, corpora, for_recipes = dict(_DEFAULTS), {name: CorpusSettings() for name in study.corpora}, []
    for setting in (*stored, *typed):
        corpus, _, option = setting.key.partition(".")
        if setting.key in own:
            own[setting.key] = setting.value
        elif corpus in corpora and option:
            corpora[corpus].options[option.replace("_", "-")] = setting
        elif corpus in corpora:
            corpora[corpus].place = setting
        else:
            for_recipes.append(setting)

    names = [_system(study, name) for name in _items(own["systems"])] or list(study.systems)
    recipes = Recipes(study, for_recipes, [*own, *corpora])
    systems = {name: recipes.of_system(name) for name in study.systems if name in names}
    if not (trained := [name for name in systems if systems[name]]):
        raise InputError("No system is trained. Name one more in systems.")
    if own["split"] not in SPLITS:
        raise InputError(f"split is '{own['split']}'. {suggest(own['split'], SPLITS)}")
    if not own["out"]:
        raise InputError("out is empty. Name a folder, or leave the key out.")
    metrics = metric_names([own["metrics"]]) or list(systems[trained[0]].values())[-1].evaluation.metrics
    judges = {aspect: recipes.of_judge(aspect) for aspect in ASPECTS if aspect in metrics}
    phases = {phase for steps in systems.values() for phase in steps}
    phases |= {JUDGE_PHASE for judge in judges.values() if isinstance(judge, Recipe)}
    used = {"data", *(study.phases[phase].corpus for phase in phases)}
    if study.paper:
        paper_table(study.paper)  # A wrong name is refused now, and not after the training.
    notes = ", ".join([f"{scale} scale"] * bool(scale) + recipes.changes())
    return StudyConfig(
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


def _system(study: StudyFile, name: str) -> str:
    known = {slug(system): system for system in study.systems}
    if slug(name) not in known:
        raise InputError(f"{study.name} has no system '{name}'. {suggest(slug(name), known)}")
    return known[slug(name)]


def _baseline(study: StudyFile, name: str, chosen: Sequence[str], is_typed: bool) -> str | None:
    if not name or (name := _system(study, name)) in chosen:
        return name
    if is_typed:
        raise InputError(f"The baseline {name} is not among the systems. Add it to them.")
    log.info("%s is left out, so the first system is the baseline.", name)
    return None
