"""From the arguments of `compare` to named runs and named files of texts."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import has_data_suffix
from longloom.errors import InputError
from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.contrast.result_file import read_results_file
from longloom.launch.compare.reports import RESULTS, NamedRun, StudyResults, read_results
from longloom.redaction import public
from longloom.storage.locations import Location, absolute, is_writable
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)

_MLFLOW = re.compile(r"mlflow:.+|[0-9a-f]{32}")
_ADDRESS = re.compile(r"\w+://\S")
_OUR_FORMAT = re.compile(rb'"format":\s*"longloom-')


@dataclass(frozen=True)
class NamedTexts:
    """A system's stories or translations: the name of a file, or what a program gave in its place."""

    name: str
    texts: str | list[Any]

    @property
    def label(self) -> str:
        """For a report, which may be published, so without the folders."""
        if not isinstance(self.texts, str):
            return "a list"
        file = File(self.texts)
        return str(file) if file.is_stdin else file.place.name + (file.sheet and f"#{file.sheet}")


Source = NamedRun | NamedTexts
Argument = str | tuple[str, str] | NamedTexts
"""A string may be NAME=RUN or NAME=FILE. In a pair of the two, the name may be empty."""


def find_systems(arguments: Sequence[Argument], scratch: Path) -> tuple[list[Source], StudyResults]:
    """In their order, and the settings of the study among them. MLflow's are downloaded into `scratch`."""
    study: StudyResults | None = None
    sources: list[Source] = []
    unnamed: dict[int, str] = {}
    for number, argument in enumerate(arguments):
        if isinstance(argument, NamedTexts):
            sources.append(argument)
            continue
        name, references = _name_and_places(argument)
        for seed, reference in enumerate(references):
            source = _open(reference, scratch / f"{number}-{seed}")
            if isinstance(source, NamedTexts) or not (source.run.path / RESULTS).exists():
                if not name:
                    unnamed[len(sources)] = public(reference)
                sources.append(replace(source, name=name or source.name))
            elif name or study:
                raise InputError(
                    f"{source.run.path} holds a study's results. Give one study at most, without a NAME=."
                )
            else:
                study = read_results(source.run.path)
                sources += study.sources
    _tell_apart(sources, unnamed)
    return sources, study or StudyResults()


def _tell_apart(sources: list[Source], unnamed: dict[int, str]) -> None:
    """Only the user's own names make seeds."""
    uses = Counter(source.name for source in sources)
    shared = {index: reference for index, reference in unnamed.items() if uses[sources[index].name] > 1}
    places = list(map(_place, sources))
    for index, reference in shared.items():
        if places.count(places[index]) > 1:
            raise InputError(f"{reference} is given twice. Give each run or file once.")
        name = places[index] if reference == sources[index].name else reference
        sources[index] = replace(sources[index], name=name)
    if shared:
        log.warning(
            "Systems that share a name go by their paths: %s. To take them as seeds of one system, "
            "give each as NAME=RUN or NAME=FILE.",
            ", ".join(sources[index].name for index in shared),
        )


def _place(source: Source) -> str:
    if isinstance(source, NamedRun):
        return str(source.run.path)
    return str(absolute(source.texts)) if isinstance(source.texts, str) else ""


def name_splits(argument: str) -> list[tuple[str, str]]:
    """Each possible (NAME, RUN). Either may hold an equals sign, as in `Δ=0.1=runs/lr=3e-5`."""
    parts = argument.split("=")
    return [("=".join(parts[:cut]).strip(), "=".join(parts[cut:])) for cut in range(len(parts))]


def _name_and_places(argument: str | tuple[str, str]) -> tuple[str, list[str]]:
    candidates = name_splits(argument) if isinstance(argument, str) else [argument]
    for name, reference in candidates:
        if is_place(reference):
            return name, [_at_home(reference)]
    for name, pattern in candidates:  # A shell leaves the pattern of NAME=seed-*.txt as it is.
        matches = sorted(glob.glob(_at_home(pattern)))  # noqa: PTH207  (`Path.glob` takes no absolute one.)
        if matches:
            return name, matches
    raise InputError(
        f"{public(candidates[0][1])} is no run and no file: nothing lies there. Give a file of stories or "
        "translations, a run folder, a study's folder, an MLflow run's id or a file of `contrast --out`, "
        "alone or after NAME=."
    )


def is_place(reference: str) -> bool:
    """Whether it names anything that `compare` can read."""
    if reference == "-" or _MLFLOW.fullmatch(reference) or _ADDRESS.match(reference):
        return True
    workbook = re.fullmatch(r"(.*\.xls[xm])#.+", reference, re.IGNORECASE)
    return _exists(reference) or bool(workbook and _exists(workbook[1]))


# Unlike the methods of `Path`, these two never raise, whatever the text.
def _at_home(reference: str) -> str:
    return os.path.expanduser(reference)  # noqa: PTH111


def _exists(reference: str) -> bool:
    return os.path.exists(_at_home(reference))  # noqa: PTH110


def _open(reference: str, scratch: Path) -> Source:
    """Under the name of its folder or its file."""
    if _MLFLOW.fullmatch(reference) and not _exists(reference):
        from longloom.launch.tracking.download import download_run

        scratch.mkdir()
        run = download_run(reference, scratch)
        return NamedRun(run.path.name, run)
    if reference == "-":
        return NamedTexts("standard input", reference)
    place = absolute(reference)
    # A pipe is no file, and a folder in an object store may be none. Other addresses can hold no run.
    is_folder = place.is_dir() if isinstance(place, Path) else is_writable(place) and not place.is_file()
    if is_folder:
        run = RunFolder(place)
    elif is_writable(place) and place.is_file() and _is_ours(File(place)):
        run = _unpacked(place, scratch)
    else:
        return NamedTexts(_title(File(reference)), reference)
    return NamedRun(run.path.name, run)


def _title(file: File) -> str:
    """A suffix such as .google or .9 may be all that tells one file from another."""
    return file.sheet or (file.stem if has_data_suffix(file) else file.name)


def _is_ours(file: File) -> bool:
    """Whether it is one of Longloom's stored formats, each of which starts with its name."""
    with suppress(OSError), file.path.open("rb") as content:  # The reader of texts reports the fault.
        return bool(_OUR_FORMAT.search(content.read(400).replace(b"\0", b"")))  # It may be UTF-16.
    return False


def _unpacked(file: Location, scratch: Path) -> RunFolder:
    """A file of contrastive results, as the record of a run that is named after it."""
    run = RunFolder(scratch / (file.stem.strip(".") or "results"))
    for result in read_results_file(file):
        result.store(run)
    return run


def refuse_copies(sources: Sequence[Source], entries: Sequence[ComparedRun]) -> None:
    """A run counted twice would pass for two seeds that agree. Its copy, or its MLflow run, would too."""
    contents = [(e.name, e.findings.metrics, e.findings.samples, _losses(e)) for e in entries]
    for source, content in zip(sources, contents, strict=True):
        if contents.count(content) == 1:
            continue
        if isinstance(source, NamedTexts):
            raise InputError(
                f"The texts of {source.label} are given twice for '{source.name}'. Seeds are texts that "
                "were written apart: give each once."
            )
        raise InputError(
            f"The run {source.run.path.name} is given twice for '{source.name}', or with a copy of "
            "itself. Seeds are runs that were trained apart: give each once."
        )


def _losses(entry: ComparedRun) -> dict[float, float]:
    """MLflow gives back the same points as the run folder, but in other lines."""
    return {line["step"]: line["loss"] for line in entry.curve if "loss" in line}
