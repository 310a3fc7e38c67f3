"""The translation tasks: Big BIRD, and a left-to-right Transformer on the very same batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from longloom.data_shards.corpus import DOCUMENTS, PARALLEL, SENTENCES, Corpus, Shard
from longloom.data_shards.corpus.pieces import UNKNOWN, PieceCache, Pieces
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError
from longloom.storage.locations import locate
from longloom.trainer.backbones.packing import within_budget
from longloom.trainer.recipe import BIG_BIRD, Recipe
from longloom.trainer.record.card import Design, TranslationCard, find_model
from longloom.trainer.tasks.coverage import Coverage
from longloom.trainer.tasks.translation.examples import (
    Example,
    Passage,
    collate,
    insertion_example,
    left_to_right_example,
    sample_passage,
)
from longloom.trainer.tasks.translation.files import check_translation, load_weights, write_translation
from longloom.trainer.tasks.translation.model import (
    TranslationBatch,
    TranslationModel,
    make_model,
    model_class,
)

_DROPOUT = 0.1  # Transformer Base's.
_NEEDS = "It needs pairs that have text on both sides. Check the corpus with `longloom inspect`."


class TranslationTask:
    corpus_kinds: ClassVar[tuple[str, ...]] = (PARALLEL,)

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        self._recipe, self._corpus = recipe, corpus
        self._term = model_class(recipe.task).term
        self.terms = {self._term: 1.0}
        if recipe.backbone != "random":
            raise InputError(f"The task {recipe.task} takes no backbone. Give backbone=random, or init=RUN.")
        recipe.random_model.check()
        self._design = Design.of(recipe)
        self._checkpoint = checkpoint
        self._trained = checkpoint or (find_model(recipe.init) if recipe.init else None)
        self._origin: TranslationCard | None = None
        self._inherited: Pieces | None = None
        if self._trained:
            self._origin, self._inherited = check_translation(self._trained)
            self._check_fit(self._origin)
        root = locate(recipe.cache) if recipe.cache else None
        self._cache = PieceCache(corpus, self._inherited or recipe.translation.vocabulary, root)

    @staticmethod
    def batch_parts(recipe: Recipe, corpus: Corpus) -> dict[str, int]:
        present, share = corpus.parts("train"), recipe.translation.document_share
        if len(present) == 1:
            return dict.fromkeys(present, recipe.batch)
        documents = round(share * recipe.batch)
        if 0 < share < 1 and documents in (0, recipe.batch):
            raise InputError(
                f"A batch of {recipe.batch} has no room for both documents and sentences at "
                f"translation.document_share={share}. Raise batch, or make the share 0 or 1."
            )
        return {DOCUMENTS: documents, SENTENCES: recipe.batch - documents}

    def fill_caches(
        self,
        shards: Sequence[Shard],
        report: Callable[[float, float], None],
        parallel_map: ParallelMap | None = None,
    ) -> None:
        if not self._checkpoint:  # A checkpoint holds all that the cache gives.
            self._cache.fill()

    def prefetch(self, shards: Iterable[Shard]) -> None:
        """The vocabulary serves all shards alike."""

    @cached_property
    def pieces(self) -> Pieces:
        return self._inherited or self._cache.pieces()

    def example(self, draw: Draw) -> Example | None:
        passage = sample_passage(draw.entry.record, self.pieces, self._recipe.max_tokens, draw.random)
        if passage is None:
            return None
        if self._recipe.task == BIG_BIRD:
            return insertion_example(passage, self._recipe.translation.tree_temperature, draw.random)
        return left_to_right_example(passage)

    def coverage(self, draw: Draw) -> Coverage:
        passage = sample_passage(draw.entry.record, self.pieces, self._recipe.max_tokens, draw.random)
        if passage is None:
            return Coverage(0, unserved={self._term: _NEEDS})
        kept = sum(len(self.pieces.decode(tokens)) for tokens in (*passage.source, *passage.target))
        return (
            Coverage(passage.cut_from, max(1, passage.cut_from - kept))
            if passage.cut_from
            else Coverage(kept)
        )

    def micro_batches(self, draws: Sequence[Draw]) -> list[TranslationBatch]:
        recipe, examples = self._recipe, filter(None, map(self.example, draws))
        runs = within_budget(
            examples, lambda example: example.tokens, recipe.micro_batch_tokens, recipe.micro_batch
        )
        return [collate(run, self._term) for run in runs]

    def empty_batch(self) -> TranslationBatch:
        example = left_to_right_example(Passage([[UNKNOWN]], [[UNKNOWN]]))
        nothing = replace(example, predictions=1, weights=example.weights[:0], count=0)
        return collate([replace(nothing, rows=example.rows[:0], labels=example.labels[:0])], self._term)

    def build_model(self) -> TranslationModel:
        recipe = self._recipe
        dropout = _DROPOUT if recipe.dropout is None else recipe.dropout
        model = make_model(recipe.task, self._design, len(self.pieces), recipe.max_tokens, dropout)
        if self._trained:
            load_weights(model, self._trained)
        else:
            model.initialise(recipe.seed, self._cache.statistics().target_counts)
        model.body.recompute_activations(recipe.activation_checkpointing)
        return model

    def save_model(self, state: Mapping[str, Tensor], step: int, folder: Path) -> None:
        length_ratio, most_sentences = self._lengths()
        card = TranslationCard(
            task=self._recipe.task,
            step=step,
            corpus_fingerprint=self._corpus.fingerprint,
            max_tokens=self._recipe.max_tokens,
            metrics=self._recipe.evaluation.metrics,
            design=self._design,
            languages=self._corpus.languages,
            length_ratio=length_ratio,
            most_sentences=most_sentences,
            decoding=self._recipe.decoding,
        )
        write_translation(folder, state, self.pieces, card)

    def _lengths(self) -> tuple[float, int]:
        """The length ratio, and the most sentences that training can put into one example."""
        if self._checkpoint and self._origin:
            return self._origin.length_ratio, self._origin.most_sentences
        statistics = self._cache.statistics()
        most = statistics.most_sentences if self.batch_parts(self._recipe, self._corpus).get(DOCUMENTS) else 1
        return statistics.length_ratio, most

    def _check_fit(self, card: TranslationCard) -> None:
        stored = {"task": card.task, "max_tokens": card.max_tokens, **asdict(card.design)}
        wanted = {"task": self._recipe.task, "max_tokens": self._recipe.max_tokens, **asdict(self._design)}
        if others := [
            f"{key} {stored[key]}, not {wanted[key]}" for key in stored if stored[key] != wanted[key]
        ]:
            raise InputError(f"The model in {self._trained} has {'; '.join(others)}. Make the recipe agree.")
