"""The HINT task: post-training with all three losses, or fine-tuning with the first alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from longloom.data_shards.corpus import Corpus, Shard
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.corpus.teacher_cache import TeacherCache
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError
from longloom.storage.identity import shareable_name
from longloom.storage.locations import locate
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.loading import Shape, body_to_train, open_backbone
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import Objectives, Recipe
from longloom.trainer.record.card import StoryCard, find_model
from longloom.trainer.tasks.coverage import Coverage
from longloom.trainer.tasks.hint.examples import Example, collate, examples_of
from longloom.trainer.tasks.hint.files import read_heads, write_hint
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.hint.model import HintBatch, HintModel
from longloom.trainer.tasks.task import check_window, in_micro_batches, rows_read


def hint_terms(objectives: Objectives) -> dict[str, float]:
    """Equation 11. Each head's mean |logit| is logged too, so that a dead head shows."""
    terms = {"loss_lm": 1.0}
    for head, weight in (("order", objectives.order_weight), ("similarity", objectives.similarity_weight)):
        if weight:
            terms |= {f"loss_{head}": weight, f"{head}_logit": 0.0}
    return terms


class HintTask:
    corpus_kinds: ClassVar[tuple[str, ...]] = ("stories", "books")

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        self._recipe, self._corpus = recipe, corpus
        self.terms = hint_terms(recipe.hint)
        self._teacher = recipe.teacher or corpus.teacher
        self._cache: TeacherCache | None = None
        if recipe.hint.similarity_weight:
            root = locate(recipe.cache) if recipe.cache else None
            self._cache = TeacherCache(corpus, self._teacher, root, recipe.device)

        trained = checkpoint or (find_model(recipe.init) if recipe.init else None)
        if trained:
            StoryCard.read(trained)  # Refuses a model of another task, or of a newer release.
        self._is_fresh = not trained and not recipe.pretrained
        self._folder = trained or (
            None if recipe.backbone == "random" else find_backbone(recipe.backbone, not self._is_fresh)
        )
        if self._folder is None:
            size, vocabulary = recipe.random_model, Vocabulary.of_bytes()
            size.check()
            self._shape: Shape = Architecture.of_size(
                size.width, size.layers, size.heads, len(vocabulary), recipe.max_tokens
            )
        else:
            self._shape, vocabulary = open_backbone(
                self._folder, trained=bool(trained), weights=not self._is_fresh
            )
        if len(vocabulary) > self._shape.vocab_size:
            raise InputError(
                f"The model in {self._folder} has {self._shape.vocab_size} embeddings for {len(vocabulary)} "
                "tokens, and HINT needs <mask>. Name a pre-trained BART, not a summarisation model."
            )
        self._heads = read_heads(trained, self._shape) if trained else None
        check_window(recipe, self._shape.max_position_embeddings)
        self.layout = StoryLayout(vocabulary, recipe.max_tokens, corpus.conventions.language)

    @staticmethod
    def batch_parts(recipe: Recipe, corpus: Corpus) -> dict[str, int]:
        return {"": recipe.batch}

    def fill_caches(
        self,
        shards: Sequence[Shard],
        report: Callable[[float, float], None],
        parallel_map: ParallelMap | None = None,
    ) -> None:
        if self._cache:
            self._cache.fill(shards, report, parallel_map, only=rows_read(self._recipe, self._corpus, shards))

    def prefetch(self, shards: Iterable[Shard]) -> None:
        if self._cache:
            self._cache.prefetch(shards)

    def coverage(self, draw: Draw) -> Coverage:
        return self.layout.coverage(draw.entry.record["prompt"], draw.entry.record["sentences"])

    def examples(self, draw: Draw) -> list[Example]:
        vectors = None
        if self._cache:
            vectors = self._cache.vectors(draw.entry), self._cache.vectors(draw.neighbour or draw.entry)
        return examples_of(draw, self.layout, order="loss_order" in self.terms, vectors=vectors)

    def micro_batches(self, draws: Sequence[Draw]) -> list[HintBatch]:
        groups = in_micro_batches(draws, self._recipe)
        return [collate([example for draw in group for example in self.examples(draw)]) for group in groups]

    def empty_batch(self) -> HintBatch:
        return collate([Example(self.layout.story("", []), human=False)])

    def build_model(self) -> HintModel:
        seed, dropout = self._recipe.seed, self._recipe.dropout
        body = body_to_train(self._folder, self._shape, seed=seed, dropout=dropout, fresh=self._is_fresh)
        body.recompute_activations(self._recipe.activation_checkpointing)
        model = HintModel(body, self._recipe.hint.margin)
        if self._heads:
            model.heads.load_state_dict(self._heads)
        model.heads.train_only(self.terms)
        return model

    def save_model(self, state: Mapping[str, Tensor], step: int, folder: Path) -> None:
        write_hint(folder, state, self._shape, self.layout.vocabulary)
        StoryCard(
            task=self._recipe.task,
            step=step,
            corpus_fingerprint=self._corpus.fingerprint,
            conventions=self._corpus.conventions,
            teacher=shareable_name(self._teacher),
            max_tokens=self._recipe.max_tokens,
            sampling=self._recipe.sampling,
            metrics=self._recipe.evaluation.metrics,
        ).with_settings_of(self._recipe).write(folder)
