"""Finding, opening and serving an MLflow store."""

import logging
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from longloom.data_shards.credentials import public
from longloom.data_shards.errors import InputError
from longloom.data_shards.locations import Location
from longloom.data_shards.stored import Format
from longloom.launch.cluster import refuse_temporary
from longloom.trainer.run_folder import RunFolder

TRACKING_FORMAT = Format("longloom-tracking", 1)
_SQLITE = "sqlite:///"
_SILENCE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
_IMPATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def library() -> Any:
    for name, value in (_SILENCE | _IMPATIENCE | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}).items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return mlflow


def check_address(uri: str) -> None:
    if file := sqlite_file(uri):
        refuse_temporary(file, "Set MLFLOW_TRACKING_URI to a server, or to sqlite:////absolute/path.db.")
    if not re.match(r"(https?|sqlite|postgresql|mysql|mssql)(\+\w+)?://|databricks", uri):
        raise InputError(
            f"MLFLOW_TRACKING_URI is '{public(uri)}', which is no server or database. "
            "Set it to http://HOST:PORT or sqlite:///PATH, or unset it."
        )


def find_run(client: Any, run_id: str | None) -> Any:
    """None if the store has no such run, or has deleted it."""
    try:
        found = client.get_run(run_id) if run_id else None
    except library().MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        return None
    return found if found and found.info.lifecycle_stage == "active" else None


def upload(client: Any, run_id: str | None, file: Location, folder: str | None = None) -> None:
    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        (copy := Path(scratch, file.name)).write_bytes(file.read_bytes())
        client.log_artifact(run_id, str(copy), folder)


def known_runs(run: RunFolder) -> dict[str, str]:
    """MLflow's run id in each store that mirrors the folder, the latest last."""
    return TRACKING_FORMAT.read(run.tracking)["runs"] if run.tracking.exists() else {}


def tracking_uri(run: RunFolder | None = None) -> str:
    """MLFLOW_TRACKING_URI, else the store that the run used last, else `mlflow.db` in the working folder."""
    used = list(known_runs(run))[-1:] if run else []
    still_there = [uri for uri in used if not (file := sqlite_file(uri)) or file.exists()]
    uri = os.environ.get("MLFLOW_TRACKING_URI") or next(iter(still_there), f"{_SQLITE}mlflow.db")
    return f"{_SQLITE}{file.resolve()}" if (file := sqlite_file(uri)) else uri


def missing_store(run: RunFolder) -> Path | None:
    """The SQLite file that the run used last, if this machine does not have it."""
    files = [sqlite_file(uri) for uri in list(known_runs(run))[-1:]]
    return next((file for file in files if file and not file.exists()), None)


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def open_store(uri: str, experiment: str) -> tuple[Any, str]:
    """A client and the experiment's id."""
    mlflow = library()

    def connect(artifacts: str | None) -> tuple[Any, str]:
        client = mlflow.MlflowClient(uri)
        found = client.get_experiment_by_name(experiment)
        return client, found.experiment_id if found else client.create_experiment(experiment, artifacts)

    if not (file := sqlite_file(uri)):
        return connect(None)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):  # Processes that create the tables at the same time crash.
        return connect((file.parent / "mlflow-artifacts").as_uri())


def check_store_exists(uri: str) -> None:
    if (file := sqlite_file(uri)) and not file.exists():
        raise InputError(
            f"There is no MLflow store at {file}. Run this where you trained, or name a run folder."
        )


def serve(uri: str, port: int) -> None:
    """Become MLflow's server for a store, on loopback."""
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    # The store goes by the environment, where a password in it is hidden from other users.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    sys.stdout.flush()
    os.dup2(2, 1)
    os.execve(sys.executable, command, _SILENCE | dict(os.environ) | settings)
