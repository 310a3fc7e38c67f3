"""Sequence-level distillation (Kim and Rush, 2016): a teacher translates the sources that a run will read."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.translation_cache import Documents
from longloom.data_shards.parallel_map import ParallelMap
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.distilled import Distilled
from longloom.trainer.tasks.pretrained_translation.opening import open_translator
from longloom.trainer.tasks.task import Report, rows_read


def translate_sources(
    recipe: Recipe, corpus: Corpus, shards: Sequence[Shard], report: Report, parallel_map: ParallelMap | None
) -> None:
    """The validation records too. On the references, the loss would rise as the student grows sure."""
    distilled = Distilled(recipe, corpus)
    languages = "-".join(corpus.languages) or None
    translate = partial(_translate, distilled.teacher, languages, recipe.device)
    try:
        distilled.cache.fill(rows_read(recipe, corpus, shards), translate, report, parallel_map or map)
    finally:
        _teacher.cache_clear()


def _translate(name: str, languages: str | None, device: str, documents: Documents) -> Documents:
    teacher = _teacher(name, languages, device)
    return [document.sentences for document in teacher.decode(documents, teacher.decoding)]


@lru_cache(maxsize=1)
def _teacher(name: str, languages: str | None, device: str) -> Any:
    return open_translator(name, languages=languages, device=device)
