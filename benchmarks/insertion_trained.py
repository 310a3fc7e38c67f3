"""The case `decode-sentences` of `bench insertion` for two trained models, with their BLEU."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from longloom.benchmarks.compiled import check_compiled
from longloom.benchmarks.insertion_decoding import (
    OUR_DECODER,
    Maker,
    Method,
    beside_faster_peer,
    ctranslate2_peers,
)
from longloom.benchmarks.peers.ctranslate2_translator import CTranslate2Translator
from longloom.benchmarks.timing import OURS, STOCK, Measurement, OnProgress, Setup, Timer
from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.eval.translation_scoring import score_translations
from longloom.trainer.record.card import find_model
from longloom.trainer.tasks.translation.card import BIG_BIRD, LEFT_TO_RIGHT, TranslationCard
from longloom.trainer.tasks.translation.translator import Translator

Document = Sequence[str]


class TrainedSide(ABC):
    """It translates a document at a time, from text to text."""

    has_own_peak = True

    def __init__(self) -> None:
        self._translations: dict[tuple[str, ...], list[str]] = {}

    def measure(self, work: Sequence[Document]) -> Measurement:
        for document in work:
            self._translations[tuple(document)] = self.translate(document)
        return Measurement(sum(map(len, work)), peak_bytes=None if self.has_own_peak else 0)

    def bleu(self, sources: Sequence[Document], references: Sequence[Document], language: str) -> float:
        """Of the translations that were timed."""
        written = [self._translations[tuple(document)] for document in sources]
        wanted = [[reference] for reference in references]
        scores = score_translations(written, wanted, ["bleu"], language=language, intervals=False)
        return scores.metrics["bleu"] or 0.0

    @abstractmethod
    def translate(self, document: Document) -> list[str]: ...


class OurSide(TrainedSide):
    def __init__(self, folder: Path, setup: Setup, method: Method) -> None:
        super().__init__()
        translator = Translator.load(folder, device=setup.device.type, precision=setup.precision)
        if translator.card.built_in == LEFT_TO_RIGHT:  # Each sentence is then a passage, and a row.
            translator = replace(translator, card=replace(translator.card, most_sentences=1))
        self._translator = translator.compiled() if method.compile else translator
        self._skip_finished = method.skip_finished

    def translate(self, document: Document) -> list[str]:
        decoding = self._translator.card.decoding
        (translated,) = self._translator.decode([document], decoding, skip_finished=self._skip_finished)
        check_compiled(self._translator.compiler)
        return translated.sentences


class CTranslate2Side(TrainedSide):
    has_own_peak = False  # The conversion sets it on a CPU, and torch does not see it on a GPU.

    def __init__(self, folder: Path, setup: Setup) -> None:
        super().__init__()
        ours = Translator.load(folder, device="cpu", precision="fp32")
        self._pieces, self._limits = ours.pieces, ours.limits(ours.card.decoding)
        self._translator = CTranslate2Translator(ours.model.body, ours.offsets(ours.card.decoding), setup)

    def translate(self, document: Document) -> list[str]:
        """With our caps on length. A sentence that is too long for the window loses its end."""
        window = self._limits.window
        sources = [self._pieces.encode(sentence.strip())[:window] for sentence in document]
        caps = [min(self._limits.longest(source), window - 1) - 1 for source in sources]
        written = self._translator.translate(sources, max(caps))
        return [self._pieces.decode(tokens[:cap]) for tokens, cap in zip(written, caps, strict=True)]


def find_models(insertion: str, left_to_right: str) -> tuple[Path, Path]:
    folders = find_model(insertion), find_model(left_to_right)
    first, second = cards = [TranslationCard.read(folder) for folder in folders]
    for path, card, task in zip((insertion, left_to_right), cards, (BIG_BIRD, LEFT_TO_RIGHT), strict=True):
        if card.built_in != task:
            raise InputError(f"{path} is a model of the task {card.task}. Name one of {task}.")
    if not first.design or not second.design:
        raise InputError(f"{insertion} has a pretrained body. Name a model that was trained from nothing.")
    if (first.design.width, first.design.layers) != (second.design.width, second.design.layers):
        raise InputError(f"{insertion} and {left_to_right} differ in width or depth. Name two of one size.")
    return folders


def time_trained(
    setup: Setup,
    folders: tuple[Path, Path],
    corpus: Corpus,
    steps: int,
    method: Method,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """All test documents, dealt out to the timed steps."""
    records = list(corpus.records("test"))
    sources, references = ([record[side] for record in records] for side in ("source", "target"))
    rounds = [sources[start::steps] for start in range(min(steps, len(sources)))]
    first = method.warm_up(rounds)
    peers: dict[str, Maker] = {
        OUR_DECODER: partial(OurSide, folders[1], setup, method),
        **ctranslate2_peers(partial(CTranslate2Side, folders[1]), setup),
    }

    def run(timer: Timer, report: OnProgress) -> dict[str, Any]:
        figures = timer.run([*first, *rounds], "sentences", report, len(first))
        language = ["", *corpus.languages][-1]
        bleu = {side: timer.ask(side, "bleu", sources, references, language) for side in (OURS, STOCK)}
        return figures | {"bleu": bleu}

    ours = partial(OurSide, folders[0], setup, method)
    figures = beside_faster_peer(
        setup, ours, peers, run, f"A trained model of insertion ({method.slots})", on_progress
    )
    return figures | {"documents": len(sources)}
