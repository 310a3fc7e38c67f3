"""Evaluating a pretrained translator, as it is or fine-tuned. Neither has anything to tune."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.eval.evaluators.request import Request
from longloom.eval.evaluators.translations import TranslationRequest
from longloom.storage.hub import pinned
from longloom.storage.identity import is_folder
from longloom.trainer.recipe import INT8
from longloom.trainer.record.card import find_model
from longloom.trainer.record.overlap import Overlap
from longloom.trainer.registry import FINE_TUNE
from longloom.trainer.tasks.pretrained_translation.card import FineTunedCard
from longloom.trainer.tasks.pretrained_translation.keys import STOCK_DECODING
from longloom.trainer.tasks.pretrained_translation.opening import (
    family_of,
    find_pretrained,
    open_translator,
    speaks,
    stock_family,
)
from longloom.trainer.tasks.task import check_corpus_kind, task_class
from longloom.trainer.tasks.translation.translator import warn_of_idle_penalty


@dataclass(frozen=True, kw_only=True)
class FineTunedRequest(TranslationRequest):
    card_class = FineTunedCard

    def check_model(self) -> None:
        folder = find_model(self.model)
        self.check_languages(family_of(folder, FineTunedCard.read(folder)).languages)

    def check_hardware(self) -> None:
        Request.check_hardware(replace(self, precision="auto") if self.precision == INT8 else self)


@dataclass(frozen=True, kw_only=True)
class StockRequest(FineTunedRequest):
    """For a model that was not trained here, and so has no card."""

    name: str
    """By which an actor on any node finds it."""
    languages: str

    @classmethod
    def of(
        cls,
        name: str,
        corpus: Corpus,
        metrics: Sequence[str] | None,
        options: Mapping[str, Any],
        **common: Any,
    ) -> Self:
        check_corpus_kind(FINE_TUNE, corpus)
        languages = options.get("languages") or "-".join(corpus.languages)
        if not languages:
            raise InputError(f"{corpus.path} does not know its languages. Add such as --languages en-de.")
        if not speaks(corpus.languages, languages):
            raise InputError(
                f"--languages is {languages}, but {corpus.path} is {'-'.join(corpus.languages)}. Drop it."
            )
        folder = find_pretrained(name).absolute()
        request = cls(
            model=folder,
            name=str(folder) if is_folder(name) else pinned(name),
            languages=languages,
            step=0,
            corpus=corpus,
            task=FINE_TUNE,
            metrics=list(metrics or task_class(FINE_TUNE).default_metrics),
            decoding=STOCK_DECODING,  # type: ignore[arg-type]
            **common,
        )
        return request.changed({**options, "languages": None})

    def translator(self) -> Any:
        return open_translator(
            self.name, languages=self.languages, device=self.device, precision=self.precision
        )

    def check_model(self) -> None:
        stock_family(find_pretrained(self.name), self.languages)
        warn_of_idle_penalty(self.decoding)

    @cached_property
    def overlap(self) -> Overlap:
        """As for any model, pre-training is not covered."""
        return replace(Overlap.find(self.model, self.corpus, self.split, self.limit), is_complete=True)
