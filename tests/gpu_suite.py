"""Runs every benchmark and test that needs a GPU, with this Python's own torch and with no network.

What the node lacks is installed into a temporary folder from the wheels that `make wheels` has built. Each
case runs in a process of its own, and one JSON file holds the figures of all that have ended so far.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
TESTS = "tests"
BENCHMARKS = {
    "post-train": "train --cases post-train",
    "fine-tune": "train --cases fine-tune",
    "large-batch": "train --cases large-batch",
    "causal": "train --cases causal",
    "t5": "train --cases t5",
    "insertion-train": "insertion --cases train",
    "insertion-decode": "insertion --cases decode-sentences",
    "generate": "generate",
    "stack": "stack --no-ray --runs 1",
}
BENCHMARKS |= {f"{name}-compiled": f"{own} --compile" for name, own in BENCHMARKS.items() if name != "stack"}


class Suite:
    def __init__(self, scratch: Path, device: str, seconds: int) -> None:
        self._scratch, self._device, self._seconds = scratch, device, seconds
        self._site = scratch / "site"

    def install(self, wheels: Path) -> dict[str, Any]:
        """By name, so that pip picks the wheel for this Python where there are several."""
        names = sorted({wheel.name.partition("-")[0] for wheel in wheels.glob("*.whl")})
        options = ["--no-index", "--no-deps", "--no-compile", "--no-cache-dir", "--disable-pip-version-check"]
        places = [f"--find-links={wheels}", f"--target={self._site}"]
        return self._run("pip", "--isolated", "install", *options, *places, *names)[0]

    def benchmark(self, arguments: str) -> dict[str, Any]:
        case, printed = self._run(
            "longloom", "bench", *arguments.split(), f"--device={self._device}", "--json"
        )
        if case["passed"]:
            try:
                case["figures"] = json.loads(printed)
            except ValueError:
                case |= {"passed": False, "error": f"It printed no JSON object: {printed[-2000:]}"}
        return case

    def tests(self) -> dict[str, Any]:
        report = self._scratch / "tests.xml"
        options = ["-m", "gpu", "-p", "no:cacheprovider", f"--junitxml={report}"]
        case, _ = self._run("pytest", *options, *map(str, sorted(ROOT.glob("tests/trainer/test_gpu*.py"))))
        outcomes = {}
        for test in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            faults = [f"{part.tag}: {part.get('message')}" for part in test]
            outcomes[test.get("name")] = "; ".join(faults) or "passed"
        if case["passed"] and self._device == "cuda" and set(outcomes.values()) != {"passed"}:
            case |= {"passed": False, "error": "Tests were skipped, as torch finds no GPU."}
        return case | {"tests": outcomes}

    def _run(self, module: str, *arguments: str) -> tuple[dict[str, Any], str]:
        """How it ended, and its standard output."""
        path = [str(ROOT), str(self._site), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(path), "HF_HUB_OFFLINE": "1"}
        command, started = [sys.executable, "-m", module, *arguments], time.monotonic()
        out, err = self._scratch / "out", self._scratch / "err"
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=stdout, stderr=stderr, start_new_session=True
            )
        try:
            ending = f"The exit code was {process.wait(self._seconds)}."
        except subprocess.TimeoutExpired:
            ending = f"It was stopped after {self._seconds} s."
        finally:
            with suppress(ProcessLookupError):  # Its children must not keep the GPU from the next case.
                os.killpg(process.pid, signal.SIGKILL)
        printed = out.read_text(errors="replace")
        case = {"passed": process.wait() == 0, "seconds": round(time.monotonic() - started, 1)}
        if not case["passed"]:
            case["error"] = "\n".join([ending, printed[-4000:], err.read_text(errors="replace")[-4000:]])
        return case, printed


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("torch", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def parse_options() -> argparse.Namespace:
    known = [TESTS, *BENCHMARKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Of {', '.join(known)}. Default: all.")
    parser.add_argument("--wheels", type=Path, default=ROOT / "wheels", help="Used if it is there.")
    parser.add_argument("--out", type=Path, default=Path("gpu-results.json"))
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is for a rehearsal.")
    parser.add_argument("--timeout", type=int, default=1800, help="Seconds for each case.")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(known):
        parser.error(f"There is no case {', '.join(sorted(unknown))}. Choose from {', '.join(known)}.")
    if options.out.exists() and b'"longloom-gpu-results"' not in options.out.read_bytes()[:100]:
        parser.error(f"{options.out} exists, and holds no earlier results. Choose another --out.")
    options.cases = options.cases or known
    return options


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the case in progress is ended too.
    cases: dict[str, dict[str, Any]] = {}
    results = {"format": "longloom-gpu-results", "format_version": 1, "versions": versions(), "cases": cases}
    options.out.parent.mkdir(parents=True, exist_ok=True)

    def record(name: str, case: dict[str, Any]) -> None:
        cases[name] = case
        options.out.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
        print(f"{name}: {'passed' if case['passed'] else 'FAILED'} in {case['seconds']} s", flush=True)

    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        suite = Suite(Path(scratch), options.device, options.timeout)
        if options.wheels.is_dir():
            record("install", suite.install(options.wheels.resolve()))
        else:
            print(f"There is no {options.wheels}, so nothing is installed. `make wheels` builds it.")
        for name in options.cases:
            record(name, suite.tests() if name == TESTS else suite.benchmark(BENCHMARKS[name]))
    print(f"The figures and errors are in {options.out}.")
    return 0 if all(case["passed"] for case in cases.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
