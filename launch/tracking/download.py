"""Getting back from MLflow what a mirror has sent."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from longloom.errors import InputError, first_line
from longloom.launch.tracking.mirror import mlflow_key
from longloom.launch.tracking.store import check_address, find_run, library, missing_file, tracking_uri
from longloom.redaction import public
from longloom.trainer.record.metrics_log import as_line
from longloom.trainer.run_folder import RunFolder


def download_run(reference: str, into: Path) -> RunFolder:
    """A folder inside `into`, named after the run, with its recipe, curves and stored results."""
    run_id = reference.removeprefix("mlflow:")
    uri = tracking_uri()
    check_address(uri)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    try:
        client = None if missing_file(uri) else library().MlflowClient(uri)  # A client would create it.
        found = find_run(client, run_id) if client else None
        if found:
            name = re.sub(r"[/\\\0]|^\.+$", "_", found.info.run_name or run_id)
            return _fill(RunFolder(into / name), client, found)
    except Exception as error:  # MLflow passes on the errors of its HTTP, SQL and storage libraries.
        reason = public(first_line(error))[:200]
        raise InputError(
            f"The run {run_id} cannot be read from MLflow at {public(uri)} ({reason}). "
            "Check MLFLOW_TRACKING_URI, or name the run's folder."
        ) from None
    raise InputError(
        f"{run_id} is no run folder, and MLflow at {public(uri)} has no run with that id. "
        "Check it, and MLFLOW_TRACKING_URI."
    )


def _fill(run: RunFolder, client: Any, found: Any) -> RunFolder:
    run_id = found.info.run_id
    run.path.mkdir(parents=True, exist_ok=True)
    for artifact in client.list_artifacts(run_id):
        if artifact.path in (run.recipe.name, run.evaluations.name, run.samples.name, run.analyses.name):
            client.download_artifacts(run_id, artifact.path, str(run.path))
    lines = defaultdict[int, dict[str, float]](dict)
    for key in found.data.metrics:
        if "/" in key:  # Of a labelled evaluation, which has its own file.
            continue
        for point in client.get_metric_history(run_id, key):
            lines[point.step]["chrf++" if key == mlflow_key("chrf++") else key] = point.value
    text = "".join(as_line({"step": step, **lines[step]}) for step in sorted(lines))
    run.metrics.path.write_text(text, encoding="utf-8")
    return run
