"""The stages that make a study's data ready: `prepare`, and the teacher's embeddings."""

import logging
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from glob import escape
from pathlib import Path
from typing import Any

import typer

from longloom.data_shards.corpus import MANIFEST, Corpus
from longloom.data_shards.corpus.teacher_cache import TeacherCache
from longloom.errors import InputError, suggest
from longloom.launch.cli.corpora import prepare
from longloom.launch.studies import estimates
from longloom.launch.studies.config import StudyConfig
from longloom.launch.studies.estimates import Cost, Machine, Sizes
from longloom.launch.studies.fingerprints import fingerprint_of
from longloom.launch.studies.recipes import StudySetting
from longloom.launch.studies.stage import Resources, Stage
from longloom.launch.studies.study_file import CorpusSpec
from longloom.storage.formats import file_sha256
from longloom.storage.locations import Location, absolute, locate, with_credentials
from longloom.trainer.plan import resolved, shards_reached
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.task import rows_read

log = logging.getLogger(__name__)

_NOT_FOR_A_STUDY = ("--out", "--overwrite", "--json", "--cluster")


@dataclass(kw_only=True, eq=False)
class Prepare(Stage):
    """Without arguments it stands for a corpus that is prepared already or, with no place, not yet named."""

    key: str
    source: CorpusSpec
    place: Location | None
    arguments: list[str] = field(default_factory=list)
    file_bytes: int | None = None

    kind = "prepare"

    @property
    def output(self) -> Location:
        return self.place or self.out / "corpora" / self.key

    def has_output(self) -> bool:
        return self.place is not None and (self.place / MANIFEST).is_file()

    def is_finished(self) -> bool:
        return self.has_output()  # Its manifest commits it.

    def corpus(self) -> Corpus | None:
        return Corpus(self.output) if self.has_output() else None

    def check(self) -> None:
        if self.place is None:
            raise InputError(
                f"The study needs {self.key}=PATH: a corpus made by `longloom prepare {self.source.kind}`, "
                "or its files with commas between them."
            )

    def perform(self, resources: Resources) -> None:
        command = _command(self.source.kind)
        with redirect_stdout(sys.stderr):
            command.main([*self.arguments, "--out", address(self.output)], standalone_mode=False)
        corpus = Corpus(self.output)
        counts = [f"{name} {count}" for name, count in corpus.splits.items()]
        counts += [f"dropped as {reason}: {count}" for reason, count in corpus.dropped.items() if count]
        log.warning("%s.", ", ".join(counts))

    def cost(self, machine: Machine) -> Cost:
        if self.place is not None and not self.arguments:
            return Cost(seconds=0, disk=0)
        return estimates.preparation(self.file_bytes, self.source)


def address(place: Location) -> str:
    return with_credentials(place)


def _command(kind: str) -> Any:
    group: Any = typer.main.get_command(prepare)
    return group.commands[kind]


def prepare_stage(config: StudyConfig, key: str) -> Prepare:
    given, source = config.corpora[key], config.study.corpora[key]
    common: dict[str, Any] = {"name": f"prepare {key}", "out": config.out, "key": key, "source": source}
    if given.place is None:
        return Prepare(**common, fingerprint=fingerprint_of(key, source.records), place=None)
    whole = _beside(given.place, given.place.value)
    if not isinstance(whole, Path) or _exists(whole / MANIFEST):
        for name, setting in given.options.items():
            if setting.is_typed:
                raise InputError(f"{whole} is prepared already, so {setting.key} would do nothing. Drop it.")
            log.info("%s is prepared already, and is used without the study's --%s.", whole, name)
        return Prepare(**common, fingerprint=Corpus(whole).fingerprint, place=whole)

    command, arguments = _command(source.kind), list[str | Path](_files(given.place))
    named: list[Path] = []
    options = {name: own for own in command.params for name in own.opts if name not in _NOT_FOR_A_STUDY}
    for name, setting in sorted(given.options.items()):
        if (option := options.get(f"--{name}")) is None:
            known = [f"{key}.{known[2:]}" for known in options if known.startswith("--")]
            raise InputError(f"'{setting.key}' is no option of `prepare`. {suggest(setting.key, known)}")
        if option.is_flag and setting.value not in ("true", "false"):
            raise InputError(f"{setting.key} is '{setting.value}', and must be true or false.")
        if option.is_flag:
            arguments += [f"--{name}"] * (setting.value == "true")
            continue
        plain = setting.value.split(",") if option.multiple else [setting.value]
        for value in _files(setting) if option.metavar == "FILE" else plain:
            if option.metavar == "[TEXT=]FILE":
                parts = [_files(replace(setting, value=part))[0] for part in str(value).split("=", 1)]
                named += parts
                value = "=".join(map(str, parts))
            arguments += [f"--{name}", value]
    try:
        command.make_context(source.kind, [*map(str, arguments), "--out", "unused"])
    except typer.TyperException as error:
        raise InputError(f"The options of {key} do not suit `prepare`: {error}") from None
    files = {path: _files_in(path) for path in arguments if isinstance(path, Path)}
    content = [
        [(file.name, file_sha256(file)) for file in files[part]] if isinstance(part, Path) else part
        for part in arguments
    ]
    fingerprint = fingerprint_of(source.kind, content, list(map(file_sha256, named)))
    return Prepare(
        **common,
        fingerprint=fingerprint,
        place=config.out / "corpora" / f"{key}-{fingerprint}",
        arguments=list(map(str, arguments)),
        file_bytes=sum(file.stat().st_size for own in files.values() for file in own),
    )


def _beside(setting: StudySetting, name: str) -> Location:
    if not name:
        raise InputError(f"{setting.key} has an empty name. Give a path.")
    place = locate(name)
    return absolute(
        setting.folder / place.expanduser() if setting.folder and isinstance(place, Path) else place
    )


def _files(setting: StudySetting) -> list[Path]:
    names = [setting.value] if _exists(_beside(setting, setting.value)) else setting.value.split(",")
    paths = [_beside(setting, name) for name in names]
    for path in paths:
        if not isinstance(path, Path) or not path.exists():
            raise InputError(f"{setting.key}: there is no {path} on this machine. Check the path.")
    return [path for path in paths if isinstance(path, Path)]


def _exists(place: Location) -> bool:
    try:
        return place.exists()
    except OSError:  # A list of names is too long for one.
        return False


def _files_in(path: Path) -> list[Path]:
    """With the files of the same stem, as a reader may take the other half of a pair by itself."""
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file())
    return sorted({path, *(file for file in path.parent.glob(f"{escape(path.stem)}.*") if file.is_file())})


@dataclass(kw_only=True, eq=False)
class Teach(Stage):
    """Embeds, once, the records that any of the runs will read."""

    recipes: list[Recipe]
    sizes: Sizes

    kind = "teacher"

    @property
    def output(self) -> Location:
        first = self.recipes[0]
        return locate(first.cache) if first.cache else locate(first.data) / "cache"

    def perform(self, resources: Resources) -> None:
        corpus = Corpus(self.recipes[0].data)
        for recipe in (resolved(recipe, corpus) for recipe in self.recipes):
            root = locate(recipe.cache) if recipe.cache else None
            cache = TeacherCache(corpus, recipe.teacher or corpus.teacher, root, resources.device)
            shards = shards_reached(recipe, corpus)
            cache.fill(shards, lambda done, total: None, only=rows_read(recipe, corpus, shards))

    def cost(self, machine: Machine) -> Cost:
        # Each sample comes with its neighbour, and systems of one seed read the same ones.
        read = {r.seed: 2 * estimates.steps_of(r, self.sizes) * r.batch for r in self.recipes}
        held_out = min(self.sizes.held_out, self.recipes[0].validation_limit or self.sizes.held_out)
        return machine.teaching((min(self.sizes.records, sum(read.values())) + held_out) * self.sizes.tokens)
