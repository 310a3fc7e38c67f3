"""Evaluating any translator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from longloom.data_shards.corpus import DOCUMENTS, Record
from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.text.languages import agree, language_code
from longloom.errors import InputError
from longloom.eval.evaluators.request import Request, refuse_options
from longloom.eval.findings import Findings, digest_of_texts
from longloom.eval.metrics import sacre
from longloom.eval.translation_scoring import (
    DECODER_METRICS,
    WITHOUT_TOKENISER,
    check_translation_metrics,
    score_translations,
)
from longloom.trainer.record.card import Card, find_model
from longloom.trainer.tasks.pretrained_translation.opening import open_translator
from longloom.trainer.tasks.translation.decoding import Decoding
from longloom.trainer.tasks.translation.translator import Translated, counts_of


@dataclass(frozen=True, kw_only=True)
class TranslationRequest(Request):
    decoding: Decoding

    own_keys = ("decoding",)
    card_class: ClassVar[type[Card]]

    def changed(self, options: Mapping[str, Any]) -> Self:
        given = refuse_options(options, list(vars(self.decoding)), self.card_class)
        metrics = check_translation_metrics(self.metrics, also=DECODER_METRICS)
        if not metrics:
            raise InputError("No metric is named. Give some, such as bleu,chrf.")
        if set(metrics) - {*WITHOUT_TOKENISER, *DECODER_METRICS}:
            sacre.tokenizer(self.language)  # Some are extras, which may be missing.
        return replace(self, metrics=metrics, decoding=self.decoding.changed(**given))

    @property
    def language(self) -> str:
        """The target's. An older corpus may hold a word that is no language, and then the script decides."""
        return language_code(self.corpus.languages[1], rare=True) if self.corpus.languages else ""

    @property
    def scored_metrics(self) -> list[str]:
        """Without documents, doc-bleu would only be bleu under another name."""
        skipped = (*DECODER_METRICS, *(() if DOCUMENTS in self.corpus.parts(self.split) else ("doc-bleu",)))
        return [name for name in self.metrics if name not in skipped]

    def evaluator(self) -> "TranslationEvaluator":
        return TranslationEvaluator(self)

    def translator(self) -> Any:
        translator = open_translator(
            str(find_model(self.model)), device=self.device, precision=self.precision, plugins=self.plugins
        )
        self.check_step()
        return translator

    def check_languages(self, own: Sequence[str]) -> None:
        other = self.corpus.languages
        if own and other and not all(map(agree, own, other)):
            raise InputError(
                f"The model translates {'-'.join(own)}, but {self.corpus.path} is {'-'.join(other)}. "
                f"Name another corpus, or prepare this one with --languages {'-'.join(own)}."
            )


class TranslationEvaluator:
    def __init__(self, request: TranslationRequest) -> None:
        self._request = request
        self._translator = request.translator()
        self._records = HeldOut(request.corpus, request.split, request.limit)

    def measure(self, indices: Sequence[int]) -> list[tuple[Record, Translated]]:
        records = [self._records[index].entry.record for index in indices]
        translated = self._translator.decode([record["source"] for record in records], self._request.decoding)
        return list(zip(records, translated, strict=True))

    def summarise(self, found: Sequence[tuple[Record, Translated]]) -> Findings:
        request, documents = self._request, [translated for _, translated in found]
        references = [[record["target"], *record.get("references", ())] for record, _ in found]
        scores = score_translations(
            [document.sentences for document in documents],
            references,
            request.scored_metrics,
            sources=[record["source"] for record, _ in found],
            language=request.language,
        )
        if "doc-bleu" in request.metrics and "doc-bleu" not in request.scored_metrics:
            reason = f"The {request.split} split has no documents."
            scores.measure("doc-bleu", [], "documents:none", reason=reason)
        if "iterations" in request.metrics:
            unit = f"per:document|pieces:{self._translator.vocabulary_size}"
            for name, values, meaning in (
                ("iterations", [document.iterations for document in documents], "inserting"),
                (
                    "log2-length",
                    [document.fewest_iterations for document in documents],
                    "of:longest-sentence",
                ),
            ):
                scores.measure(name, [[value, 1] for value in values], f"{meaning}|{unit}")
        return Findings(
            step=request.step,
            settings=request.settings() | {"precision": self._translator.precision},
            metrics=scores.metrics,
            signatures=scores.signatures,
            intervals=scores.intervals,
            counts=scores.counts | counts_of(documents),
            samples=[
                record | {"translation": translated.sentences, "stopped_at_limit": bool(translated.capped)}
                for record, translated in found
            ],
            missing=scores.missing,
            statistics=scores.statistics,
            test_set=digest_of_texts(zip([record["source"] for record, _ in found], references, strict=True)),
        )
