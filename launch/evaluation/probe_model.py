"""The work of `probe`: finding or building a probe set, and scoring models on it."""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from longloom.data_shards.corpus.in_use import reading
from longloom.errors import InputError, reason_of
from longloom.eval.analyses import Analysis, read_analyses
from longloom.eval.findings import digest
from longloom.eval.probes.building import ProbeDesign, build_set
from longloom.eval.probes.model_names import earlier_identity, without_titles
from longloom.eval.probes.probe_set import ProbeSet
from longloom.eval.probes.scoring import label_of, score_set
from longloom.eval.probes.tables import probes_section
from longloom.eval.sections import Section
from longloom.launch.evaluation.opening import count_trained_on, open_corpus, open_model
from longloom.launch.tracking.run_record import RunRecord, keep
from longloom.plugins import Allowed
from longloom.progress import progress, waiting
from longloom.storage.formats import check_writable, is_stream
from longloom.storage.locations import Location, absolute
from longloom.storage.outputs import check_output
from longloom.trainer.tasks.hint.storyteller import Storyteller

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probed:
    analysis: Analysis
    trained_on: dict[str, int]
    set_file: Location
    contrast: Section | None
    """The model beside the baseline, if there is one."""

    def to_json(self) -> dict[str, Any]:
        figures = {key: value for key, value in self.analysis.content.items() if key != "rows"}
        return {
            **figures,
            **self.trained_on,
            "set": self.analysis.subject,
            "file": str(self.set_file),
            "baseline": self.contrast and self.contrast.figures,
        }


def probe_model(
    model: str,
    corpus: str,
    chosen: Mapping[str, Any],
    *,
    baseline: str | None,
    set_file: str | None,
    overwrite: bool,
    batch: int,
    device: str,
    precision: str,
    plugins: Allowed = (),
) -> Probed:
    """`chosen` holds the fields of the set's design that the user gave. A saved set must have them."""
    output = None
    if set_file is not None and (overwrite or not absolute(set_file).is_file()):  # Else it is a set to read.
        inputs = [model, corpus, baseline, *map(chosen.get, ("filter", "words", "encoder"))]
        inputs += [name.partition("::")[0] for name in chosen.get("paraphraser", ())]
        output = check_output(
            set_file, "probe", inputs=inputs, overwrite=overwrite, option="--set", makes_parents=True
        )
    models = {name: open_model(name, device, precision, plugins) for name in (model, baseline) if name}
    tellers = [teller for teller, _ in models.values()]
    with reading(absolute(corpus)):
        design = ProbeDesign(open_corpus(corpus, chosen.get("split") or "test", *tellers), **chosen)
        if output:
            path = output.path
        elif set_file:
            path = absolute(set_file)
        else:
            path = _default_place(design)
        saved = None
        if not output and path.exists():
            saved = _read_set(design, path, [key.replace("limit", "records") for key in chosen])
        scope = saved.settings if saved else design.settings()
        trained_on = {
            name: count_trained_on(name, design.corpus, scope["split"], scope["records"]) for name in models
        }
        probes = saved or _save_new_set(design, path, tellers[0].device)
    found = {name: _scored(name, teller, record, probes, batch) for name, (teller, record) in models.items()}
    contrast = probes_section({name: [own] for name, own in found.items()}, baseline) if baseline else None
    return Probed(found[model], trained_on[model], path, contrast)


def _scored(
    name: str, teller: Storyteller, record: RunRecord | None, probes: ProbeSet, batch: int
) -> Analysis:
    """A run that has met the set is not scored again."""
    stored = read_analyses(record.run, teller.card.step) if record else []
    analysis = next((own for own in stored if own.label == label_of(teller, probes)), None)
    # Without reasons, it is from Longloom 0.1.0, which took an edit that was cut off for a tie.
    if not analysis or any("missing" not in own for own in analysis.content["aspects"].values()):
        with progress(f"Scoring {name}") as update:
            analysis = score_set(teller, probes, batch, update)
    keep(analysis, record, name)
    return analysis


def _default_place(design: ProbeDesign) -> Location:
    design.fetch_models()
    settings = design.settings()
    name = f"{settings['split']}-{settings['records']}-{digest(settings)}.jsonl"
    return design.corpus.path / "cache" / "probes" / name


def _read_set(design: ProbeDesign, path: Location, given: Collection[str]) -> ProbeSet:
    """`given` names the settings that the user chose, with which the set must agree."""
    settings = design.settings()
    found = ProbeSet.read(path)
    for key in ("corpus", *given):
        stored = found.settings.get(key)
        if without_titles(stored) == without_titles(settings[key]):
            continue
        if without_titles(stored) != without_titles(design.settings(earlier_identity)[key]):
            raise InputError(
                f"{path} was built with the {key} {stored}, and not {settings[key]}. "
                "Drop that option, or give --set a new file's name."
            )
    return found


@waiting("Building the probes")
def _save_new_set(design: ProbeDesign, path: Location, device: torch.device) -> ProbeSet:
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
