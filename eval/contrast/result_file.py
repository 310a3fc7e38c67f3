"""A file of contrastive results, by which a model that has no run folder gets into `compare`."""

from collections.abc import Sequence
from dataclasses import asdict

from longloom.errors import InputError
from longloom.eval.analyses import Analysis
from longloom.storage.formats import Format
from longloom.storage.locations import Location

CONTRAST_FORMAT = Format("longloom-contrast", 1)


def write_results(path: Location, model: str, results: Sequence[Analysis]) -> None:
    CONTRAST_FORMAT.write(path, {"model": model, "results": list(map(asdict, results))})


def read_results_file(path: Location) -> list[Analysis]:
    content = CONTRAST_FORMAT.read(path)
    try:
        return [Analysis(**result) for result in content["results"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Run `longloom contrast --out` again.") from None
