"""The systems of a human study: runs with a stored evaluation, or files of any system's stories."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from longloom.data_shards.credentials import public
from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.system_output import Source, read_system_output
from longloom.eval.request import Findings
from longloom.launch.choosing import choose_evaluations
from longloom.launch.compared_runs import find_runs


@dataclass
class Systems:
    prompts: list[str] = field(default_factory=list)
    references: list[str] = field(default_factory=list)
    texts: dict[str, list[str]] = field(default_factory=dict)
    origins: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: int = 0
    """Records whose prompt is not the same for every system."""

    def add(self, name: str, texts: list[str]) -> None:
        if name in self.texts:
            raise InputError(f"Two systems are named '{name}'. Give one run or file for each, as NAME=RUN.")
        self.texts[name] = texts


def read_systems(
    arguments: Sequence[str],
    split: str | None,
    evaluation: Sequence[str],
    ref: Path | None,
    prompts: Path | None,
) -> Systems:
    files = [_named_file(argument) for argument in arguments]
    if any(files) and not all(files):
        odd = arguments[files.index(None)]
        raise InputError(f"{odd} is no file. Give only runs or only files, which `evaluate --out` writes.")
    if not any(files) and (ref or prompts):
        raise InputError("A run has its own prompts and references. Drop --ref and --prompts.")
    if any(files) and (split or evaluation):
        raise InputError("--split and --evaluation choose among a run's texts. Drop them.")
    found = (
        _of_files([f for f in files if f], ref, prompts)
        if any(files)
        else _of_runs(arguments, split, evaluation)
    )
    if len(found.texts) < 2:
        raise InputError("A study compares the first system with each of the others. Give two or more.")
    return found


def _named_file(argument: str) -> tuple[str, Path] | None:
    parts = argument.split("=")
    for cut in range(len(parts)):
        if (path := Path("=".join(parts[cut:]))).is_file():
            return "=".join(parts[:cut]).strip() or path.stem, path
    return None


def _of_runs(arguments: Sequence[str], split: str | None, evaluation: Sequence[str]) -> Systems:
    found = Systems()
    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        for source in choose_evaluations(
            find_runs(arguments, Path(scratch)).sources, split, evaluation, None
        ):
            findings = Findings.read(source.run, source.evaluation)
            if not findings.samples or "prompt" not in findings.samples[0]:
                raise InputError(
                    f"The evaluation {source.evaluation} of '{source.name}' holds no stories. "
                    "Run `longloom evaluate` on a story model, with a metric that samples, such as d-4."
                )
            found.add(source.name, [story["text"] for story in findings.samples])
            found.prompts, found.references = (
                [s[key] for s in findings.samples] for key in ("prompt", "reference")
            )
            if not str(source.run.path).startswith(scratch):
                found.origins[source.name] = {"run": public(str(source.run.path)), "step": findings.step}
    return found


def _of_files(files: Sequence[tuple[str, Path]], ref: Path | None, prompts: Path | None) -> Systems:
    references, given = [Source(ref)] if ref else [], Source(prompts) if prompts else None
    outputs = [read_system_output(Source(path), references, given) for _, path in files]
    first = outputs[0]
    for (_, path), output in zip(files, outputs, strict=True):
        if not output.prompts or not output.references:
            lacking, option = ("prompts", "--prompts") if not output.prompts else ("human texts", "--ref")
            raise InputError(f"{path} has no {lacking}, which a study needs. Give {option} FILE.")
        if len(output.texts) != len(first.texts):
            raise InputError(
                f"{path} has {len(output.texts)} texts, and {files[0][1]} has {len(first.texts)}. "
                "Give files of one test set."
            )
    asked = [["".join(prompt.lower().split()) for prompt in output.prompts or ()] for output in outputs]
    kept = [i for i, row in enumerate(zip(*asked, strict=True)) if len(set(row)) == 1]
    found = Systems(left_out=len(first.texts) - len(kept))
    found.prompts = [(first.prompts or [])[i] for i in kept]
    found.references = [(first.references or [])[i][0] for i in kept]
    for (name, _), output in zip(files, outputs, strict=True):
        found.add(name, [output.texts[i] for i in kept])
    return found
