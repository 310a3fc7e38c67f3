"""A trained translation model, ready to work: what `longloom.load` returns for one."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR, UNKNOWN, Pieces, on_one_line
from longloom.errors import InputError
from longloom.plugins import Allowed
from longloom.storage.locations import Location
from longloom.trainer.decoding import BATCH_TOKENS
from longloom.trainer.decoding.step_compiler import StepCompiler, compiling
from longloom.trainer.hardware import choose_device, choose_precision, computing_in
from longloom.trainer.record.card import find_model
from longloom.trainer.tasks.translation.aligned import AlignedModel
from longloom.trainer.tasks.translation.card import BIG_BIRD, TranslationCard
from longloom.trainer.tasks.translation.decoding import CommonDecoding, Decoding
from longloom.trainer.tasks.translation.files import check_translation, read_model
from longloom.trainer.tasks.translation.insertion import decode_by_insertion
from longloom.trainer.tasks.translation.left_to_right import decode_left_to_right
from longloom.trainer.tasks.translation.model import TranslationModel
from longloom.trainer.tasks.translation.passages import (
    CONTEXT,
    Decoded,
    Limits,
    Segment,
    Stop,
    cut,
    halves,
    with_context,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Translated:
    sentences: list[str]
    """One for each source sentence."""
    growth: list[list[tuple[str, int]]]
    """Each sentence's pieces, with the iteration that added them."""
    passages: int
    capped: int
    """The passages that were stopped by a limit on length or iterations."""
    redone: int = 0
    """Those that went wrong with context, and were translated again without."""
    untranslated: int = 0
    """Those that stay as they were: the model copied several words, or wrote nothing."""
    lost: Sequence[str] = ()
    """Characters that are missing as the vocabulary cannot spell them. U+FFFD is one that is not known."""

    @property
    def iterations(self) -> int:
        """Those that added a token. Passages are decoded side by side, so the slowest counts."""
        return max((born for sentence in self.growth for _, born in sentence), default=0)

    @property
    def fewest_iterations(self) -> int:
        """⌊log₂ n⌋ + 1 for a longest sentence of n tokens: what a perfectly balanced tree takes."""
        return max(map(len, self.growth), default=0).bit_length()

    def trace(self) -> list[list[str]]:
        """The sentences after each iteration, from 0 on, with what it inserted in [brackets]."""

        def shown(piece: str, is_new: bool) -> str:
            return f"{' ' * piece.startswith(' ')}[{piece.strip()}]" if is_new else piece

        return [
            [
                "".join(shown(p, born == now) for p, born in sentence if born <= now).strip()
                for sentence in self.growth
            ]
            for now in range(self.iterations + 1)
        ]


class AnyTranslator(ABC):
    """What Longloom's own translators and pretrained ones have in common."""

    precision: str

    @property
    @abstractmethod
    def languages(self) -> list[str]:
        """The source's and the target's. Empty if they are not known."""

    translate_documents: Callable[..., list[Translated]]

    def translate(self, text: str | Iterable[str] | Iterable[Iterable[str]], **options: Any) -> Any:
        """Translate prose, a document (a list of sentences) or a list of documents, into the same shape.

        For the options, see `translate_documents`.
        """
        if isinstance(text, str):
            from longloom.data_shards.translation_io.input import read_prose
            from longloom.data_shards.translation_io.output import format_translation

            prose = read_prose(text, [*self.languages, ""][0])
            translations = self.translate(prose.documents, **options)
            return format_translation(prose, translations, languages=self.languages).removesuffix("\n")
        items = _listed(text)
        if items and all(isinstance(item, str) for item in items):
            return self.translate([[str(item) for item in items]], **options)[0]
        return [document.sentences for document in self.translate_documents(items, **options)]


def _listed(items: Any) -> list[Any]:
    if not isinstance(items, Iterable):
        raise InputError(f"{items!r} cannot be translated. Give lists of strings.")
    return list(items)


def checked_documents(documents: Iterable[Iterable[str]]) -> list[list[str]]:
    """As lists, since a generator can be read only once."""
    checked = []
    for number, given in enumerate(_listed(documents), 1):
        document = _listed(given)
        if isinstance(given, str) or not all(isinstance(sentence, str) for sentence in document):
            raise InputError(f"Document {number} is no list of sentences. Give each as a list of strings.")
        if any(re.search("[\ud800-\udfff]", sentence) for sentence in document):
            raise InputError(f"Document {number} is not valid text. Give it in UTF-8.")
        checked.append(document)
    return checked


def warn_of_idle_penalty(decoding: CommonDecoding) -> None:
    if (decoding.beam or 1) == 1 and decoding.length_penalty not in (None, 1):
        log.warning("length_penalty has no effect without a beam. Add such as --beam 4.")


def check_search(task: str, decoding: Decoding) -> None:
    if task == BIG_BIRD and ((decoding.beam or 1) > 1 or decoding.length_penalty is not None):
        raise InputError(
            "beam and length_penalty are for a model that writes from left to right, and this one inserts. "
            "Drop them."
        )
    warn_of_idle_penalty(decoding)


def check_decoding(card: TranslationCard, decoding: Decoding) -> None:
    card.check_decoding(decoding)
    check_search(card.built_in, decoding)
    if (decoding.context or 0) >= card.most_sentences:
        log.warning(
            "The model has never seen more than %d sentence(s) together, so its context is %d, not %d.",
            *(card.most_sentences, card.most_sentences - 1, decoding.context),
        )


def with_warnings(translated: list[Translated]) -> list[Translated]:
    capped = sum(document.capped for document in translated)
    if capped:
        total = sum(document.passages for document in translated)
        log.warning("%d of %d passages were stopped at the limit on length or iterations.", capped, total)
    counts = counts_of(translated)
    if "left_untranslated" in counts:
        log.warning(
            "%d sentence(s) stay as they were: the model copied them, or wrote nothing.",
            counts["left_untranslated"],
        )
    if "lost_characters" in counts:
        lost = list(dict.fromkeys(characters for document in translated for characters in document.lost))
        log.warning(
            "The model's vocabulary cannot spell %s. Such characters are missing from the translation in %d "
            "place(s).%s",
            ", ".join(repr(characters[:20]) for characters in lost[:10]) + " and more" * (len(lost) > 10),
            counts["lost_characters"],
            " \ufffd marks where it tried to write one." * ("\ufffd" in lost),
        )
    return translated


def counts_of(translated: Sequence[Translated]) -> dict[str, int]:
    """Those that only a pretrained model has are left out at 0."""
    others = {
        "redone_without_context": sum(document.redone for document in translated),
        "left_untranslated": sum(document.untranslated for document in translated),
        "lost_characters": sum(len(document.lost) for document in translated),
    }
    return {
        "passages": sum(document.passages for document in translated),
        "stopped_at_limit": sum(document.capped for document in translated),
        **{name: count for name, count in others.items() if count},
    }


@dataclass(frozen=True, repr=False)
class Translator(AnyTranslator):
    """A trained translation model, as `longloom.load` returns it."""

    model: TranslationModel
    pieces: Pieces
    card: TranslationCard
    device: torch.device
    precision: str
    compiler: StepCompiler | None = None

    @classmethod
    def load(
        cls, path: str | Location, *, device: str = "auto", precision: str = "auto", plugins: Allowed = ()
    ) -> "Translator":
        folder, place = find_model(path), choose_device(device)
        card, pieces = check_translation(folder)
        card = card.with_plugins(plugins, folder)
        model = read_model(folder, card, pieces)
        return cls(model.to(place).eval(), pieces, card, place, choose_precision(precision, place))

    @property
    def vocabulary_size(self) -> int:
        return len(self.pieces)

    def compiled(self) -> Self:
        """The same model, with a decoding step that is compiled at its first use."""
        if isinstance(self.model, AlignedModel):
            log.warning("This model decodes uncompiled, because its attention is aligned by sentence.")
            return self
        return replace(self, compiler=StepCompiler.of(self.model.body, self.precision))

    @property
    def languages(self) -> list[str]:
        return self.card.languages

    @property
    def decoding(self) -> Decoding:
        return self.card.decoding

    def translate_documents(
        self,
        documents: Iterable[Iterable[str]],
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        context: int | None = None,
        end_penalty: float | None = None,
        max_iterations: int | None = None,
        skip_finished: bool = False,
        batch_tokens: int = BATCH_TOKENS,
        report: Callable[[float], None] = lambda sentences: None,
    ) -> list[Translated]:
        """Translations, each with `.sentences`, `.iterations`, and a `.trace()` of how it grew.

        Settings that are not given are those stored with the model. `beam` and `length_penalty` are for a
        left-to-right model. With `context`, each sentence is translated with so many before it, and not as
        part of a passage. With `skip_finished`, a slot that has said end-of-slot is not asked again. That is
        faster than the paper's method, and may give other words.
        """
        decoding = self.card.decoding.changed(
            end_penalty=end_penalty,
            max_iterations=max_iterations,
            beam=beam,
            length_penalty=length_penalty,
            context=context,
        )
        check_decoding(self.card, decoding)
        if skip_finished and self.card.built_in != BIG_BIRD:
            raise InputError(
                "skip_finished is for insertion, and this model writes from left to right. Drop it."
            )
        checked = checked_documents(documents)
        return with_warnings(self.decode(checked, decoding, batch_tokens, report, skip_finished))

    def decode(
        self,
        documents: Sequence[Sequence[str]],
        decoding: Decoding,
        batch_tokens: int = BATCH_TOKENS,
        report: Callable[[float], None] = lambda sentences: None,
        skip_finished: bool = False,
    ) -> list[Translated]:
        """Cut the documents into passages, decode those in batches, and join them again."""
        limits = replace(self.limits(decoding), skip_finished=skip_finished)
        passages = [
            (number, passage)
            for number, document in enumerate(documents)
            for passage in self._passages(document, limits, decoding.context)
        ]
        # Longest first, and counted as if padded, because a left-to-right decoder's cache is.
        waiting = sorted(range(len(passages)), key=lambda index: -_size(passages[index][1]))
        results: dict[int, list[tuple[list[Segment], Decoded]]] = {}
        done = 0
        while len(results) < len(waiting):
            rows = max(1, batch_tokens // _size(passages[waiting[len(results)]][1]))
            indices = waiting[len(results) : len(results) + rows]
            batch = [passages[index][1] for index in indices]
            results.update(zip(indices, self._decode_fitting(batch, decoding, limits), strict=True))
            done += sum(segment.sentence != CONTEXT for passage in batch for segment in passage)
            report(done)
        found: list[list[tuple[list[Segment], Decoded]]] = [[] for _ in documents]
        for index, (number, _) in enumerate(passages):
            found[number] += results[index]
        return [self._joined(document, parts) for document, parts in zip(documents, found, strict=True)]

    def limits(self, decoding: Decoding) -> Limits:
        card = self.card
        limits = Limits(card.max_tokens, card.length_ratio, decoding.max_iterations, card.most_sentences)
        penalty = limits.length_penalty if decoding.length_penalty is None else decoding.length_penalty
        return replace(limits, beam=decoding.beam or 1, length_penalty=penalty)

    def offsets(self, decoding: Decoding) -> Tensor:
        offsets = torch.zeros(len(self.pieces), device=self.device)
        offsets[[UNKNOWN, SEPARATOR, END]] = -torch.inf
        offsets[END_OF_SLOT] = -decoding.end_penalty
        return offsets

    def _passages(self, document: Sequence[str], limits: Limits, context: int | None) -> list[list[Segment]]:
        sentences = [[] if _is_only_signs(text) else self.pieces.encode(text.strip()) for text in document]
        if context is None:
            return cut(sentences, limits, self._starts_word)
        return with_context(sentences, limits, self._starts_word, min(context, self.card.most_sentences - 1))

    def _decode_fitting(
        self, passages: Sequence[list[Segment]], decoding: Decoding, limits: Limits
    ) -> list[list[tuple[list[Segment], Decoded]]]:
        """For each passage, its translation or, if that overflows the window, those of its halves."""
        decode = decode_by_insertion if self.card.built_in == BIG_BIRD else decode_left_to_right
        sources = [[segment.tokens for segment in passage] for passage in passages]
        lock = self.compiler.lock if self.compiler else nullcontext()
        with torch.no_grad(), computing_in(self.precision, self.device), lock:
            decoded = decode(self.model, sources, self.offsets(decoding), limits, compiling(self.compiler))
        results = [[pair] for pair in zip(passages, decoded, strict=True)]
        again = [i for i, one in enumerate(decoded) if one.stop is Stop.OVERFLOWED and _size(passages[i]) > 1]
        if again:
            smaller = [half for index in again for half in halves(passages[index], self._starts_word)]
            redone = iter(self._decode_fitting(smaller, decoding, limits))
            for index in again:
                results[index] = next(redone) + next(redone)
        return results

    def _joined(self, document: Sequence[str], parts: Sequence[tuple[list[Segment], Decoded]]) -> Translated:
        grown: list[list[tuple[int, int]]] = [[] for _ in document]
        for passage, decoded in parts:
            segments = iter(passage)
            for token, born in zip(decoded.tokens.tolist(), decoded.births.tolist(), strict=True):
                if token == SEPARATOR:
                    number = next(segments).sentence
                    sentence = [] if number == CONTEXT else grown[number]
                else:
                    sentence.append((token, born))
        texts = [
            (on_one_line(source).strip(), [])
            if _is_only_signs(source)
            else self.pieces.translation([token for token, _ in sentence], source)
            for sentence, source in zip(grown, document, strict=True)
        ]
        return Translated(
            sentences=[text for text, _ in texts],
            lost=[characters for _, lost in texts for characters in lost],
            growth=[[(self.pieces.spelling(token), born) for token, born in sentence] for sentence in grown],
            passages=len(parts),
            capped=sum(decoded.stop is not Stop.FINISHED for _, decoded in parts),
        )

    def _starts_word(self, token: int) -> bool:
        return self.pieces.spelling(token).startswith(" ")


def _is_only_signs(text: str) -> bool:
    """Such a segment is copied, as a model would invent words for it."""
    return not any(map(str.isalnum, text))


def _size(passage: Sequence[Segment]) -> int:
    return sum(len(segment.tokens) for segment in passage)
