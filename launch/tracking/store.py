"""Finding, opening and serving an MLflow store."""

import logging
import os
import re
import sys
import tempfile
from importlib.metadata import entry_points
from itertools import count
from pathlib import Path
from typing import Any

from longloom.errors import InputError, first_line
from longloom.launch.resources import refuse_temporary
from longloom.redaction import public
from longloom.storage.formats import Format
from longloom.storage.lease import lease
from longloom.storage.locations import Location
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)

TRACKING_FORMAT = Format("longloom-tracking", 1)
_SQLITE = "sqlite:///"
_BUILT_IN = re.compile(r"(https?|sqlite|postgresql|mysql|mssql)(\+\w+)?://|databricks")
_PLUGINS = {"azureml": "azureml-mlflow", "arn": "sagemaker-mlflow"}
HOST_REFUSED = "Invalid Host header"
"""How MLflow's server refuses a request for a host name that it was not told is its own."""
_SILENCE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
_IMPATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def library() -> Any:
    for name, value in (_SILENCE | _IMPATIENCE | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}).items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return mlflow


def check_address(uri: str) -> None:
    file = sqlite_file(uri)
    if file:
        refuse_temporary(file, "Set MLFLOW_TRACKING_URI to a server, or to sqlite:////absolute/path.db.")
    if not (_BUILT_IN.match(uri) or has_plugin(uri) or missing_plugin(uri)):
        raise InputError(
            f"MLFLOW_TRACKING_URI is '{public(uri)}', which is no server or database. "
            "Set it to http://HOST:PORT or sqlite:///PATH, or unset it."
        )


def has_plugin(uri: str) -> bool:
    """Whether an installed package teaches MLflow this kind of address."""
    return uri.partition(":")[0] in entry_points(group="mlflow.tracking_store").names


def missing_plugin(uri: str) -> str | None:
    """The package that MLflow lacks for a cloud's address. Azure ML gives such an address to every job."""
    return None if has_plugin(uri) else _PLUGINS.get(uri.partition(":")[0])


def allowed_hosts_remedy(uri: str) -> str:
    host = public(uri).partition("://")[2].partition("/")[0]
    return f"Start `mlflow server` with --allowed-hosts {host}"


def why_unwritable(uri: str, error: Exception) -> str:
    plugin = missing_plugin(uri)
    if plugin:
        return f"MLflow needs a plug-in for it. Run `pip install {plugin}`"
    if HOST_REFUSED in str(error):
        return f"the server does not know itself by this name. {allowed_hosts_remedy(uri)}"
    return public(first_line(error))[:200]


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
        copy = Path(scratch, file.name)
        copy.write_bytes(file.read_bytes())
        client.log_artifact(run_id, str(copy), folder)


def known_runs(run: RunFolder) -> dict[str, str]:
    """MLflow's run id in each store that mirrors the folder, the latest last."""
    return TRACKING_FORMAT.read(run.tracking)["runs"] if run.tracking.exists() else {}


def tracking_uri(run: RunFolder | None = None) -> str:
    """MLFLOW_TRACKING_URI, else the store that the run used last, else `mlflow.db` in the working folder."""
    last = _last_store(run) if run else None
    default = last if last and not missing_file(last) else f"{_SQLITE}mlflow.db"
    uri = os.environ.get("MLFLOW_TRACKING_URI") or default
    file = sqlite_file(uri)
    return f"{_SQLITE}{file.resolve()}" if file else uri


def missing_store(run: RunFolder) -> Path | None:
    """The SQLite file that the run used last, if this machine does not have it."""
    last = _last_store(run)
    return missing_file(last) if last else None


def _last_store(run: RunFolder) -> str | None:
    return next(reversed(known_runs(run)), None)


def missing_file(uri: str) -> Path | None:
    """An SQLite store's file, if it does not exist."""
    file = sqlite_file(uri)
    return file if file and not file.exists() else None


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def open_store(uri: str, experiment: str) -> tuple[Any, str]:
    """A client and the experiment's id."""
    mlflow = library()

    def connect(artifacts: str | None) -> tuple[Any, str]:
        client = mlflow.MlflowClient(uri)
        name = _in_workspace(uri, experiment) if uri.startswith("databricks") else experiment
        return client, _experiment_id(client, name, artifacts)

    file = sqlite_file(uri)
    if not file:
        return connect(None)
    file.parent.mkdir(parents=True, exist_ok=True)
    with lease(Path(f"{file}.lock"), wait=600):  # Processes that create the tables at the same time crash.
        return connect((file.parent / "mlflow-artifacts").as_uri())


def _in_workspace(uri: str, experiment: str) -> str:
    """Databricks names an experiment by an absolute path. The user's own folder is not open to others."""
    if experiment.startswith("/"):
        return experiment
    from mlflow.utils.databricks_utils import get_databricks_host_creds
    from mlflow.utils.rest_utils import http_request_safe

    user = http_request_safe(get_databricks_host_creds(uri), "/api/2.0/preview/scim/v2/Me", "GET").json()
    return f"/Users/{user['userName']}/{experiment}"


def _experiment_id(client: Any, wanted: str, artifacts: str | None) -> str:
    """A deleted experiment keeps its name and takes no runs. Restoring it would bring all its runs back."""
    name = wanted
    for number in count(2):
        found = client.get_experiment_by_name(name)
        if not found or found.lifecycle_stage == "active":
            break
        name = f"{wanted}-{number}"
    if name != wanted:
        log.info("MLflow's experiment '%s' was deleted, so new runs go to '%s'.", wanted, name)
    return found.experiment_id if found else client.create_experiment(name, artifacts)


def check_store_exists(uri: str) -> None:
    file = missing_file(uri)
    if file:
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
