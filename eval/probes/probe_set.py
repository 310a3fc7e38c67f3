"""A probe set, and its file: JSON Lines with a line of settings, and then an example a line."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any

from longloom.errors import InputError, reason_of
from longloom.eval.findings import Findings, digest_of_texts
from longloom.eval.metrics.definition import Rows
from longloom.eval.metrics.table import definition_of
from longloom.storage.formats import Format, write_text
from longloom.storage.locations import Location

FORMAT = Format("longloom-probes", 1)
ASPECTS = ("repetition", "relatedness", "negation", "cause", "time")
COHERENT = "coherent"
ACCEPTABLE = 0.5
METRICS = {"coherent": "ppl", "incoherent": "ppl", "original": "ppl", "preference": "preference"}
"""What a model's rows measure on each aspect, and the metric whose statistics they are."""


@dataclass(frozen=True)
class ProbeExample:
    aspect: str
    kind: str
    """The edit, or `coherent` for a story as it was written."""
    record: int
    prompt: str
    original: list[str]
    perturbed: list[str] | None = None
    grammar: float | None = None
    """The filter's lowest score among the changed sentences."""

    @property
    def is_kept(self) -> bool:
        return self.grammar is None or self.grammar >= ACCEPTABLE


@dataclass(frozen=True)
class ProbeSet:
    settings: dict[str, Any]
    examples: list[ProbeExample]
    """With those that the filter rejects, which are there to be read and are not scored."""

    @property
    def kept(self) -> list[ProbeExample]:
        return [example for example in self.examples if example.is_kept]

    @property
    def digest(self) -> str:
        """Of what is scored, so that an edited file is another set."""
        return digest_of_texts((e.aspect, e.kind, e.prompt, e.original, e.perturbed) for e in self.kept)

    def write(self, path: Location) -> None:
        head = {"format": FORMAT.name, "format_version": FORMAT.version, **self.settings}
        lines = (head, *map(asdict, self.examples))
        write_text(path, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))

    @classmethod
    def read(cls, path: Location) -> "ProbeSet":
        try:  # As bytes, whose lines do not end at a U+2028 in a text.
            lines = [(n, line) for n, line in enumerate(path.read_bytes().splitlines(), 1) if line.strip()]
        except OSError as error:
            raise InputError(f"Cannot read {path}: {reason_of(error)}. Check the path.") from None
        number = 1
        try:
            settings = dict(json.loads(lines[0][1]) if lines else {})
            if settings.pop("format", None) != FORMAT.name:
                raise InputError(f"{path} is no probe set. Give --set a saved one, or a new file's name.")
            FORMAT.check_version(path, settings.pop("format_version", None))
            lacking = {"corpus", "split", "records", "aspects"} - set(settings)
            if lacking:
                raise ValueError(f"it lacks '{min(lacking)}'")
            _check_names(settings["split"], str(settings["records"]), *settings["aspects"])
            examples = []
            for number, line in lines[1:]:  # noqa: B007  (The error below names it.)
                examples.append(_checked(ProbeExample(**json.loads(line)), settings["aspects"]))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {number}, is damaged ({error}). Mend or delete the line, and save as UTF-8."
            ) from None
        return cls(settings, examples)


def as_findings(measure: str, rows: Rows) -> Findings:
    metric = METRICS[measure]
    return Findings(0, {}, {metric: definition_of(metric).score(rows)}, statistics={metric: rows})


def _check_names(*names: str) -> None:
    """They go into the names of files, and of MLflow's metrics."""
    for name in names:
        if not re.fullmatch("[A-Za-z0-9_-]{1,40}", name):
            raise ValueError(f"'{name[:40]}' is not a short name of letters, digits and hyphens")


def _checked(example: ProbeExample, aspects: list[str]) -> ProbeExample:
    stories = [example.original] if example.kind == COHERENT else [example.original, example.perturbed]
    for story in stories:
        if not (isinstance(story, list) and story and all(isinstance(text, str) for text in story)):
            raise ValueError("a story must be a list of sentences")
    if not isinstance(example.prompt, str):
        raise ValueError("the prompt must be text")
    _check_names(example.kind)
    if example.aspect not in aspects or not isinstance(example.grammar, int | float | None):
        raise ValueError("its aspect or its grammar score is none of this set's")
    return example
