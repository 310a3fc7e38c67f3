"""MLflow as a mirror of run folders. Nothing outside this package knows MLflow."""

from longloom.launch.tracking.download import download_run
from longloom.launch.tracking.mirror import Mirror
from longloom.launch.tracking.parent import ParentRun
from longloom.launch.tracking.store import (
    TRACKING_FORMAT,
    check_store_exists,
    missing_store,
    open_store,
    serve,
    tracking_uri,
)
from longloom.storage.credentials import public

__all__ = [
    "TRACKING_FORMAT",
    "Mirror",
    "ParentRun",
    "check_store_exists",
    "download_run",
    "missing_store",
    "open_store",
    "public",
    "serve",
    "tracking_uri",
]
