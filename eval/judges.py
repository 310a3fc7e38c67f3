"""Trained judges, loaded once in a process: the probability that a human wrote a text."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch

from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import agree, detect_language, language_name, parse_language
from longloom.data_shards.text.sentences import join_sentences, split_sentences
from longloom.errors import InputError
from longloom.storage.formats import file_sha256
from longloom.storage.hub import WEIGHTS
from longloom.storage.locations import Location, absolute
from longloom.trainer.hardware import choose_device, computing_in
from longloom.trainer.record.adapter import ADAPTER
from longloom.trainer.record.card import CARD, find_model, locate_model
from longloom.trainer.tasks.judge.card import JudgeCard
from longloom.trainer.tasks.judge.examples import JudgeInput, JudgeLayout
from longloom.trainer.tasks.judge.model import HUMAN, padded

log = logging.getLogger(__name__)

_BATCH_TOKENS = 2048


class Verdict(NamedTuple):
    probability: float
    truncated: bool
    signature: str


class Classifier:
    """Any encoder with a head of two classes."""

    def __init__(
        self, folder: Path, device: torch.device, conventions: Conventions, max_tokens: int | None = None
    ) -> None:
        from longloom.trainer.tasks.judge.files import JudgeFiles  # It imports transformers, which is slow.

        files = JudgeFiles.read(folder)
        self.device = device
        self.labels = files.stored_labels
        self._model = files.model().to(device).eval()
        self._pad = files.pad
        self.layout = JudgeLayout(files.tokenizer(), conventions, max_tokens or files.positions)

    def probabilities(self, readings: Sequence[JudgeInput], precision: str = "fp32") -> list[float]:
        """Of the second class."""
        waiting = sorted(range(len(readings)), key=lambda index: -len(readings[index].tokens))
        found = [0.0] * len(readings)
        while waiting:
            size = max(1, _BATCH_TOKENS // len(readings[waiting[0]].tokens))
            group, waiting = waiting[:size], waiting[size:]
            tokens, mask = padded([readings[index].tokens for index in group], self._pad)
            with torch.inference_mode(), computing_in(precision, self.device):
                logits = self._model.logits(tokens.to(self.device), mask.to(self.device))
            for index, probability in zip(group, logits.softmax(-1)[:, HUMAN].tolist(), strict=True):
                found[index] = probability
        return found


class Judge(Classifier):
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.card = card = JudgeCard.read(folder)
        super().__init__(folder, device, card.conventions, card.max_tokens)
        self._but_spacing = replace(card.conventions, spaced_punctuation=False)
        self._folder = folder
        self.accuracy = card.accuracy
        self.signature = _signature(folder)

    def scores(
        self, prompts: Sequence[str], texts: Sequence[str], language: str | None = None
    ) -> list[float]:
        """P(human) for each text after its prompt, in ordinary prose or in the style of the corpus."""
        language = parse_language(language, "language") if language else detect_language(texts)
        _check_language(self.card, self._folder, language)
        verdicts = self.read_whole(prompts, texts)
        cut = sum(verdict.truncated for verdict in verdicts)
        if cut:
            log.warning(
                "The %s judge reads %d tokens, so %d of %d texts were cut.",
                *(self.card.aspect, self.card.max_tokens, cut, len(verdicts)),
            )
        return [verdict.probability for verdict in verdicts]

    def read_whole(self, prompts: Sequence[str], texts: Sequence[str]) -> list[Verdict]:
        """A text that overflows the window gets the mean of its two halves, weighted by their lengths.

        Its start alone would flatter a system that goes astray later. Only a single sentence is ever cut.
        """
        verdicts = self.verdicts(prompts, texts)
        language = self.card.conventions.language
        for index, verdict in enumerate(verdicts):
            sentences = split_sentences(texts[index], language) if verdict.truncated else []
            if len(sentences) < 2:
                continue
            middle = len(sentences) // 2
            halves = [join_sentences(half, language) for half in (sentences[:middle], sentences[middle:])]
            # Straight after the prompt, the second half would itself be out of order.
            lead_in = sentences[middle - 1] if self.card.aspect == "order" else prompts[index]
            parts = self.read_whole([prompts[index], lead_in], halves)
            probability = fmean([part.probability for part in parts], [len(half) for half in halves])
            verdicts[index] = Verdict(probability, any(part.truncated for part in parts), verdict.signature)
        return verdicts

    def verdicts(self, prompts: Sequence[str], texts: Sequence[str]) -> list[Verdict]:
        stories = zip(prompts, texts, strict=True)
        parts = (self.layout.within_reach(prompt, text) for prompt, text in stories)
        readings = [self.layout.read(self._styled(prompt), self._styled(text)) for prompt, text in parts]
        found = zip(self.probabilities(readings), readings, strict=True)
        return [Verdict(probability, reading.truncated, self.signature) for probability, reading in found]

    def _styled(self, text: str) -> str:
        """Case and names are safe to convert twice. Spacing is not: tokenizers differ in their details."""
        own = self.card.conventions
        found = Conventions.detect([split_sentences(text, own.language)], own.language)
        foreign = Conventions(
            lower_case=found.lower_case and found.spaced_punctuation and not own.lower_case,
            placeholders=found.placeholders and not own.placeholders,
            spaced_punctuation=found.spaced_punctuation and not own.spaced_punctuation,
            language=own.language,
        )
        return (self._but_spacing if found.spaced_punctuation else own).apply(foreign.undo(text, {}))[0]


_loaded: dict[tuple[str, str], tuple[object, Judge]] = {}


def check_judge(path: str | Location, aspect: str, language: str = "") -> JudgeCard:
    """The card of a judge of this aspect, and of this language if one is given. No weights are read."""
    folder = locate_model(path)
    card = JudgeCard.read(folder)
    if card.aspect != aspect:
        raise InputError(
            f"The judge in {folder} was trained for {card.aspect}, not for {aspect}. "
            f"Train one with `longloom train judge/{aspect}`."
        )
    _check_language(card, folder, language)
    if not (folder / WEIGHTS).is_file() and not (folder / ADAPTER).is_file():
        raise InputError(f"{folder / WEIGHTS} is missing. Restore it from a copy.")
    return card


def _check_language(card: JudgeCard, folder: Location, language: str) -> None:
    """A judge would take every text in another language for a faulty one, or none."""
    if not agree(card.conventions.language, language):
        raise InputError(
            f"The {card.aspect} judge in {folder} knows {language_name(card.conventions.language)}, and "
            f"these texts are in {language_name(language)}. Run `longloom train judge/{card.aspect}` on a "
            "corpus in that language. If the texts' language is mistaken, name it with --language."
        )


def judge_signature(path: str | Location, aspect: str) -> str:
    """That of `load_judge`'s judge, without loading it."""
    check_judge(path, aspect)
    return _signature(find_model(path))


def _signature(folder: Path) -> str:
    card = JudgeCard.read(folder)
    backbone = (
        Path(card.backbone).name if Path(card.backbone).is_absolute() else card.backbone.partition("@")[0]
    )
    accuracy = "none" if card.accuracy is None else f"{card.accuracy:.3f}"
    return (
        f"judge:{_digest(folder, _version(folder))}|backbone:{backbone}|max_tokens:{card.max_tokens}"
        f"|accuracy:{accuracy}|held_out:{card.held_out}"
    )


@cache
def _digest(folder: Path, version: object) -> str:
    return file_sha256(folder / WEIGHTS)[:12]


def _version(folder: Path) -> tuple[object, ...]:
    files = ((folder / name).stat() for name in (CARD, WEIGHTS))
    return folder.resolve(), *((file.st_ino, file.st_size, file.st_mtime_ns) for file in files)


def load_judge(path: str | Location, aspect: str, device: str | None = None) -> Judge:
    """From a run folder or a model folder. It is read again only if the stored model has changed."""
    check_judge(path, aspect)
    folder = find_model(path)
    place = torch.device(device) if device and ":" in device else choose_device(device or "auto")
    version = _version(folder)
    key = str(absolute(locate_model(path))), str(place)
    if key not in _loaded or _loaded[key][0] != version:
        _loaded[key] = version, Judge(folder, place)
    return _loaded[key][1]
