"""The stages that make a study's data ready: `prepare`, and the teacher's embeddings."""

import inspect
import logging
from dataclasses import dataclass, field, replace
from glob import escape
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus import MANIFEST, Corpus
from longloom.data_shards.corpus.teacher_cache import TeacherCache
from longloom.data_shards.prepare.arguments import as_count
from longloom.errors import InputError, suggest
from longloom.launch.api.prepare import FLAGS, LEAST_COUNTS, check_options, prepare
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

_NOT_FOR_A_STUDY = ("kind", "sources", "out", "overwrite", "dry_run", "cluster", "progress", "unknown")
_OPTIONS = [name for name in inspect.signature(prepare).parameters if name not in _NOT_FOR_A_STUDY]
_NAME_LISTS = ("male_names", "female_names")


@dataclass(kw_only=True, eq=False)
class Prepare(Stage):
    """Without files it stands for a corpus that is prepared already or, with no place, not yet named."""

    key: str
    spec: CorpusSpec
    place: Location | None
    files: list[Path] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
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
                f"The study needs {self.key}=PATH: a corpus made by `longloom prepare {self.spec.kind}`, "
                "or its files with commas between them."
            )

    def perform(self, resources: Resources) -> None:
        corpus = prepare(self.spec.kind, self.files, out=address(self.output), progress=False, **self.options)
        counts = [f"{name} {count}" for name, count in corpus.splits.items()]
        counts += [f"dropped as {reason}: {count}" for reason, count in corpus.dropped.items() if count]
        log.warning("%s.", ", ".join(counts))

    def cost(self, machine: Machine) -> Cost:
        if self.place is not None and not self.files:
            return Cost(seconds=0, disk=0)
        return estimates.preparation(self.file_bytes, self.spec)


def address(place: Location) -> str:
    return with_credentials(place)


def prepare_stage(config: StudyConfig, key: str) -> Prepare:
    given = config.corpora[key]
    spec = config.study.corpora[key]
    common: dict[str, Any] = {"name": f"prepare {key}", "out": config.out, "key": key, "spec": spec}
    if given.place is None:
        return Prepare(**common, fingerprint=fingerprint_of(key, spec.records), place=None)
    whole = _beside(given.place, given.place.value)
    if not isinstance(whole, Path) or _exists(whole / MANIFEST):
        for name, setting in given.options.items():
            if setting.is_typed:
                raise InputError(f"{whole} is prepared already, so {setting.key} would do nothing. Drop it.")
            log.info("%s is prepared already, and is used without the study's --%s.", whole, name)
        return Prepare(**common, fingerprint=Corpus(whole).fingerprint, place=whole)

    sources = files_of(given.place)
    options = {}
    # The fingerprint is that of the `prepare` command's words, by which stored studies know their corpora.
    words: list[str | Path] = [*sources]
    for flag, setting in sorted(given.options.items()):
        name = flag.replace("-", "_")
        if name not in _OPTIONS:
            known = [f"{key}.{option.replace('_', '-')}" for option in _OPTIONS]
            raise InputError(f"'{setting.key}' is no option of `prepare`. {suggest(setting.key, known)}")
        options[name] = _option_value(name, setting)
        if options[name] is True:
            words.append(f"--{flag}")
        elif options[name] is not False:
            for value in _option_words(options[name], setting):
                words += [f"--{flag}", value]
    check_options(spec.kind, options)

    files = {path: _files_in(path) for path in words if isinstance(path, Path)}
    content = [_checksums(files[word]) if isinstance(word, Path) else word for word in words]
    with_ids = _document_ids(given.options["document-ids"]) if "document_ids" in options else []
    fingerprint = fingerprint_of(
        spec.kind, content, [file_sha256(file) for pair in with_ids for file in pair]
    )
    return Prepare(
        **common,
        fingerprint=fingerprint,
        place=config.out / "corpora" / f"{key}-{fingerprint}",
        files=sources,
        options=options,
        file_bytes=sum(file.stat().st_size for own in files.values() for file in own),
    )


def _option_value(name: str, setting: StudySetting) -> Any:
    """From its text to what `prepare` takes."""
    text = setting.value
    if name in FLAGS:
        if text not in ("true", "false"):
            raise InputError(f"{setting.key} is '{text}', and must be true or false.")
        return text == "true"
    if name in LEAST_COUNTS:
        try:
            return as_count(int(text), setting.key, LEAST_COUNTS[name])
        except ValueError:
            raise InputError(f"{setting.key} is '{text}'. Give a whole number.") from None
    if name in ("val", "test"):
        return files_of(setting)
    if name in _NAME_LISTS:
        first, *others = files_of(setting)
        if others:
            raise InputError(f"{setting.key} names several files. Give one, with a name on each line.")
        return first
    if name == "document_ids":
        return ["=".join(map(str, pair)) for pair in _document_ids(setting)]
    return text.split(",") if name in ("allow", "story_column") else text


def _option_words(value: Any, setting: StudySetting) -> list[str | Path]:
    if isinstance(value, list):
        return value
    return [value] if isinstance(value, Path) else [setting.value]


def _document_ids(setting: StudySetting) -> list[list[Path]]:
    """Each is a file of ids, or a text and its file of ids."""
    pairs = [pair.split("=", 1) for pair in setting.value.split(",")]
    return [[files_of(replace(setting, value=name))[0] for name in pair] for pair in pairs]


def _checksums(files: list[Path]) -> list[tuple[str, str]]:
    return [(file.name, file_sha256(file)) for file in files]


def _beside(setting: StudySetting, name: str) -> Location:
    if not name:
        raise InputError(f"{setting.key} has an empty name. Give a path.")
    place = locate(name)
    return absolute(
        setting.folder / place.expanduser() if setting.folder and isinstance(place, Path) else place
    )


def files_of(setting: StudySetting) -> list[Path]:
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
