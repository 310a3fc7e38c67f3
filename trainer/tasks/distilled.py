"""What a task with the key `distil` learns from: the corpus's sources, with a teacher's translations."""

from functools import cached_property

from longloom.data_shards.corpus import Corpus, Record
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.corpus.translation_cache import TranslationCache
from longloom.errors import InputError
from longloom.storage.hub import is_commit, pinned, split_revision
from longloom.storage.identity import UNKNOWN_FOLDER, is_folder, mark_of, model_identity
from longloom.storage.locations import locate
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import Card, locate_model, stored_identity


class Distilled:
    def __init__(self, recipe: Recipe, corpus: Corpus) -> None:
        self._recipe, self._corpus = recipe, corpus

    def record(self, draw: Draw) -> Record:
        """Without `distil`, the record as it is."""
        if not self._recipe.distil:
            return draw.record
        return draw.record | {"target": self.cache.sentences(draw.entry)}

    @cached_property
    def teacher(self) -> str:
        """One on the hub has its commit, so that every node takes the same."""
        name = self._recipe.distil or ""
        if is_folder(name) or name.startswith("/") or ":/" in name or is_commit(split_revision(name)[1]):
            return name
        try:
            find_backbone(name, weights=False)
        except InputError as error:
            raise InputError(f"distil: {error}".replace("The backbone", "The model")) from None
        return pinned(name)

    @cached_property
    def cache(self) -> TranslationCache:
        root = locate(self._recipe.cache) if self._recipe.cache else None
        return TranslationCache(self._corpus, f"{self._mark()} {self._corpus.languages}", root)

    def _mark(self) -> str:
        """The same wherever the teacher lies. Tuning changes how a model decodes, and not its identity."""
        own = stored_identity(self.teacher)
        if own:
            decoding = getattr(Card.read(locate_model(self.teacher)), "decoding", None)
            return f"{mark_of(own)} {decoding!r}"
        mark = mark_of(model_identity(self.teacher))
        if mark == UNKNOWN_FOLDER or ":/" in self.teacher:
            raise InputError(
                f"distil: there is no model in {self.teacher}. Name a translator that every worker can reach."
            )
        return mark
