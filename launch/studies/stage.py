"""A stage of a study, and the record by which a finished one is known again."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from longloom.launch.studies.estimates import Cost, Machine
from longloom.storage.formats import Format
from longloom.storage.locations import Location

STAGE_FORMAT = Format("longloom-stage", 1)


@dataclass(frozen=True)
class Resources:
    """What a stage is given to work with."""

    device: str
    threads: int
    cluster: str | None = None
    """For a stage that starts workers or actors of its own."""


@dataclass(kw_only=True, eq=False)
class Stage(ABC):
    name: str
    fingerprint: str
    """Of all that its result depends on, which includes the fingerprints of the stages that it needs."""
    out: Location
    needs: tuple["Stage", ...] = ()

    kind: ClassVar[str]
    runs_alone: ClassVar[bool] = False
    """Whether no other stage may run beside it."""

    @property
    @abstractmethod
    def output(self) -> Location: ...

    @abstractmethod
    def perform(self, resources: Resources) -> str | None:
        """In a Ray task, going on with what an interruption has left. Returns its `result`, if it has one."""

    @abstractmethod
    def cost(self, machine: Machine) -> Cost: ...

    def check(self) -> None:  # noqa: B027  (Some stages have no input of their own.)
        """Find bad input before any stage starts."""

    @property
    def processes(self) -> int:
        """The workers or actors that it starts. With none, its task does the work itself."""
        return 0

    def has_output(self) -> bool:
        return self.output.exists()

    def is_finished(self) -> bool:
        return self._record.exists() and self.has_output()

    def result(self) -> str:
        return STAGE_FORMAT.read(self._record)["result"]

    def begin(self) -> None:
        """An earlier record must not vouch for what an interruption leaves."""
        self._record.unlink(missing_ok=True)

    def finish(self, result: str | None, seconds: float) -> None:
        self._record.parent.mkdir(parents=True, exist_ok=True)
        STAGE_FORMAT.write(
            self._record,
            {"kind": self.kind, "name": self.name, "result": result, "seconds": round(seconds, 1)},
        )

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "fingerprint": self.fingerprint,
            "needs": [stage.name for stage in self.needs],
            "output": str(self.output),
        }

    @property
    def _record(self) -> Location:
        return self.out / "stages" / f"{self.fingerprint}.json"
