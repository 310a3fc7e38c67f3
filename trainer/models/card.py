"""`longloom.json`: what a stored model must remember beside its weights."""

from dataclasses import asdict, dataclass
from pathlib import Path

from longloom.data_shards.conventions import Conventions
from longloom.data_shards.errors import InputError
from longloom.data_shards.stored import Format
from longloom.trainer.recipe import Sampling

MODEL_FORMAT = Format("longloom-model", 1)
CARD = "longloom.json"


@dataclass(frozen=True)
class Card:
    task: str
    step: int
    corpus_fingerprint: str
    conventions: Conventions
    teacher: str
    max_tokens: int
    sampling: Sampling
    metrics: list[str]
    """What `evaluate` computes unless told otherwise."""

    def write(self, folder: Path) -> None:
        MODEL_FORMAT.write(folder / CARD, asdict(self) | {"conventions": self.conventions.to_json()})

    @classmethod
    def read(cls, folder: Path) -> "Card":
        content = MODEL_FORMAT.read(folder / CARD)
        try:
            content["conventions"] = Conventions.from_json(content["conventions"])
            content["sampling"] = Sampling(**content["sampling"])
            return cls(**content)
        except (KeyError, TypeError) as error:
            raise InputError(f"{folder / CARD} is damaged ({error}). Restore it from a copy.") from None


def find_model(path: str | Path) -> Path:
    """The model's folder, given that folder, a checkpoint or a run folder."""
    given = Path(path).expanduser()
    for folder in (given, given / "model"):
        if (folder / CARD).is_file():
            return folder
    if (given / "recipe.yaml").exists():
        raise InputError(f"The run in {given} has exported no model yet. Train it to its first checkpoint.")
    reason = f"it has no {CARD}" if given.is_dir() else "there is no such folder"
    raise InputError(f"{given} is no Longloom model: {reason}. Give a run folder, or its model/ folder.")
