"""The HINT task: post-training with all three losses, or fine-tuning with the first alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.corpus.teacher_cache import TeacherCache
from longloom.data_shards.parallel_map import ParallelMap
from longloom.data_shards.text.perturbations import KINDS, Kind
from longloom.errors import InputError
from longloom.keys import key
from longloom.storage.locations import locate
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.hint.card import HeadsRead
from longloom.trainer.tasks.hint.examples import StoryExample, examples_of
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tasks.hint.text_task import TextTask
from longloom.trainer.tasks.task import Report, Workload, rows_read


@dataclass
class HintLosses:
    order_weight: float = key(0.0, "λ1, the weight of the order loss. At 0 its head is frozen.", ge=0)
    similarity_weight: float = key(0.0, "λ2, the same for the similarity loss.", ge=0)
    margin: float = key(0.1, "Δ, within which a predicted similarity counts as right.", ge=0, le=1)
    head_rate: float = key(1.0, "The heads' learning rate, as a multiple of `lr`.", gt=0)
    heads_read: HeadsRead = key("markers", "The states at the `markers`, or each sentence's `means`.")
    negatives: list[Kind] = key(list(KINDS), "The kinds that are drawn, each equally often.")
    unshuffled_weight: float = key(1.0, "What a text in its right order counts for in the order loss.", ge=0)

    @property
    def terms(self) -> dict[str, float]:
        """Equation 11. Each head's mean |logit| is logged too, so that a dead head shows."""
        terms = {"loss_lm": 1.0}
        for head, weight in (("order", self.order_weight), ("similarity", self.similarity_weight)):
            if weight:
                terms |= {f"loss_{head}": weight, f"{head}_logit": 0.0}
        return terms


@dataclass
class HintKeys:
    hint: HintLosses = key(HintLosses)


class HintTask(TextTask):
    Keys = HintKeys

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        super().__init__(recipe, corpus, checkpoint)
        self.terms = self.keys.hint.terms
        if "loss_order" in self.terms and "shuffle" not in self.keys.hint.negatives:
            raise InputError(
                "The order loss learns from shuffled texts, and hint.negatives draws none. Add shuffle to "
                "it, or give hint.order_weight=0."
            )
        if len(self.terms) > 1 and self.heads_read != self.keys.hint.heads_read:
            self.heads_read = self.keys.hint.heads_read
            self._heads = None  # What they have learnt holds for the other input.
        self._cache: TeacherCache | None = None
        if self.uses_teacher(recipe):
            root = locate(recipe.cache) if recipe.cache else None
            self._cache = TeacherCache(corpus, self.teacher, root, recipe.device)

    @classmethod
    def uses_teacher(cls, recipe: Recipe) -> bool:
        return bool(recipe.keys(HintKeys).hint.similarity_weight)

    @classmethod
    def workload(cls, recipe: Recipe, record_tokens: float) -> Workload:
        has_negatives = len(recipe.keys(HintKeys).hint.terms) > 1
        return Workload(min(record_tokens, recipe.max_tokens) * (2 if has_negatives else 1))

    def fill_caches(
        self, shards: Sequence[Shard], report: Report, parallel_map: ParallelMap | None = None
    ) -> None:
        if self._cache:
            self._cache.fill(shards, report, parallel_map, only=rows_read(self.recipe, self.corpus, shards))

    def prefetch(self, shards: Iterable[Shard]) -> None:
        if self._cache:
            self._cache.prefetch(shards)

    @property
    def negatives(self) -> int:
        return int(len(self.terms) > 1) + super().negatives

    def examples(self, draw: Draw) -> list[StoryExample]:
        vectors = None
        if self._cache:
            vectors = self._cache.vectors(draw.entry), self._cache.vectors(draw.neighbour or draw.entry)
        return examples_of(
            draw,
            self.layout,
            order="loss_order" in self.terms,
            vectors=vectors,
            kinds=self.keys.hint.negatives,
            unshuffled_weight=self.keys.hint.unshuffled_weight,
        )

    def build_model(self) -> HintModel:
        model = super().build_model()
        model.margin = self.keys.hint.margin
        model.heads.rate_factor = self.keys.hint.head_rate
        return model
