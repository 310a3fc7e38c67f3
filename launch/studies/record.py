"""A study's record in MLflow. The command alone writes it, so no node needs to reach the store."""

from contextlib import AbstractContextManager, suppress

from longloom.errors import Preempted, RunError
from longloom.launch.studies.design import Design
from longloom.launch.studies.graph import Graph
from longloom.launch.studies.runs import Evaluate, Train
from longloom.launch.studies.stage import Stage
from longloom.launch.tracking.mirror import Mirror
from longloom.launch.tracking.parent import ParentRun
from longloom.storage.locations import Location
from longloom.storage.retries import without_waiting


class StudyRecord(AbstractContextManager["StudyRecord"]):
    def __init__(self, design: Design, graph: Graph, folder: Location) -> None:
        self.files: list[Location] = []
        """For the parent run."""
        self._runs, self._mirrors, self._parent = graph.runs, dict[Location, Mirror](), None
        if not (tracking := graph.widest.tracking).enabled:
            return
        name = f"{design.study.name} {design.scale}".strip()
        tags = {"study": design.study.name, "scale": design.scale, "results_folder": str(folder)}
        self._parent = ParentRun(folder, tracking.experiment, name, tags)
        for stage in self._runs:
            own = {"phase": stage.phase, "seed": str(stage.recipe.seed), "fingerprint": stage.fingerprint}
            own[f"study.{folder.name}"] = ", ".join(dict.fromkeys(stage.systems))
            self._mirrors[stage.run.path] = Mirror(stage.run, tracking.experiment, self._parent, own)

    @property
    def run_id(self) -> str | None:
        return self._parent.run_id if self._parent else None

    def tell(self, stage: Stage, status: str) -> None:
        is_news = isinstance(stage, Train) or status == "FINISHED"
        if is_news and isinstance(stage, Train | Evaluate) and (mirror := self._mirrors.get(stage.run.path)):
            with without_waiting(), suppress(RunError):
                if stage.run.identity.exists():
                    mirror.try_sync(status)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._parent:
            # Reused ones too, and what an outage held up.
            for stage in filter(Train.is_finished, self._runs):
                self.tell(stage, "FINISHED")
            stopped = "KILLED" if kind in (KeyboardInterrupt, Preempted) else "FAILED"
            self._parent.end(stopped if kind else "FINISHED", self.files)
