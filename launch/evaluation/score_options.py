"""The options by which `score` and `compare` read any system's texts."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.reading import Reading, check_choice
from longloom.data_shards.sources.system_outputs.kind import Clue, OutputKind
from longloom.data_shards.text.languages import parse_language
from longloom.errors import InputError
from longloom.eval.metrics.names import GivenMetrics, metric_names
from longloom.launch.evaluation.score_inputs import (
    STORY_ONLY_FORMATS,
    ChosenColumns,
    Opener,
    ScoreInputs,
    asked_kind,
    settle_kind,
)
from longloom.launch.evaluation.system_scores import judged_aspects, read_sources
from longloom.trainer.recipe import Judges

log = logging.getLogger(__name__)

PathName = str | os.PathLike[str]
Texts = PathName | Iterable[Any]


def optional_path(given: PathName | None) -> str | None:
    return None if given is None else os.fspath(given)


def asked_metrics(metrics: GivenMetrics | None) -> list[str]:
    """Empty for the default ones."""
    names = metric_names([] if metrics is None else metrics)
    if metrics is not None and not names:
        raise InputError("--metrics names no metric. Give some, such as b-1,d-4, or leave the option out.")
    return names


def either_references(references: Texts | None, ref: Texts | None) -> Texts | None:
    if ref is not None and references is not None:
        raise InputError("`ref` is another name for `references`. Give one of them.")
    return ref if references is None else references


@dataclass(frozen=True)
class GivenTexts:
    """One system's texts. Messages call values by their `argument`, and their format by its `option`."""

    texts: Texts
    argument: str
    format: str
    option: str = "--format"


@dataclass(frozen=True)
class OpenedTexts:
    inputs: ScoreInputs
    files: list[File]
    """One for each system."""
    kind: OutputKind
    guess: str
    """Why the texts are taken to be of this kind, unless the user has said so."""
    language: str | None
    document_ids: File | None

    def tell_guess(self) -> None:
        if self.guess:
            log.info(f"Scored as {self.kind}, because {self.guess}. If that is wrong, pass --kind.")


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    """`longloom.score` explains each."""

    references: Texts | None = None
    prompts: Texts | None = None
    source: Texts | None = None
    kind: str | None = None
    language: str | None = None
    teacher: str | None = None
    judges: Judges = field(default_factory=Judges)
    ref_format: str = "auto"
    prompts_format: str = "auto"
    columns: str | Mapping[str, str | int] | None = None
    encoding: str | None = None
    undo: bool = False
    allow: str | Iterable[str] | None = None
    allow_other_prompts: bool = False
    marks: str | None = None
    document_ids: PathName | None = None

    def refuse_any(self, format: str) -> None:
        """Where there are no texts to read, an option would be ignored."""
        unset = vars(ScoreOptions())
        given = [] if format == "auto" else ["format"]
        for key, own in vars(self).items():
            if own is not None if unset[key] is None else own != unset[key]:  # A DataFrame has no plain !=.
                given += judged_aspects(own) if key == "judges" else [key.replace("references", "ref")]
        if given:
            raise InputError(
                f"--{given[0].replace('_', '-')} is for files of texts, and all these "
                "systems are runs, whose stored scores are compared. Drop it."
            )

    def open(
        self,
        systems: Sequence[GivenTexts],
        metrics: Sequence[str],
        scratch: Path,
        known: Mapping[str, OutputKind] | None = None,
    ) -> OpenedTexts:
        """Open the files, and settle what they hold. `known` has whatever else is for one kind alone."""
        if self.source is not None and self.prompts is not None:
            raise InputError("--source is for translations and --prompts for stories. Give one of them.")
        asked = self._asked_kind(systems, metrics, known or {})
        prompts = self.source if self.prompts is None else self.prompts
        if prompts is not None and not asked:
            asked = Clue(OutputKind.STORIES, "there are prompts but no --kind")
        language = None if self.language is None else parse_language(self.language)
        reading = Reading(
            encoding=self.encoding,
            marks=self.marks or "auto",
            languages=("", language or ""),
            undo=self.undo,
            allow=[self.allow] if isinstance(self.allow, str) else list(self.allow or ()),
        )
        chosen = ChosenColumns.parse(self.columns, self.references is not None, prompts is not None)

        opener = Opener(reading, scratch)
        inputs = ScoreInputs(
            opener,
            [opener.open_one(s.texts, s.argument, s.format, s.option, chosen.of_texts) for s in systems],
        )
        if self.references is not None:
            inputs.references = opener.open(
                self.references, "references", self.ref_format, "--ref-format", chosen.of_references
            )
        if prompts is not None:
            inputs.prompts = opener.open_one(
                prompts, "prompts", self.prompts_format, "--prompts-format", chosen.of_prompts
            )
        settled = settle_kind(asked, inputs.systems, inputs.references)
        inputs.opener = replace(opener, has_sentences=settled.kind is OutputKind.TRANSLATIONS)
        files = [inputs.opener.as_file(each) for each in inputs.systems]
        ids = File(os.fspath(self.document_ids), reading) if self.document_ids else None
        return OpenedTexts(inputs, files, settled.kind, "" if asked else settled.reason, language, ids)

    def _asked_kind(
        self, systems: Sequence[GivenTexts], metrics: Sequence[str], known: Mapping[str, OutputKind]
    ) -> Clue | None:
        check_choice("--kind", self.kind, list(OutputKind))
        formats = [self.ref_format, *(system.format for system in systems)]
        for_stories = {
            "--kind stories": self.kind == OutputKind.STORIES,
            "--prompts": self.prompts is not None and not read_sources(metrics),
            **{f"--{aspect}": True for aspect in judged_aspects(self.judges)},
            "--allow-other-prompts": self.allow_other_prompts,
            **{f"the format '{name}'": name in formats for name in STORY_ONLY_FORMATS},
            **{what: kind is OutputKind.STORIES for what, kind in known.items()},
        }
        for_translations = {
            "--kind translations": self.kind == OutputKind.TRANSLATIONS,
            "--source": self.source is not None,
            **{what: kind is OutputKind.TRANSLATIONS for what, kind in known.items()},
            "--marks": self.marks,
            "--document-ids": self.document_ids,
            "the format 'tsv'": "tsv" in formats,
        }
        return asked_kind(metrics, for_stories, for_translations)
