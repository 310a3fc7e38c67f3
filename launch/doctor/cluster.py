"""A Ray cluster's nodes: what each has, and whether it runs what this machine runs."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple
from importlib.util import find_spec
from typing import Any

from longloom.errors import InputError, first_line
from longloom.launch.doctor.diagnosis import Diagnosis, Status, failed, ok, warning
from longloom.launch.doctor.machine import GIB
from longloom.redaction import public

_JOIN_SECONDS = 60
_JOIN = "Give a running head's HOST:PORT, and its token in RAY_AUTH_TOKEN."


def nodes(named: str | None, seconds: int) -> Iterator[Diagnosis]:
    """Joins in another process, because nothing interrupts Ray while it waits for a head that is silent."""
    from longloom.launch.resources import cluster_address

    address = cluster_address(named)
    if address is None:
        return
    if find_spec("ray") is None:
        yield failed("cluster", "Ray is not installed", "Install Ray, or name no cluster.")
        return
    address = public(address)
    limit = _JOIN_SECONDS + seconds
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, address, str(seconds)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=limit,
            check=True,
        )
    except subprocess.TimeoutExpired:
        yield failed("cluster", f"{address} did not answer in {limit} s", _JOIN)
    except subprocess.CalledProcessError as error:
        last_words = error.stderr.strip().rpartition("\n")[2]
        yield failed("cluster", f"{address} cannot be joined: {last_words}", _JOIN)
    else:
        yield from (Diagnosis(Status(status), *rest) for status, *rest in json.loads(done.stdout))


def _version_reader() -> Callable[[], dict[str, str]]:
    """Ray sends a nested function whole, so this one runs on a node that lacks Longloom."""

    def versions() -> dict[str, str]:
        from importlib import import_module, metadata

        found = {}
        for name in ("longloom", "torch", "deepspeed"):
            try:
                # Importing DeepSpeed would probe the node's compilers and devices.
                version = metadata.version(name) if name == "deepspeed" else import_module(name).__version__
                found[name] = str(version).partition("+")[0]  # A head may have torch's build for CPUs.
            except Exception as error:
                found[name] = f"unusable ({type(error).__name__})"
        return found

    return versions


def survey(seconds: float) -> Iterator[Diagnosis]:
    """A finding for each node of the cluster that this process has joined."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    versions = _version_reader()
    members = ray.nodes()
    ask = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(versions)  # No CPU, so a busy node answers too.
    alive = [node for node in members if node["Alive"]]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in alive]
    answers = [ask.options(scheduling_strategy=place).remote() for place in places]
    here = versions()
    ready, _ = ray.wait(answers, num_returns=len(answers), timeout=seconds)
    yield ok("cluster", f"nodes: {len(alive)}, {_resources(ray.cluster_resources())}")
    for node, answer in zip(alive, answers, strict=True):
        name, has = _name(node), _resources(node["Resources"])
        if answer not in ready:
            ray.cancel(answer, force=True)
            yield failed(name, f"{has}; no answer in {seconds} s", "Read its Ray logs, or raise --timeout.")
            continue
        try:
            yield _compared(name, has, ray.get(answer), here)
        except ray.exceptions.RayError as error:
            yield failed(name, f"{has}; {first_line(error)}", "Read its Ray logs.")
    for node in members:
        if not node["Alive"]:
            yield warning(_name(node), "has left the cluster", "Unless it was meant to, start it again.")


def _name(node: Mapping[str, Any]) -> str:
    return f"node {node['NodeManagerAddress']} {node['NodeID'][:6]}"


def _resources(has: Mapping[str, float]) -> str:
    return f"{has.get('CPU', 0):g} CPUs, {has.get('GPU', 0):g} GPUs, {has.get('memory', 0) / GIB:.0f} GiB"


def _compared(name: str, has: str, there: Mapping[str, str], here: Mapping[str, str]) -> Diagnosis:
    faults = [
        f"{library} is {version} there and {here[library]} here"
        for library, version in there.items()
        if version != here[library] or version.startswith("unusable")
    ]
    if faults:
        return failed(name, "; ".join([has, *faults]), "Install the same versions on every node.")
    return ok(name, f"{has}; " + ", ".join(f"{library} {version}" for library, version in there.items()))


def _main(address: str, seconds: str) -> None:
    from longloom.launch.ray.cluster import ray_cluster

    with os.fdopen(os.dup(1), "w") as result:
        os.dup2(2, 1)  # Ray's native code prints to standard output too.
        try:
            with ray_cluster(address):
                findings = list(survey(int(seconds)))
        except InputError as error:
            findings = [failed("cluster", str(error).partition(". Give ")[0], _JOIN)]
        json.dump([astuple(finding) for finding in findings], result)


if __name__ == "__main__":
    _main(*sys.argv[1:])
