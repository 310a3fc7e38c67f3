"""Finding the saved probe set of a design, or building and saving it."""

import logging
from collections.abc import Callable, Collection
from contextlib import ExitStack

import torch

from longloom.errors import InputError, reason_of
from longloom.eval.findings import digest
from longloom.eval.probes.building import Design, build_set
from longloom.eval.probes.model_names import earlier_identity
from longloom.eval.probes.probe_set import ProbeSet
from longloom.progress import progress, waiting
from longloom.storage.formats import check_writable, is_stream
from longloom.storage.locations import Location

log = logging.getLogger(__name__)


def default_place(design: Design) -> Location:
    design.fetch_models()
    settings = design.settings()
    name = f"{settings['split']}-{settings['records']}-{digest(settings)}.jsonl"
    return design.corpus.path / "cache" / "probes" / name


def read_set(design: Design, path: Location, given: Collection[str]) -> ProbeSet:
    """`given` names the settings that the user chose, with which the set must agree."""
    settings, found = design.settings(), ProbeSet.read(path)
    for key in ("corpus", *given):
        stored = found.settings.get(key)
        if stored != settings[key] and stored != design.settings(earlier_identity)[key]:
            raise InputError(
                f"{path} was built with the {key} {stored}, and not {settings[key]}. "
                "Drop that option, or give --set a new file's name."
            )
    return found


@waiting("Building the probes")
def save_new_set(design: Design, path: Location, device: torch.device) -> ProbeSet:
    try:
        if not is_stream(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(path.parent)
    except (OSError, InputError) as error:
        reason = reason_of(error).rstrip(".")
        raise InputError(f"Cannot save the set in {path.parent}: {reason}. Give --set FILE.") from None
    log.info("Building the probe set, once for all models.")
    with ExitStack() as shown:

        def stage(title: str, size: int) -> Callable[[float], None]:
            shown.close()
            return shown.enter_context(progress(title, size))

        built = build_set(design, device, stage)
    built.write(path)
    return built
