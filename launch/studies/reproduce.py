"""A study from start to end: its corpora, its stages, its record in MLflow and its tables."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.in_use import reading
from longloom.errors import InputError, Preempted, RunError, reason_of
from longloom.eval.compare.score_table import Comparison
from longloom.eval.compare.systems import compare
from longloom.eval.metrics.names import metric_name
from longloom.keys import declared_keys
from longloom.launch.compare.reports import (
    REPORTS,
    RESULTS,
    RESULTS_FORMAT,
    NamedRun,
    own_reports,
    read_entry,
    report_digests,
    write_reports,
)
from longloom.launch.preemption import Preemption
from longloom.launch.ray.cluster import Cluster, ray_cluster
from longloom.launch.resources import check_local_request, cluster_address, refuse_temporary
from longloom.launch.studies.config import ADDED_COLUMNS, StudyConfig
from longloom.launch.studies.data_stages import prepare_stage
from longloom.launch.studies.estimates import Machine
from longloom.launch.studies.graph import Graph
from longloom.launch.studies.measurements import Measurement
from longloom.launch.studies.runs import Evaluate, Train
from longloom.launch.studies.scheduler import OnStatus, Scheduler, find_capacity, longest_way_first
from longloom.launch.studies.stage import Stage
from longloom.launch.studies.study_file import slug
from longloom.launch.tracking.mirror import Mirror
from longloom.launch.tracking.parent import ParentRun
from longloom.progress import waiting
from longloom.storage.formats import check_writable
from longloom.storage.lease import lease
from longloom.storage.locations import Location
from longloom.storage.outputs import Output, check_output
from longloom.storage.retries import without_waiting
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.hint.text_task import TextTask
from longloom.trainer.tasks.task import task_class

log = logging.getLogger(__name__)

_SAMPLED = 20


class _MlflowRecord(AbstractContextManager["_MlflowRecord"]):
    """A study's record in MLflow. The command alone writes it, so no node needs to reach the store."""

    def __init__(self, config: StudyConfig, graph: Graph, folder: Location) -> None:
        self.files: list[Location] = []
        """For the parent run."""
        self._runs = graph.runs
        self._mirrors: dict[Location, Mirror] = {}
        self._parent: ParentRun | None = None
        tracking = graph.widest.tracking
        if not tracking.enabled:
            return
        name = f"{config.study.name} {config.scale}".strip()
        tags = {"study": config.study.name, "scale": config.scale, "results_folder": str(folder)}
        self._parent = ParentRun(folder, tracking.experiment, name, tags)
        for stage in self._runs:
            own = {"phase": stage.phase, "seed": str(stage.recipe.seed), "fingerprint": stage.fingerprint}
            own[f"study.{folder.name}"] = ", ".join(dict.fromkeys(stage.systems))
            self._mirrors[stage.run.path] = Mirror(stage.run, tracking.experiment, self._parent, own)

    @property
    def run_id(self) -> str | None:
        return self._parent.run_id if self._parent else None

    def on_status(self, stage: Stage, status: str) -> None:
        is_news = isinstance(stage, Train) or status == "FINISHED"
        if is_news and isinstance(stage, Train | Evaluate | Measurement) and stage.run.path in self._mirrors:
            with without_waiting(), suppress(RunError):
                if stage.run.identity.exists():
                    self._mirrors[stage.run.path].try_sync(status)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._parent:
            # Reused ones too, and what an outage held up.
            for stage in filter(Train.is_finished, self._runs):
                self.on_status(stage, "FINISHED")
            stopped = "KILLED" if kind in (KeyboardInterrupt, Preempted) else "FAILED"
            self._parent.end(stopped if kind else "FINISHED", self.files)


class Reproduction:
    def __init__(self, config: StudyConfig) -> None:
        self.config = config
        self.folder = config.out / "results" / slug(f"{config.study.name} {config.scale}")
        self._corpora = {key: prepare_stage(config, key) for key in config.corpora}
        self._graph = Graph(config, self._corpora)
        self._held = ExitStack()
        self._cluster: Cluster | None = None

    @waiting("Estimating the stages")
    def outline(self) -> dict[str, Any]:
        """The stages, each with its state and with an estimate for one worker's share of this machine."""
        left = _left(self._graph.goals)
        machine = Machine.of(self._graph.widest)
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
            "title": self.config.title,
            "systems": list(self.config.systems),
            "seeds": self.config.seeds,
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
            self._graph = Graph(self.config, self._corpora, may_fetch=True)
            for corpus in self._corpora.values():  # Between its runs too.
                self._held.enter_context(reading(corpus.output))
            outline = self.outline()
            left = _left(self._graph.goals)
            stages = [stage for stage in self._graph.stages if stage.fingerprint in left]
            self._check(stages, outline["bytes"])
            _require_one_test_set(self._graph.evaluations)
            self._graph.models.save()
            self.folder.mkdir(parents=True, exist_ok=True)
            with _MlflowRecord(self.config, self._graph, self.folder) as record:
                self._perform(stages, preemption, record.on_status)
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
        check_output(self.config.out, "reproduce", option="out", holds=())
        own = own_reports(self.folder)
        others = [name for name in (RESULTS, *REPORTS.values()) if name not in own]
        return check_output(self.folder, "reproduce", option="out", overwrite=overwrite, holds=others)

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        out = self.config.out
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
        out = self.config.out
        free = shutil.disk_usage(out).free if isinstance(out, Path) else needed_bytes
        if free < needed_bytes:
            log.warning(
                "The study may need %.0f GB, and %s has %.0f GB.", needed_bytes / 1e9, out, free / 1e9
            )

    def _perform(self, stages: Sequence[Stage], preemption: Preemption, on_status: OnStatus) -> None:
        if not stages:
            return
        config, widest = self.config, self._graph.widest
        if cluster_address(config.cluster) is None:
            check_local_request(widest.workers, widest.threads, widest.evaluation.actors, widest.device)
        self._cluster = self._cluster or self._held.enter_context(ray_cluster(config.cluster))
        machine = Machine.of(widest)
        stages = longest_way_first(stages, lambda stage: stage.cost(machine).seconds)
        with RunFolder(config.out).marked() as mark:
            Scheduler(stages, find_capacity(config, widest, self._cluster, stages), on_status).run(
                preemption, mark
            )

    def _report(self, tables: Output) -> tuple[Comparison, dict[str, str]]:
        config = self.config
        order = list(self.config.systems)
        stages = sorted(self._graph.evaluations, key=lambda stage: order.index(stage.system))
        sources = [NamedRun(s.system, s.run, s.result(), self._labels_beside(s)) for s in stages]
        entries = list(map(read_entry, sources))
        asked: dict[str, Any] = {
            "title": config.title,
            "baseline": config.baseline,
            "paper": config.study.paper or None,
        }
        # An evaluation has said why, if it left a metric out.
        scored = {name for entry in entries for name in entry.findings.metrics} | {*ADDED_COLUMNS}
        asked["metrics"] = [name for name in map(metric_name, config.columns) if name in scored]
        listed = [
            {"name": s.name, "run": f"../../runs/{s.run.path.name}", "evaluation": s.evaluation}
            | ({"analyses": s.analyses} if s.analyses else {})
            for s in sources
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

    def _labels_beside(self, evaluation: Evaluate) -> list[str]:
        return [stage.result() for stage in self._graph.measurements if stage.evaluation is evaluation]


def _require_one_test_set(evaluations: Sequence[Evaluate]) -> None:
    """A user's task may make other texts of the records, which the table would refuse after all training."""
    corpus = Corpus(evaluations[0].recipe.data)
    records = list(corpus.records(evaluations[0].split, min(evaluations[0].limit or _SAMPLED, _SAMPLED)))
    texts = {}
    for stage in evaluations:
        task = task_class(stage.recipe.task)
        if issubclass(task, TextTask):
            keys = stage.recipe.keys(declared_keys(task))
            language = corpus.conventions.language
            stories = (
                [task.as_story(record, keys, language) for record in records] if stage.model else records
            )
            texts[stage.system] = [" ".join(own.get("sentences", ())) for own in stories]
    for one, other in pairwise(texts):
        if texts[one] != texts[other]:
            raise InputError(
                f"{one} and {other} make different references of the records, so their scores "
                "would not compare. Leave one of them out of systems. A row of references has the records as "
                "they are stored."
            )


def _left(goals: Sequence[Stage]) -> set[str]:
    """The fingerprints of the unfinished stages on the way to the goals. A finished one needs none."""
    left: set[str] = set()
    unvisited = list(goals)
    while unvisited:
        stage = unvisited.pop()
        if stage.fingerprint not in left and not stage.is_finished():
            left.add(stage.fingerprint)
            unvisited += stage.needs
    return left
