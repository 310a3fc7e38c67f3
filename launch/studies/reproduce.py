"""A study from start to end: its corpora, its stages, its record in MLflow and its tables."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus.in_use import reading
from longloom.errors import InputError, reason_of
from longloom.eval.compare.systems import Comparison, compare
from longloom.launch.compare.reports import (
    REPORTS,
    RESULTS,
    RESULTS_FORMAT,
    own_reports,
    read_entry,
    report_digests,
    write_reports,
)
from longloom.launch.preemption import Preemption
from longloom.launch.ray.cluster import Cluster, ray_cluster
from longloom.launch.resources import check_local_request, cluster_address, refuse_temporary
from longloom.launch.studies.design import Design
from longloom.launch.studies.estimates import Machine
from longloom.launch.studies.graph import Graph
from longloom.launch.studies.preparing import prepare_stage
from longloom.launch.studies.record import StudyRecord
from longloom.launch.studies.room import find_room
from longloom.launch.studies.scheduler import Scheduler, Tell, longest_way_first
from longloom.launch.studies.stage import Stage
from longloom.launch.studies.study import slug
from longloom.progress import waiting
from longloom.storage.formats import check_writable
from longloom.storage.lease import lease
from longloom.storage.outputs import Output, check_output
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


class Reproduction:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.folder = design.out / "results" / slug(f"{design.study.name} {design.scale}")
        self._corpora = {key: prepare_stage(design, key) for key in design.corpora}
        self._graph = Graph(design, self._corpora)
        self._held = ExitStack()
        self._cluster: Cluster | None = None

    @waiting("Estimating the stages")
    def outline(self) -> dict[str, Any]:
        """The stages, each with its state and with an estimate for one worker's share of this machine."""
        left, machine = _left(self._graph.evaluations), Machine.of(self._graph.widest)
        stages = []
        for stage in self._graph.stages:
            cost = stage.cost(machine)
            state = (
                "to do" if stage.fingerprint in left else "reused" if stage.is_finished() else "not needed"
            )
            stages.append(
                stage.describe() | {"state": state, "seconds": round(cost.seconds), "bytes": round(cost.disk)}
            )
        to_do = [stage for stage in stages if stage["state"] == "to do"]
        return {
            "title": self.design.title,
            "systems": list(self.design.systems),
            "seeds": self.design.seeds,
            "stages": stages,
            **{key: sum(stage[key] for stage in to_do) for key in ("seconds", "bytes")},
        }

    @waiting("Working")
    def run(self, overwrite: bool = False) -> tuple[dict[str, Any], Comparison]:
        for corpus in self._corpora.values():
            corpus.check()
        tables = self._check_tables(overwrite)
        with Preemption() as preemption, self._claimed(), self._held:
            prepared = [stage for stage in self._corpora.values() if not stage.is_finished()]
            if prepared:  # All other fingerprints, and most checks, need the corpora.
                self._perform(prepared, preemption, lambda stage, status: None)
            self._graph = Graph(self.design, self._corpora, may_fetch=True)
            for corpus in self._corpora.values():  # Between its runs too.
                self._held.enter_context(reading(corpus.output))
            outline, left = self.outline(), _left(self._graph.evaluations)
            stages = [stage for stage in self._graph.stages if stage.fingerprint in left]
            self._check(stages, outline["bytes"])
            self._graph.models.save()
            self.folder.mkdir(parents=True, exist_ok=True)
            with StudyRecord(self.design, self._graph, self.folder) as record:
                self._perform(stages, preemption, record.tell)
                comparison, reports = self._report(tables)
                record.files += [self.folder / Path(path).name for path in reports.values()]
        done = {stage.fingerprint for stage in (*prepared, *stages)}
        listed = [
            {key: value for key, value in stage.items() if key not in ("seconds", "bytes")}
            | ({"state": "done"} if stage["fingerprint"] in done else {})
            for stage in outline["stages"]
        ]
        summary = {key: outline[key] for key in ("title", "systems", "seeds")} | {
            "stages": listed,
            "results": str(self.folder),
            "reports": reports,
            "mlflow_run": record.run_id,
            "comparison": comparison.to_json(),
        }
        return summary, comparison

    def _check_tables(self, overwrite: bool) -> Output:
        """Stages have folders of their own, named by fingerprints, so only the tables replace files."""
        check_output(self.design.out, "reproduce", option="out", holds=())
        own = own_reports(self.folder)
        others = [name for name in (RESULTS, *REPORTS.values()) if name not in own]
        return check_output(self.folder, "reproduce", option="out", overwrite=overwrite, holds=others)

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        out = self.design.out
        refuse_temporary(out, "Give out as an absolute path on storage that every node shares, or as s3://.")
        try:
            out.mkdir(parents=True, exist_ok=True)
            check_writable(out)
        except OSError as error:
            raise InputError(f"Cannot write to {out}: {reason_of(error)}. Choose another out.") from None
        with lease(out / ".study.lock"):
            yield

    def _check(self, stages: Sequence[Stage], needed_bytes: float) -> None:
        """Seeds do not differ in what can be wrong, so the first stands for all."""
        first: dict[str, Stage] = {}
        for stage in stages:
            first.setdefault(stage.name.partition(", seed ")[0], stage)
        for stage in first.values():
            try:
                stage.check()
            except InputError as error:
                raise InputError(f"{stage.name}: {error}") from None
        if isinstance(out := self.design.out, Path) and (free := shutil.disk_usage(out).free) < needed_bytes:
            log.warning(
                "The study may need %.0f GB, and %s has %.0f GB.", needed_bytes / 1e9, out, free / 1e9
            )

    def _perform(self, stages: Sequence[Stage], preemption: Preemption, tell: Tell) -> None:
        if not stages:
            return
        design, widest = self.design, self._graph.widest
        if cluster_address(design.cluster) is None:
            check_local_request(widest.workers, widest.threads, widest.evaluation.actors, widest.device)
        self._cluster = self._cluster or self._held.enter_context(ray_cluster(design.cluster))
        machine = Machine.of(widest)
        stages = longest_way_first(stages, lambda stage: stage.cost(machine).seconds)
        with RunFolder(design.out).marked() as mark:
            Scheduler(stages, find_room(design, widest, self._cluster, stages), tell).run(preemption, mark)

    def _report(self, tables: Output) -> tuple[Comparison, dict[str, str]]:
        design, order = self.design, list(self.design.systems)
        stages = sorted(self._graph.evaluations, key=lambda stage: order.index(stage.system))
        entries = [read_entry(stage.system, stage.run, stage.result()) for stage in stages]
        asked: dict[str, Any] = {
            "title": design.title,
            "baseline": design.baseline,
            "paper": design.study.paper,
        }
        # An evaluation has said why, if it left a metric out.
        asked["metrics"] = [
            name for name in design.metrics if any(name in e.findings.metrics for e in entries)
        ]
        listed = [
            {"name": s.system, "run": f"../../runs/{s.run.path.name}", "evaluation": s.result()}
            for s in stages
        ]
        file = self.folder / RESULTS
        earlier = RESULTS_FORMAT.read(file) if RESULTS in own_reports(self.folder) else {}
        if earlier.get("entries", listed) != listed:
            log.warning("The tables in %s are replaced. The earlier command brings them back.", self.folder)
        RESULTS_FORMAT.write(file, earlier | asked | {"entries": listed})
        try:
            comparison = compare(entries, **asked)
        except InputError as error:
            raise InputError(
                f"{error}\nIf machines chose different precisions, precision=fp32 scores all runs again."
            ) from None
        reports = write_reports(comparison, tables)
        RESULTS_FORMAT.write(file, asked | {"entries": listed, "reports": report_digests(self.folder)})
        return comparison, reports


def _left(goals: Sequence[Stage]) -> set[str]:
    """The fingerprints of the unfinished stages on the way to the goals. A finished one needs none."""
    left, waiting = set[str](), list(goals)
    while waiting:
        if (stage := waiting.pop()).fingerprint not in left and not stage.is_finished():
            left.add(stage.fingerprint)
            waiting += stage.needs
    return left
