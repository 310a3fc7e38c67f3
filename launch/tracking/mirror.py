"""A run in MLflow, as a mirror of its folder."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from longloom.background import repeating
from longloom.errors import InputError, Preempted, RunError
from longloom.launch.tracking.identity import open_run
from longloom.launch.tracking.parent import ParentRun
from longloom.launch.tracking.store import check_address, library, tracking_uri, upload, why_unwritable
from longloom.progress import waiting
from longloom.redaction import public
from longloom.storage.lease import check_leases
from longloom.storage.retries import without_waiting
from longloom.trainer.recipe_files import stored_recipe
from longloom.trainer.run_folder import RUN_FORMAT, RunFolder

log = logging.getLogger(__name__)

_LONGEST_PARAMETER = 500
_METRICS_IN_A_CALL = 1000
_PARENT = "mlflow.parentRunId"


def mlflow_key(metric: str) -> str:
    """MLflow takes neither + nor @ in a name."""
    return metric.replace("chrf++", "chrfpp").replace("@", "-by-")


class Mirror:
    """Sends what the run folder holds and MLflow lacks, and never a (key, step) twice."""

    def __init__(
        self,
        run: RunFolder,
        experiment: str,
        parent: ParentRun | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        self._run = run
        self._experiment = experiment
        self._parent = parent
        self._tags = dict(tags or {})
        self.uri = parent.uri if parent else tracking_uri(run)
        self.run_id: str | None = None
        self._client: Any = None
        self._place = (0, b"")  # How far metrics.jsonl has been read.
        self._sent: set[tuple[str, int]] = set()
        self._uploaded: set[str] = set()
        self._unconfirmed: dict[tuple[str, int], Any] = {}
        self._warned = False
        check_address(self.uri)

    @contextmanager
    def following(self, is_ready: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Mirror the folder while the block runs, off the main thread, and then say how the run ended.

        It begins once `is_ready()`, as importing MLflow and opening a store keep a core busy for seconds.
        """

        def poll() -> None:
            if is_ready():
                self._poll("RUNNING")

        status = "FAILED"
        try:
            with repeating(poll, seconds=max(2, self._run.poll_seconds)):
                yield
            status = "FINISHED"
        except (KeyboardInterrupt, SystemExit, Preempted):
            status = "KILLED"
            raise
        finally:
            self._warned = False
            with waiting("Updating MLflow"):
                if status == "FINISHED":
                    self.try_sync(status)
                else:
                    self._poll(status)

    def _poll(self, status: str) -> None:
        with without_waiting(), suppress(RunError):  # The run folder is out of reach, or another job's now.
            self.try_sync(status)

    def try_sync(self, status: str | None = None) -> None:
        try:
            self.sync(status)
        except InputError as error:
            if not self._warned:
                log.warning("%s", error)
            self._warned = True

    def sync(self, status: str | None = None) -> None:
        try:
            first = self._client is None
            if first:
                self._connect()
            self._send_news()
            if status == "RUNNING" and first:
                self._client.update_run(self.run_id, status=status)
            elif status not in (None, "RUNNING"):
                self._client.set_terminated(self.run_id, status)
        except (InputError, RunError):  # The run folder's own.
            self._client = None
            raise
        except Exception as error:  # MLflow passes on the errors of its HTTP, SQL and storage libraries.
            self._client = None  # What a failed call left behind is learnt on connecting again.
            reason = why_unwritable(self.uri, error)
            raise InputError(
                f"MLflow at {public(self.uri)} cannot be written to ({reason}). The run folder has "
                f"everything, and `longloom sync {self._run.path}` sends it later."
            ) from None

    def _connect(self) -> None:
        client, found = open_run(self._run, self.uri, self._experiment, self._run.path.name)
        if found.info.run_id != self.run_id:  # The earlier one may have been deleted during training.
            self._place = (0, b"")
            self._uploaded = set()
        self._client = client
        self.run_id = found.info.run_id
        histories = (client.get_metric_history(self.run_id, key) for key in found.data.metrics)
        self._sent = {(point.key, point.step) for history in histories for point in history}
        # A stage that studies share stays with the first.
        if self._parent and _PARENT not in found.data.tags:
            self._tags[_PARENT] = self._parent.connect()
        self._describe(found.data.params)

    def _describe(self, logged: dict[str, str]) -> None:
        """MLflow's parameters cannot change, so a resumed run's new values become `resumed.` tags."""
        entities = library().entities
        identity = RUN_FORMAT.read(self._run.identity)
        values = {key: str(value) for key, value in stored_recipe(self._run).values().items()}
        values |= {
            "corpus_fingerprint": identity["corpus_fingerprint"],
            "code_version": identity["code_versions"][-1],
        }
        for key, value in values.items():
            if len(value) > _LONGEST_PARAMETER:
                values[key] = f"{value[: _LONGEST_PARAMETER - 30]}... (whole in recipe.yaml)"
        tags = {f"resumed.{key}": value for key, value in values.items() if logged.get(key, value) != value}
        self._client.log_batch(
            self.run_id,
            params=[entities.Param(key, value) for key, value in values.items() if key not in logged],
            tags=[entities.RunTag(*tag) for tag in (tags | self._tags).items()],
        )
        upload(self._client, self.run_id, self._run.recipe)

    def _send_news(self) -> None:
        lines, place = self._run.metrics.read_on(self._place)
        points = {
            (key, line["step"]): value for line in lines for key, value in line.items() if key != "step"
        }
        run = self._run
        stored = dict((*run.stored_evaluations(self._uploaded), *run.stored_analyses(self._uploaded)))
        for found in stored.values():
            prefix = f"{found['label']}/" if found["label"] else ""
            points |= {(prefix + key, found["step"]): value for key, value in found["metrics"].items()}
        points = {(mlflow_key(key), step): value for (key, step), value in points.items()}
        # A call that timed out may yet take effect. MLflow drops a repeat only if its time is the same too.
        now = int(time.time() * 1000)
        metric = library().entities.Metric
        news = [
            self._unconfirmed.setdefault((key, step), metric(key, value, now, step))
            for (key, step), value in points.items()
            if value is not None and (key, step) not in self._sent
        ]
        if news:
            check_leases(self._run.path)
        for start in range(0, len(news), _METRICS_IN_A_CALL):
            self._client.log_batch(self.run_id, metrics=news[start : start + _METRICS_IN_A_CALL])
        self._sent.update(point for point, value in points.items() if value is not None)
        self._place = place
        self._unconfirmed = {}
        for name in stored:
            files = run.evaluations / f"{name}.json", run.samples / f"{name}.jsonl"
            for file in (*files, run.analyses / f"{name}.json", run.analyses / f"{name}.svg"):
                if file.exists():
                    upload(self._client, self.run_id, file, file.parent.name)
            self._uploaded.add(name)
