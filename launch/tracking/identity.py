"""Which MLflow run is a folder's own. A folder that was moved keeps its run, and a copy gets a new one."""

import uuid
from pathlib import Path
from typing import Any

from longloom.errors import InputError
from longloom.launch.tracking.store import TRACKING_FORMAT, find_run, known_runs, open_store
from longloom.redaction import public
from longloom.storage.retries import Unreachable
from longloom.trainer.run_folder import RunFolder

_FOLDER = "run_folder"
_VISIT = "run_folder_visit"


def open_run(folder: RunFolder, uri: str, experiment: str, name: str) -> tuple[Any, Any]:
    """A client and the folder's run, which is created if there is none.

    Each call leaves a new random word, the visit, in both the folder and the run. A folder elsewhere that has
    an older one is a copy, even if the original is gone or on another machine.
    """
    client, experiment_id = open_store(uri, experiment)
    store = public(uri)
    record = TRACKING_FORMAT.read(folder.tracking) if folder.tracking.exists() else {}
    runs = record.get("runs", {})
    visits = record.get("visits", {})
    found = find_run(client, runs.pop(store, None))
    if found is None or _is_copy(folder, found, visits.get(store)):
        found = client.create_run(experiment_id, run_name=name)
    run_id = found.info.run_id
    visit = uuid.uuid4().hex
    client.set_tag(run_id, _FOLDER, public(str(folder.path)))
    TRACKING_FORMAT.write(
        folder.tracking, {"runs": runs | {store: run_id}, "visits": visits | {store: visit}}
    )
    client.set_tag(run_id, _VISIT, visit)
    return client, found


def _is_copy(folder: RunFolder, found: Any, visit: str | None) -> bool:
    own = public(str(folder.path))
    last = found.data.tags.get(_FOLDER, own)
    if last == own:
        return False
    if found.data.tags.get(_VISIT) != visit:
        return True
    try:
        other = RunFolder(last)
        if found.info.run_id not in known_runs(other).values():
            return False
    except (InputError, Unreachable):
        return True
    if isinstance(other.path, Path) and isinstance(folder.path, Path):
        return not other.path.samefile(folder.path)
    return True
