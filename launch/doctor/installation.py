"""What is installed: Python and the libraries, against the declared ranges, and the default models."""

import platform
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from longloom import version as release
from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.launch.doctor.diagnosis import Diagnosis, failed, ok, warning
from longloom.storage.hub import BACKBONE_FILES, TEACHER_FILES, cached_folder
from longloom.trainer.recipe import Recipe

_WAYS_AROUND = {
    "ray": "train with the deepspeed launcher or torchrun",
    "mlflow": "train with tracking.enabled=false",
    "s3fs": "keep corpora and runs out of s3://",
}


def _declared() -> tuple[str, list[str]]:
    """Python's range and the requirements. A checkout's own come first: its metadata may be old or absent."""
    file = Path(release.__file__).parents[1] / "pyproject.toml"
    project = tomllib.loads(file.read_text("utf-8")).get("project", {}) if file.is_file() else {}
    if project.get("name") == "longloom":
        return project["requires-python"], project["dependencies"]
    installed = metadata.metadata("longloom")
    return installed["Requires-Python"], installed.get_all("Requires-Dist", [])


def libraries() -> Iterator[Diagnosis]:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    yield ok("longloom", release.VERSION)
    pythons, requirements = _declared()
    python = platform.python_version()
    if SpecifierSet(pythons).contains(python.rstrip("+"), prereleases=True):
        yield ok("python", python)
    else:
        yield failed("python", f"{python} is outside {pythons}", f"Use Python {pythons}.")
    for wanted in map(Requirement, requirements):
        if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
            continue
        try:
            version = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            version = None
        if version and wanted.specifier.contains(version, prereleases=True):
            yield ok(wanted.name, version)
            continue
        detail = f"{version} is outside {wanted.specifier}" if version else "not installed"
        remedy = f"Run `pip install '{wanted}'`"
        if wanted.name in _WAYS_AROUND:
            yield warning(wanted.name, detail, f"{remedy}, or {_WAYS_AROUND[wanted.name]}.")
        else:
            yield failed(wanted.name, detail, f"{remedy}.")


def models() -> Iterator[Diagnosis]:
    for role, name, files in (
        ("backbone", Recipe.backbone, BACKBONE_FILES),
        ("teacher", DEFAULT_TEACHER, TEACHER_FILES),
    ):
        if cached_folder(name, files):
            yield ok(role, f"{name} is cached")
        else:
            yield warning(
                role,
                f"{name} is not cached",
                "Its first use fetches it. With no network, copy another machine's HF_HOME, "
                f"or give a folder as the {role}.",
            )
