"""A pretrained translator, ready to work. It translates a sentence at a time, so each has one output."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import torch

from longloom.data_shards.text.sentences import ends_sentence, join_sentences, split_sentences
from longloom.errors import InputError
from longloom.trainer.backbones.huggingface.loading import read_plain_shape
from longloom.trainer.backbones.int8 import round_to_int8
from longloom.trainer.backbones.loading import Body, load_body
from longloom.trainer.backbones.packing import to_device, within_budget
from longloom.trainer.backbones.translators.families import Family
from longloom.trainer.decoding import BATCH_TOKENS
from longloom.trainer.decoding.beam import Request, Search, beam_search
from longloom.trainer.hardware import choose_device, choose_precision, computing_in
from longloom.trainer.recipe import INT8
from longloom.trainer.tasks.pretrained_translation.model import Batch, Example
from longloom.trainer.tasks.pretrained_translation.sentences import halves, has_letter, is_copy, sentences_of
from longloom.trainer.tasks.translation.decoding import CommonDecoding
from longloom.trainer.tasks.translation.translator import (
    AnyTranslator,
    Translated,
    checked_documents,
    warn_of_idle_penalty,
    with_warnings,
)

log = logging.getLogger(__name__)

_EXPECTED_RATIO = 1.5  # Of a translation's tokens to its source's, with a margin.
_CAP_FACTOR, _CAP_EXTRA = 3, 16
_LONG = 64  # Tokens.
_WHOLE = 0.8
"""Sentences that were translated together lack one if they are shorter than this, beside those made alone."""
_STRETCH = 16
"""With context a sentence waits for the one before it. So a long document advances in stretches this long."""
_LINE_BREAK = re.compile(r"\s*[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*")


@dataclass
class _Sentence:
    source: str
    segment: int | None
    """None for a draft, which only gives the first sentences of a stretch their context."""
    earlier: list["_Sentence"] = field(default_factory=list)
    translation: str = ""
    tokens: list[int] = field(default_factory=list)
    start: int = 0
    """The decoding steps that it waited for."""
    lost: list[str] = field(default_factory=list)
    is_capped: bool = False
    is_redone: bool = False

    @property
    def text(self) -> str:
        return self.translation or _LINE_BREAK.sub(" ", self.source)


@dataclass(frozen=True, repr=False)
class PretrainedTranslator(AnyTranslator):
    """A T5, Marian, mBART, M2M-100, NLLB or chat model, as `longloom.load` returns it."""

    body: Body
    family: Family
    decoding: CommonDecoding
    search: Search
    device: torch.device
    precision: str

    @classmethod
    def load(
        cls, folder: Path, family: Family, decoding: CommonDecoding, *, device: str, precision: str
    ) -> Self:
        place = choose_device("cpu" if precision == INT8 and device == "auto" else device)
        settled = precision if precision == INT8 else choose_precision(precision, place)
        body = load_body(folder, read_plain_shape(folder), place, may_halve=precision != "fp32").eval()
        if precision == INT8:
            round_to_int8(body)
        return cls(body, family, decoding, _own_search(folder, family, body.shape.vocab_size), place, settled)

    @property
    def languages(self) -> list[str]:
        return self.family.languages

    @property
    def vocabulary_size(self) -> int:
        return self.body.shape.vocab_size

    def compiled(self) -> Self:
        log.warning("A pretrained translator's decoding step is not compiled.")
        return self

    def translate_documents(
        self,
        documents: Iterable[Iterable[str]],
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        context: int | None = None,
        batch_tokens: int = BATCH_TOKENS,
        report: Callable[[float], None] = lambda sentences: None,
        **others: Any,
    ) -> list[Translated]:
        """Translations, each with `.sentences`: exactly one for each of the document's.

        `beam` is the beam size, and a higher `length_penalty` gives longer translations. With `context`,
        a sentence is read after so many before it, and its translation continues theirs. Settings that are
        not given are those of `.decoding`.
        """
        for name, value in others.items():
            if value is not None and value is not False:
                raise InputError(f"A pretrained translator takes no {name}. Drop it.")
        decoding = self.decoding.changed(beam=beam, length_penalty=length_penalty, context=context)
        warn_of_idle_penalty(decoding)
        return with_warnings(self.decode(checked_documents(documents), decoding, batch_tokens, report))

    def decode(
        self,
        documents: Sequence[Sequence[str]],
        decoding: CommonDecoding,
        batch_tokens: int = BATCH_TOKENS,
        report: Callable[[float], None] = lambda sentences: None,
    ) -> list[Translated]:
        """Each round translates the next sentence of every stretch, or without context all of them."""
        search = replace(self.search, beam=decoding.beam or 1, length_penalty=decoding.length_penalty or 0.0)
        sentences = [self._sentences(document) for document in documents]
        stretches = [
            own for document in sentences for own in _stretches(_worded(document), decoding.context or 0)
        ]
        segments, total, done = sum(map(len, documents)), sum(map(len, stretches)), 0

        def progress(further: float) -> None:
            report(segments * (done + further) // total)

        for place in range(max(map(len, stretches), default=0)):
            due = [stretch[place] for stretch in stretches if place < len(stretch)]
            self._translate(due, search, batch_tokens, progress)
            done += len(due)
        return [self._joined(len(given), own) for given, own in zip(documents, sentences, strict=True)]

    def log_probabilities(
        self, sources: Sequence[Sequence[str]], targets: Sequence[Sequence[str]], batch_tokens: int = 2048
    ) -> list[float]:
        """Of each target's last sentence and the end token. Any other sentences are its context."""
        examples = [self._example(*pair) for pair in zip(sources, targets, strict=True)]
        for number, example in enumerate(examples, 1):
            if not example.fits(self.family):
                raise InputError(
                    f"Pair {number} does not fit the model's {self.family.positions} positions. Shorten it, "
                    "or give it less context."
                )
        found: list[float] = []
        for run in within_budget(examples, lambda example: example.tokens, batch_tokens):
            batch = to_device(Batch.of(run), self.device)
            with torch.no_grad(), computing_in(self.precision, self.device):
                states = self.body(batch.source, batch.target)[batch.rows]
                losses = self.body.output.token_losses(states, batch.labels).cpu()
            found += [-float(own.sum()) for own in losses.split([len(example.labels) for example in run])]
        return found

    def fits(self, source: Sequence[str], target: Sequence[str]) -> bool:
        """Whether `log_probabilities` takes this pair."""
        return self._example(source, target).fits(self.family)

    def _example(self, *sides: Sequence[str]) -> Example:
        source, target = ([*filter(None, map(str.strip, side[:-1])), side[-1].strip()] for side in sides)
        return Example.of(self.family, source, target)

    def _sentences(self, document: Sequence[str]) -> list[_Sentence]:
        def fits(text: str) -> bool:
            room = self.family.room(self.family.source([text]), self.family.opening)
            return _EXPECTED_RATIO * self._size(text) < room

        return [
            _Sentence(text, number)
            for number, segment in enumerate(document)
            for text in sentences_of(segment, self.languages[0], fits)
        ]

    def _size(self, source: str) -> int:
        return len(self.family.source_spelling.encode(source))

    def _request(self, sentence: _Sentence) -> Request:
        """The oldest context is dropped until the sentence's translation has room."""
        size = self._size(sentence.source)
        while True:
            source = self.family.source([each.source for each in (*sentence.earlier, sentence)])
            prefix = self.family.prefix([each.text for each in sentence.earlier])
            room = self.family.room(source, prefix)
            if not sentence.earlier or _EXPECTED_RATIO * size < room:
                break
            sentence.earlier = sentence.earlier[1:]
        if room < 1:
            raise InputError(
                f"The model's {self.family.positions} positions cannot hold a sentence. Name another."
            )
        if (
            not sentence.earlier
        ):  # The search adds a language code itself, and counts it as `transformers` does.
            prefix = prefix[:1]
        return Request(source, prefix, min(room, _CAP_FACTOR * size + _CAP_EXTRA))

    def _translate(
        self,
        sentences: Sequence[_Sentence],
        search: Search,
        batch_tokens: int,
        report: Callable[[float], None] = lambda done: None,
    ) -> None:
        """Fills them in. One that goes wrong is tried again without context, and then in parts."""
        if not sentences:
            return
        requests = [self._request(sentence) for sentence in sentences]
        with computing_in(self.precision, self.device):
            results = beam_search(self.body, requests, search, batch_tokens, report)
        again, divided = [], []
        for sentence, request, found in zip(sentences, requests, results, strict=True):
            text, lost = self.family.translation(found.tokens, sentence.source)
            sentence.translation, sentence.tokens = _LINE_BREAK.sub(" ", text), found.tokens
            sentence.lost, sentence.is_capped = lost if text else [], found.capped
            if sentence.earlier:
                sentence.start = sentence.earlier[-1].start + len(sentence.earlier[-1].tokens)
                if _has_gone_wrong(sentence):
                    sentence.earlier, sentence.is_redone = [], True
                    again.append(sentence)
                    continue
            is_cut = not sentence.earlier and self._was_too_long(sentence, request.limit)
            texts = halves(sentence.source) if is_cut else self._perhaps_dropped(sentence)
            if len(texts) > 1:
                divided.append((sentence, [_Sentence(own, None) for own in texts], is_cut))
        again += _worded(part for _, parts, _ in divided for part in parts)
        self._translate(again, search, batch_tokens)
        for sentence, parts, is_cut in divided:
            text = join_sentences([part.text for part in parts], self.languages[1])
            if not is_cut and len(sentence.translation) >= _WHOLE * len(text):
                continue
            sentence.translation = text
            sentence.tokens = [token for part in parts for token in part.tokens]
            sentence.lost = [characters for part in parts for characters in part.lost]
            sentence.is_capped = any(part.is_capped for part in parts)

    def _perhaps_dropped(self, sentence: _Sentence) -> list[str]:
        """Its parts between doubtful breaks, if its translation has fewer."""
        parts = split_sentences(sentence.source, self.languages[0])
        is_short = len(parts) > 1 and len(split_sentences(sentence.translation, self.languages[1])) < len(
            parts
        )
        return parts if is_short else []

    def _is_untranslated(self, sentence: _Sentence) -> bool:
        source, target = self.languages
        return not sentence.translation or (
            source != target and is_copy(sentence.text, sentence.source, source)
        )

    def _was_too_long(self, sentence: _Sentence, limit: int) -> bool:
        """For the window, or for a model that breaks off where its longest training texts did."""
        size = self._size(sentence.source)
        if sentence.is_capped:
            return limit < _CAP_FACTOR * size  # Otherwise it ran away.
        return size >= _LONG and _breaks_off(sentence)

    def _joined(self, size: int, sentences: Sequence[_Sentence]) -> Translated:
        texts: list[list[str]] = [[] for _ in range(size)]
        growth: list[list[tuple[str, int]]] = [[] for _ in range(size)]
        for sentence in sentences:
            assert sentence.segment is not None
            texts[sentence.segment].append(sentence.text)
            pieces = map(self.family.target_spelling.spelling, sentence.tokens)
            growth[sentence.segment] += zip(pieces, count(sentence.start + 1))
        return Translated(
            sentences=[join_sentences(own, self.languages[1]) for own in texts],
            growth=growth,
            passages=len(_worded(sentences)),
            capped=sum(sentence.is_capped for sentence in sentences),
            redone=sum(sentence.is_redone for sentence in sentences),
            untranslated=sum(map(self._is_untranslated, _worded(sentences))),
            lost=[characters for sentence in sentences for characters in sentence.lost],
        )


def _own_search(folder: Path, family: Family, rows: int) -> Search:
    """The model's settings, from where `transformers` takes them. Its languages and our bans come on top."""
    file = folder / "generation_config.json"
    file = file if file.exists() else folder / "config.json"
    try:
        own = json.loads(file.read_bytes())
        search = Search.of(own | {"eos_token_id": family.end, "num_beams": None, "length_penalty": None})
        banned = [token for token in (*search.offsets, *family.banned(rows)) if 0 <= token < rows]
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{file} is damaged ({error}). Restore it from a copy.") from None
    return replace(
        search,
        first_token=next(iter(family.opening[1:]), None),
        forced_end=None if search.forced_end is None else family.end,
        offsets=dict.fromkeys(banned, -torch.inf),
    )


def _worded(sentences: Iterable[_Sentence]) -> list[_Sentence]:
    return [sentence for sentence in sentences if has_letter(sentence.source)]


def _stretches(sentences: Sequence[_Sentence], context: int) -> list[list[_Sentence]]:
    """Runs of sentences, each of which knows those before it. A later run starts with drafts of those."""
    if not context:
        return [[sentence] for sentence in sentences]
    stretches, length = [], _STRETCH * context
    for start in range(0, len(sentences), length):
        drafts = [_Sentence(each.source, None) for each in sentences[max(0, start - context) : start]]
        stretch = [*drafts, *sentences[start : start + length]]
        for place, sentence in enumerate(stretch):
            sentence.earlier = stretch[max(0, place - context) : place]
        stretches.append(stretch)
    return stretches


def _breaks_off(sentence: _Sentence) -> bool:
    return ends_sentence(sentence.source) and not ends_sentence(sentence.translation)


def _has_gone_wrong(sentence: _Sentence) -> bool:
    """After its context, a model may end at once, break off, run away, or translate the context again."""
    if sentence.is_capped or not sentence.translation:
        return True
    # Some languages have no full stop, and then the context has none either.
    if _breaks_off(sentence) and not _breaks_off(sentence.earlier[-1]):
        return True
    return any(
        sentence.translation == earlier.translation and sentence.source != earlier.source
        for earlier in sentence.earlier
    )
