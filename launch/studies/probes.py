"""The stages behind the column `preference`: a set of stories that repeat, and each model's losses on it."""

from dataclasses import dataclass
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.eval.analyses import Analysis
from longloom.eval.probes.building import ProbeDesign, build_set
from longloom.eval.probes.probe_set import ProbeSet
from longloom.eval.probes.scoring import score_set
from longloom.launch.studies.estimates import Cost, Machine
from longloom.launch.studies.measurements import Measurement
from longloom.launch.studies.stage import Resources, Stage
from longloom.storage.locations import Location
from longloom.trainer.hardware import choose_device
from longloom.trainer.tasks.hint.storyteller import Storyteller


@dataclass(kw_only=True, eq=False)
class BuildProbes(Stage):
    """As `probe --aspects repetition` does."""

    data: str
    design: dict[str, Any]
    """The fields of a `ProbeDesign`, which cannot be made before its corpus is."""
    tokens: float
    """Of all its stories."""

    kind = "probe-set"

    @property
    def output(self) -> Location:
        return self.out / "probes" / f"{self.fingerprint}.jsonl"

    def check(self) -> None:
        try:
            self._design()
        except InputError as error:
            raise InputError(f"{error} Drop preference from metrics.") from None

    def perform(self, resources: Resources) -> None:
        built = build_set(
            self._design(), choose_device(resources.device), lambda title, size: lambda done: None
        )
        self.output.parent.mkdir(parents=True, exist_ok=True)
        built.write(self.output)

    def cost(self, machine: Machine) -> Cost:
        return machine.paraphrasing(self.tokens)

    def _design(self) -> ProbeDesign:
        return ProbeDesign(Corpus(self.data), aspects=["repetition"], **self.design)


@dataclass(kw_only=True, eq=False)
class Probe(Measurement):
    """It samples nothing, so the systems of one run share it."""

    probes: BuildProbes

    kind = "probe"

    def measure(self, resources: Resources) -> Analysis:
        request = self.evaluation.request(resources.device)
        teller = Storyteller.load(
            request.model, device=request.device, precision=request.precision, plugins=request.plugins
        )
        return score_set(teller, ProbeSet.read(self.probes.output), request.batch, lambda done, total: None)

    def cost(self, machine: Machine) -> Cost:
        return machine.scoring(self.evaluation.recipe, 2 * self.probes.tokens)
