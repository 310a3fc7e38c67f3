"""What a check reports."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Diagnosis:
    status: Status
    name: str
    detail: str
    remedy: str | None = None


def ok(name: str, detail: str) -> Diagnosis:
    return Diagnosis(Status.OK, name, detail)


def warning(name: str, detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(Status.WARNING, name, detail, remedy)


def failed(name: str, detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(Status.FAILED, name, detail, remedy)
