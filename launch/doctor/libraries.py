"""Python's and the libraries' versions, against the ranges that Longloom declares."""

import platform
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from longloom import version as release
from longloom.launch.doctor.findings import Finding, failed, ok, warning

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


def libraries() -> Iterator[Finding]:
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
        if way_around := _WAYS_AROUND.get(wanted.name):
            yield warning(wanted.name, detail, f"{remedy}, or {way_around}.")
        else:
            yield failed(wanted.name, detail, f"{remedy}.")
