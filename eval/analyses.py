"""What `probe`, `analyse`, `contrast`, `human import` and a study's timings add to a run's record."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from longloom.errors import InputError
from longloom.storage.formats import write_text
from longloom.storage.lease import check_leases
from longloom.trainer.run_folder import ANALYSIS_FORMAT, RunFolder

PROBE, REPRESENTATIONS, TEXT, HUMAN = "probe", "representations", "text", "human"
CONTRAST, SPEED = "contrast", "speed"
"""These two are also the names of their columns in a comparison."""
PREFERENCE = "preference"
"""The column that the probe of repetition gives."""


@dataclass(frozen=True)
class Analysis:
    kind: str
    step: int
    label: str
    """Differs wherever the figures could, because MLflow takes one value for a name and a step."""
    subject: str
    """Names the examples. Two models' figures compare only if it is the same."""
    metrics: dict[str, float]
    content: dict[str, Any]
    picture: str = ""
    """As SVG."""
    stored: str = ""
    """When, in ISO 8601."""

    def store(self, run: RunFolder) -> None:
        check_leases(run.path)
        name = f"step-{self.step:08d}-{self.label}"
        content = asdict(self) | {"stored": datetime.now(UTC).isoformat(timespec="microseconds")}
        run.analyses.mkdir(parents=True, exist_ok=True)
        picture = content.pop("picture")
        if picture:
            write_text(run.analyses / f"{name}.svg", picture)
        ANALYSIS_FORMAT.write(run.analyses / f"{name}.json", content)


def read_analyses(run: RunFolder, step: int) -> list[Analysis]:
    found = []
    for name, stored in run.stored_analyses():
        file = run.analyses / f"{name}.svg"
        try:
            found.append(Analysis(**stored, picture=file.read_text("utf-8") if file.exists() else ""))
        except (TypeError, ValueError) as error:
            raise InputError(f"{run.analyses / name}.json is damaged ({error}). Delete it.") from None
    return [analysis for analysis in found if analysis.step == step]


def flattened(figures: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """The numbers in nested figures, under names that MLflow takes."""
    flat: dict[str, float] = {}
    for name, value in figures.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            flat[prefix + name] = value
    return flat
