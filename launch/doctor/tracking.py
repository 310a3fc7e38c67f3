"""Whether MLflow's store can be reached. MLflow's own client is not asked, as it would create the store."""

import os
import socket
import ssl
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

from longloom.errors import first_line
from longloom.launch.doctor.diagnosis import Diagnosis, failed, ok, warning
from longloom.launch.doctor.machine import nearest_existing
from longloom.redaction import public

_NAME = "tracking"
_SECONDS = 5
_DATABASE_PORTS = {"postgresql": 5432, "mysql": 3306, "mssql": 1433}
_FORMS = (
    "Set it to http://HOST:PORT or sqlite:///PATH, with any / ? # or space in a password percent-encoded."
)


def store() -> Iterator[Diagnosis]:
    from longloom.launch.tracking.store import has_plugin, missing_plugin, tracking_uri

    uri = tracking_uri()
    if uri.startswith("sqlite:///"):
        yield _file(Path(uri.removeprefix("sqlite:///")))
    elif plugin := missing_plugin(uri):
        yield failed(_NAME, f"MLflow needs a plug-in for {public(uri)}", f"Run `pip install {plugin}`.")
    elif uri.startswith("databricks") or has_plugin(uri):
        yield warning(_NAME, f"{public(uri)} is not checked", "Try it with a short run.")
    elif "@" in uri.partition("://")[2].partition("/")[2]:  # A password with a bare / in it.
        yield failed(_NAME, "MLFLOW_TRACKING_URI is no address", _FORMS)
    else:
        yield _server(public(uri).partition("?")[0].rstrip("/"))


def _file(path: Path) -> Diagnosis:
    place = nearest_existing(path)
    if not (os.access(place, os.W_OK) and (place.is_file() if place == path else place.is_dir())):
        return failed(_NAME, f"{path} cannot be written to", "Name another store in MLFLOW_TRACKING_URI.")
    return ok(_NAME, str(path) if place == path else f"{path}, which the first run creates")


def _server(address: str) -> Diagnosis:
    remedy = "Start the server or correct MLFLOW_TRACKING_URI. `longloom sync` sends what a run could not."
    try:
        parts = urlsplit(address)
        database_port = _DATABASE_PORTS.get(parts.scheme.partition("+")[0])
        if parts.scheme in ("http", "https"):
            urllib.request.urlopen(f"{address}/health", timeout=_SECONDS).close()
            refusal = _host_refusal(address)
            if refusal:
                return refusal
        elif database_port:
            socket.create_connection((parts.hostname, parts.port or database_port), _SECONDS).close()
        else:
            return failed(_NAME, f"MLFLOW_TRACKING_URI, {address}, is no server or database", _FORMS)
    except HTTPError as error:
        if error.code in (401, 403):
            return warning(_NAME, f"{address} wants a login, which is not tried", "Try it with a short run.")
        return failed(_NAME, f"{address} answers with HTTP {error.code}", remedy)
    except (OSError, ValueError, HTTPException) as error:
        reason = error.args[0] if error.args and isinstance(error.args[0], OSError) else error
        if isinstance(reason, ssl.SSLCertVerificationError):
            return warning(
                _NAME,
                f"{address} has a certificate that this machine does not trust",
                "Name its authority's certificate in MLFLOW_TRACKING_SERVER_CERT_PATH.",
            )
        return failed(_NAME, f"{address} cannot be reached: {first_line(reason)}", remedy)
    return ok(_NAME, f"{address} answers")


def _host_refusal(address: str) -> Diagnosis | None:
    """The server answers /health under any name, so only a call of its API shows whether it takes ours."""
    from longloom.launch.tracking.store import HOST_REFUSED, allowed_hosts_remedy

    try:
        urllib.request.urlopen(f"{address}/api/2.0/mlflow/experiments/get", timeout=_SECONDS).close()
    except HTTPError as error:
        if HOST_REFUSED.encode() in error.read():
            return failed(_NAME, f"{address} refuses that host name", f"{allowed_hosts_remedy(address)}.")
    return None
