"""Running every check, whichever of them break."""

import os
from collections.abc import Callable, Iterator

from longloom.errors import first_line
from longloom.launch.doctor import cluster, installation, machine, tracking
from longloom.launch.doctor.diagnosis import Diagnosis, failed


def run_checks(address: str | None, seconds: int) -> Iterator[Diagnosis]:
    checks: dict[str, Callable[[], Iterator[Diagnosis]]] = {
        "libraries": installation.libraries,
        "devices": machine.devices,
        "memory": machine.memory,
        "disks": machine.disks,
        "host name": machine.host_name,
        "models": installation.models,
        "tracking": tracking.store,
    }
    if address or os.environ.get("RAY_ADDRESS"):
        checks["cluster"] = lambda: cluster.nodes(address, seconds)
    for name, check in checks.items():
        try:
            yield from check()
        except Exception as error:  # A broken installation is what this command is for.
            detail = f"could not be checked: {type(error).__name__}: {first_line(error)}"
            yield failed(name, detail, "Mend any failure above, or install the library in question again.")
