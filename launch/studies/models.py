"""The models that a study's stages start from or are scored by, each known by its commit or its content."""

from functools import cache
from pathlib import Path
from typing import Any

from longloom.data_shards.teacher import fetch_teacher
from longloom.eval.metrics.table import definition_of, split_model
from longloom.eval.probes.model_names import is_ours
from longloom.eval.scoring import needs_teacher
from longloom.launch.studies.data_stages import address
from longloom.storage.formats import Format, file_sha256
from longloom.storage.hub import pinned
from longloom.storage.identity import is_folder, is_folder_identity, mark_of, model_identity
from longloom.storage.locations import Location, absolute
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.record.card import find_model

MODELS_FORMAT = Format("longloom-study-models", 1)


class StudyModels:
    """A name on the hub keeps the commit that it had when a study in this folder first used it.

    So all systems and seeds start from the same weights, on whichever node and day they are trained.
    """

    def __init__(self, out: Location, may_fetch: bool = False) -> None:
        self._file = out / "stages" / "models.json"
        self._may_fetch = may_fetch
        self._commits: dict[str, str] = {}
        self._earlier_marks: dict[str, Any] | None = None
        """In a folder that Longloom 0.1.0 began: by a model's mark, the one in its stages' fingerprints."""
        if self._file.exists():
            stored = MODELS_FORMAT.read(self._file)
            self._commits, self._earlier_marks = stored["commits"], stored["earlier_marks"]
        elif any((out / "runs").glob("*")):
            self._earlier_marks = {}

    def save(self) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        MODELS_FORMAT.write(self._file, {"commits": self._commits, "earlier_marks": self._earlier_marks})

    def settled(self, name: str, is_teacher: bool = False) -> str:
        """A name on the hub with its commit, and any other as it is."""
        if name in ("", "random") or is_folder_identity(name) or is_folder(name):
            return name
        if name not in self._commits:
            if self._may_fetch and is_teacher:
                fetch_teacher(name)
            elif self._may_fetch:
                find_backbone(name, weights=False)
            self._commits[name] = pinned(name)
        return self._commits[name]

    def of_metric(self, metric: str) -> tuple[str, Any]:
        """With the model that it names settled, as in sr-1@MODEL, and the mark of its model if it has one."""
        (bare, named), model = split_model(metric), definition_of(metric).model
        if not model:
            return metric, None
        mark = self.mark(model, is_teacher=needs_teacher(bare))
        return f"{bare}@{self.settled(named)}" if named else metric, mark

    def of_probe(self, name: str) -> tuple[str, Any]:
        """A paraphraser or a filter, as any node finds it, and its mark. It may end in ::PREFIX."""
        model, colons, prefix = name.partition("::")
        if is_ours(model):
            return address(absolute(model)) + colons + prefix, [self.mark(str(find_model(model))), prefix]
        place = str(Path(model).expanduser().resolve()) if is_folder(model) else self.settled(model)
        return place + colons + prefix, [self.mark(model), prefix]

    def mark(self, name: str, is_used: bool = True, is_teacher: bool = False) -> Any:
        """What stands for the model in a fingerprint."""
        if not is_used:
            return _plain_mark(name)
        mark = mark_of(model_identity(self.settled(name, is_teacher)))
        if self._earlier_marks is None:
            return mark
        if mark not in self._earlier_marks:
            earlier = _plain_mark(name)
            if earlier in self._earlier_marks.values():  # It has changed in a way that 0.1.0 did not see.
                return mark
            self._earlier_marks[mark] = earlier
        return self._earlier_marks[mark]


def _plain_mark(name: str) -> str | list[str]:
    """It needs nothing of the hub. Longloom 0.1.0 knew every model by it."""
    if name == "random" or not is_folder(name):
        return name
    folder = Path(name).expanduser()
    files = sorted(file for file in folder.glob("*") if file.suffix in (".safetensors", ".json"))
    return [_checksum(file.resolve(), file.stat().st_mtime_ns) for file in files]


@cache
def _checksum(file: Path, changed_at: int) -> str:
    return file_sha256(file)
