"""Adding a later result to a run's folder, and to its MLflow run."""

import logging
from contextlib import suppress

from longloom.errors import InputError
from longloom.eval.analyses import Analysis
from longloom.launch.tracking.mirror import Mirror
from longloom.progress import waiting
from longloom.storage.formats import check_writable
from longloom.storage.locations import Location
from longloom.trainer.recipe_files import stored_recipe
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


class RunRecord:
    def __init__(self, run: RunFolder) -> None:
        """Made before the work, so that a bad MLflow address is found first."""
        tracking = stored_recipe(run).tracking
        self.run = run
        self._mirror = Mirror(run, tracking.experiment) if tracking.enabled else None

    @classmethod
    def of_run(cls, folder: str | Location) -> "RunRecord | None":
        """None if it is no run folder, or cannot be written to."""
        run = RunFolder(folder)
        if not run.identity.exists():
            return None
        try:
            check_writable(run.path)
        except (InputError, OSError):
            return None
        return cls(run)

    @classmethod
    def of_model(cls, model: Location) -> "RunRecord | None":
        run = RunFolder.of_model(model)
        return cls.of_run(run.path) if run else None

    @waiting("Updating the run's record and MLflow")
    def send(self) -> None:
        """Bring the model's card and MLflow up to date."""
        with suppress(InputError), self.run.lease("driver"):  # A job that holds it sends the news itself.
            self.run.describe_model()
            if self._mirror:
                self._mirror.try_sync()


def keep(analysis: Analysis, record: RunRecord | None, whose: object) -> None:
    if record:
        analysis.store(record.run)
        record.send()
    else:
        log.info("%s has no run folder that can be written to, so this is not added to its record.", whose)
