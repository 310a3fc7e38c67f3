"""A private Ray without the processes that only serve a cluster's operator.

They delay the first step by seconds, and then take turns on the workers' cores.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_SECONDS_FOR_THE_NODE = 5
# As variables, which a user can overrule, and which a Ray that does not know them ignores.
LEAN_SETTINGS = {
    "RAY_enable_metrics_collection": "0",  # Only a dashboard would show them, or the history of tasks.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",  # One for each CPU, of which a run needs two.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # At Ray's 15, any other busy program would bring training to a halt.
    # The raylet's first try at its own object store comes too early, and it would then sleep for a second.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",
    "RAY_raylet_client_num_connect_attempts": "500",
}


@contextmanager
def lean_node(worker_variables: Mapping[str, str]) -> Iterator[None]:
    """In this block, `ray.init` starts no dashboard, autoscaler or log monitor.

    Workers get the variables from their raylet. With a `runtime_env`, each would start Python twice.
    `ray.init` passes none of these options on, hence the private names, which test_private_ray.py pins.
    """
    from ray._private import node

    stock = node.Node

    class LeanNode(stock):  # type: ignore[misc,valid-type]
        def __init__(self, ray_params: Any, **options: Any) -> None:
            ray_params.update(no_monitor=True, include_log_monitor=False, env_vars=dict(worker_variables))
            super().__init__(ray_params, **options)

        def start_api_server(self, **_: object) -> None:
            """`include_dashboard=False` still starts its process, for usage statistics, and waits for it."""

        def start_ray_processes(self) -> None:
            """Ray looks for the new node only once a second. It also does the explaining if none comes."""
            super().start_ray_processes()
            deadline = time.monotonic() + _SECONDS_FOR_THE_NODE
            while not self.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
                time.sleep(0.02)

    node.Node = LeanNode
    try:
        yield
    finally:
        node.Node = stock
