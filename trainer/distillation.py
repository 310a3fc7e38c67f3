"""Sequence-level distillation (Kim and Rush, 2016): a teacher translates the sources that a run will read."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.translation_cache import Documents
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.distilled import Distilled
from longloom.trainer.tasks.pretrained_translation.opening import is_pretrained, open_translator
from longloom.trainer.tasks.task import Report, rows_read
from longloom.trainer.tasks.translation.translator import counts_of

log = logging.getLogger(__name__)


def translate_sources(
    recipe: Recipe, corpus: Corpus, shards: Sequence[Shard], report: Report, parallel_map: ParallelMap | None
) -> None:
    """The validation records too. On the references, the loss would rise as the student grows sure."""
    distilled = Distilled(recipe, corpus)
    name, languages = distilled.teacher, "-".join(corpus.languages) or None
    counts = Counter[str]()

    def translate(parts: Iterable[Documents]) -> Iterator[Documents]:
        _check_languages(name, languages)
        work = partial(_translate, name, languages, recipe.device)
        for documents, own in (parallel_map or map)(work, parts):
            counts.update(own)
            yield documents

    try:
        distilled.cache.fill(rows_read(recipe, corpus, shards), translate, report)
    finally:
        _teacher.cache_clear()
    passages = counts.pop("passages", 0)
    faults = ", ".join(f"{kind.replace('_', ' ')}: {count}" for kind, count in counts.items() if count)
    if faults:
        log.warning("The student also learns the teacher's faults in its %d passages (%s).", passages, faults)


def _check_languages(name: str, languages: str | None) -> None:
    """`translate` only warns of a doubtful pair, since its user reads the output. Nobody reads a cache."""
    from longloom.trainer.backbones.translators.families import read_family

    if is_pretrained(name):
        doubt = read_family(find_backbone(name, weights=False), languages).doubt
        if doubt:
            raise InputError(f"distil: {doubt}")


def _translate(
    name: str, languages: str | None, device: str, documents: Documents
) -> tuple[Documents, dict[str, int]]:
    teacher = _teacher(name, languages, device)
    translated = teacher.decode(documents, teacher.decoding)
    return [document.sentences for document in translated], counts_of(translated)


@lru_cache(maxsize=1)
def _teacher(name: str, languages: str | None, device: str) -> Any:
    return open_translator(name, languages=languages, device=device)
