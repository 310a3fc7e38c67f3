"""A study with its scale and the command line applied: the recipes that will run, and how they are scored."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from longloom.errors import InputError, suggest
from longloom.eval.analyses import CONTRAST, PREFERENCE, SPEED
from longloom.eval.compare.papers import paper_table
from longloom.eval.metrics.names import metric_names
from longloom.eval.probes.building import DEFAULT_FILTER, DEFAULT_PARAPHRASER
from longloom.launch.studies.recipes import Recipes, StudySetting
from longloom.launch.studies.study_file import JUDGE_PHASE, StudyFile, slug
from longloom.settings import split_override, validated
from longloom.storage.locations import Location, absolute
from longloom.trainer.recipe import ASPECTS, Recipe

log = logging.getLogger(__name__)

ADDED_COLUMNS = CONTRAST, PREFERENCE, SPEED
"""These have stages of their own."""


def _as_items(text: str) -> list[str]:
    return [item.strip() for item in text.strip("[]").split(",") if item.strip()]


def _not_empty(value: Any) -> Any:
    if not value:
        raise ValueError("Give a value, or leave the key out")
    return value


_NULLABLE = BeforeValidator(lambda text: None if text == "null" else text)
_Seed = Annotated[int, Field(ge=0, lt=2**63)]
_Count = Annotated[int, Field(ge=1, lt=2**63)]


class _Options(BaseModel):
    """The keys that are a study's own, and go to no recipe and no corpus."""

    out: Annotated[str, AfterValidator(_not_empty)] = "studies"
    scale: str = ""
    seeds: Annotated[list[_Seed], BeforeValidator(_as_items), AfterValidator(_not_empty)] = [0]
    systems: Annotated[list[str], BeforeValidator(_as_items)] = []
    baseline: str = ""
    metrics: str = ""
    split: Literal["train", "val", "test"] = "test"
    limit: Annotated[_Count | None, _NULLABLE] = None
    contrast: str = ""
    contrast_limit: Annotated[_Count | None, _NULLABLE] = None
    probe_limit: Annotated[_Count | None, _NULLABLE] = None
    probe_paraphraser: Annotated[list[str], BeforeValidator(_as_items), AfterValidator(_not_empty)] = [
        *DEFAULT_PARAPHRASER
    ]
    probe_filter: Annotated[str | None, _NULLABLE] = DEFAULT_FILTER
    parallel: Annotated[_Count | None, _NULLABLE] = None
    cluster: Annotated[str | None, _NULLABLE] = None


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
    """Those of the evaluations."""
    columns: list[str]
    """Those of the table, which may add contrast, preference and speed."""
    contrast: StudySetting | None
    """The files of the contrastive test."""
    contrast_limit: int | None
    probe_limit: int | None
    probe_paraphraser: list[str]
    probe_filter: str | None
    split: str
    limit: int | None
    parallel: int | None
    cluster: str | None


def configure_study(study: StudyFile, overrides: Sequence[str] = ()) -> StudyConfig:
    typed = [StudySetting(key, value, "Command line") for key, value in map(split_override, overrides)]
    scale = _scale(study, typed)
    stored = _stored(study, study.settings, study.name)
    stored += _stored(study, study.scales.get(scale, {}), f"{study.name}, {scale}")
    options, corpora, for_recipes = _sorted_out(study, [*stored, *typed])

    names = [_system(study, name) for name in options.systems] or list(study.systems)
    recipes = Recipes(study, for_recipes, [*_Options.model_fields, *corpora])
    systems = {name: recipes.of_system(name) for name in study.systems if name in names}
    models = [name for name in systems if systems[name]]
    if not models:
        raise InputError("No system is trained. Name one more in systems.")
    is_baseline_typed = any(setting.key == "baseline" for setting in typed)
    baseline = _baseline(study, options.baseline, names, is_baseline_typed) or models[0]

    *_, first_systems_last_recipe = systems[models[0]].values()
    columns = metric_names([options.metrics]) or first_systems_last_recipe.evaluation.metrics
    metrics = _evaluated(study, columns)
    contrast = {setting.key: setting for setting in (*stored, *typed)}.get("contrast")
    if contrast and contrast.is_typed and CONTRAST not in columns:
        raise InputError("The metrics lack contrast, so contrast=... would do nothing. Add it, or drop that.")
    judges = {aspect: recipes.of_judge(aspect) for aspect in ASPECTS if aspect in metrics}
    phases = {phase for steps in systems.values() for phase in steps}
    phases |= {JUDGE_PHASE for judge in judges.values() if isinstance(judge, Recipe)}
    used = {"data", *(study.phases[phase].corpus for phase in phases)}
    if study.paper:
        paper_table(study.paper)  # A wrong name is refused now, and not after the training.
    notes = [f"{scale} scale"] if scale else []
    notes += recipes.changes()
    return StudyConfig(
        study=study,
        title=f"{study.title} ({', '.join(notes)})" if notes else study.title,
        scale=scale,
        out=absolute(options.out),
        seeds=list(dict.fromkeys(options.seeds)),
        systems=systems,
        judges=judges,
        corpora={name: given for name, given in corpora.items() if name in used},
        baseline=baseline,
        metrics=metrics,
        columns=columns,
        contrast=contrast if CONTRAST in columns else None,
        contrast_limit=options.contrast_limit,
        probe_limit=options.probe_limit or options.limit,
        probe_paraphraser=options.probe_paraphraser,
        probe_filter=options.probe_filter or None,
        split=options.split,
        limit=options.limit,
        parallel=options.parallel,
        cluster=options.cluster,
    )


def _evaluated(study: StudyFile, columns: Sequence[str]) -> list[str]:
    added = [name for name in columns if name in ADDED_COLUMNS]
    translates = study.corpora["data"].kind == "parallel"
    if CONTRAST in added and not translates:
        raise InputError("contrast is a metric of translators. Drop it from metrics.")
    if PREFERENCE in added and translates:
        raise InputError("preference is a metric of story models. Drop it from metrics.")
    if added and len(added) == len(columns):
        usual = "bleu" if translates else "d-4"
        raise InputError(f"{added[0]} stands beside an evaluation. Add a metric such as {usual} to metrics.")
    return [name for name in columns if name not in added]


def _scale(study: StudyFile, typed: Sequence[StudySetting]) -> str:
    values = study.settings | {setting.key: setting.value for setting in typed}
    scale = values.get("scale") or next(iter(study.scales), "")
    if scale and scale not in study.scales:
        raise InputError(f"{study.name} has no scale '{scale}'. {suggest(scale, study.scales)}")
    return scale


def _stored(study: StudyFile, values: Mapping[str, str], origin: str) -> list[StudySetting]:
    return [StudySetting(key, value, origin, study.folder) for key, value in values.items()]


def _sorted_out(
    study: StudyFile, settings: Sequence[StudySetting]
) -> tuple[_Options, dict[str, CorpusSettings], list[StudySetting]]:
    """The study's own settings, those of each corpus, and the rest, which are for recipes."""
    own = {}
    corpora = {name: CorpusSettings() for name in study.corpora}
    rest = []
    for setting in settings:
        corpus, _, option = setting.key.partition(".")
        if setting.key in _Options.model_fields:
            own[setting.key] = setting
        elif corpus in corpora and option:
            corpora[corpus].options[option.replace("_", "-")] = setting
        elif corpus in corpora:
            corpora[corpus].place = setting
        else:
            rest.append(setting)
    values = {key: setting.value for key, setting in own.items()}
    return (
        validated(_Options, values, {(key,): setting.origin for key, setting in own.items()}),
        corpora,
        rest,
    )


def _system(study: StudyFile, name: str) -> str:
    known = {slug(system): system for system in study.systems}
    if slug(name) not in known:
        raise InputError(f"{study.name} has no system '{name}'. {suggest(slug(name), known)}")
    return known[slug(name)]


def _baseline(study: StudyFile, name: str, chosen: Sequence[str], is_typed: bool) -> str | None:
    if not name:
        return None
    name = _system(study, name)
    if name in chosen:
        return name
    if is_typed:
        raise InputError(f"The baseline {name} is not among the systems. Add it to them.")
    log.info("%s is left out, so the first system is the baseline.", name)
    return None
