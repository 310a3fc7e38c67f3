"""The `doctor` command."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from longloom.launch.cli.output import JsonFlag, print_json, results


def doctor(
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Ray head's HOST:PORT. Default: RAY_ADDRESS.")
    ] = None,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds that the nodes have to answer.")] = 60,
    as_json: JsonFlag = False,
) -> None:
    """Check devices, libraries, models and cluster."""
    from longloom.launch.doctor.checks import run_checks
    from longloom.launch.doctor.diagnosis import Status

    findings = []
    for finding in run_checks(cluster, timeout):
        findings.append(finding)
        if not as_json:  # One by one, so that a library which crashes the process shows where.
            results.print(f"{finding.status:<8} {finding.name:<22} {finding.detail}", soft_wrap=True)
            if finding.remedy:
                results.print(f"{'':<31} {finding.remedy}", soft_wrap=True)
    counts = Counter(finding.status for finding in findings)
    if as_json:
        print_json({"ok": not counts[Status.FAILED], "findings": [asdict(finding) for finding in findings]})
    else:
        results.print(", ".join(f"{status}: {counts[status]}" for status in Status))
    if counts[Status.FAILED]:
        raise typer.Exit(1)
