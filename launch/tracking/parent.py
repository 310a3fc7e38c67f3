"""A study in MLflow: the run under which its stages' runs are listed, and which holds its tables."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from longloom.launch.tracking.identity import open_run
from longloom.launch.tracking.store import check_address, tracking_uri, upload, why_unwritable
from longloom.redaction import public
from longloom.storage.locations import Location
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


class ParentRun:
    def __init__(self, folder: Location, experiment: str, name: str, tags: Mapping[str, str]) -> None:
        self._folder = RunFolder(folder)
        self._experiment = experiment
        self._name = name
        self._tags = tags
        self.uri = tracking_uri(self._folder)
        self.run_id: str | None = None
        self._client: Any = None
        check_address(self.uri)

    def connect(self) -> str:
        """The run's id. MLflow's errors are the caller's to handle."""
        if self.run_id is None:
            self._client, found = open_run(self._folder, self.uri, self._experiment, self._name)
            run_id = found.info.run_id
            for key, value in self._tags.items():
                self._client.set_tag(run_id, key, value)
            self._client.update_run(run_id, status="RUNNING")
            self.run_id = run_id
        return self.run_id

    def end(self, status: str, files: Iterable[Location] = ()) -> None:
        try:
            run_id = self.connect()
            for file in files:
                upload(self._client, run_id, file)
            self._client.set_terminated(run_id, status)
        except Exception as error:  # MLflow passes on the errors of its HTTP, SQL and storage libraries.
            log.warning(
                "MLflow at %s cannot be written to (%s). The same command sends the study later.",
                public(self.uri),
                why_unwritable(self.uri, error),
            )
