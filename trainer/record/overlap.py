"""How much of a held-out split a model was trained on. All that measures a model on a split asks here."""

import logging
from dataclasses import dataclass
from pathlib import Path

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.storage.locations import Location
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import CARD, locate_model
from longloom.trainer.record.trained_on import TrainedOn

log = logging.getLogger(__name__)

TOLERATED_SHARE = 0.01
PREPARE_TOGETHER = (
    "For figures on a whole split, use the model's own corpus, or train on one that was prepared with these "
    "records as --val or --test."
)


@dataclass(frozen=True)
class Overlap:
    """Of a model's training texts with the first `records` records of a split."""

    model: Location
    corpus: Corpus
    split: str
    records: int
    trained_on: list[int]
    """The indices of those that the model was trained on, near-copies included."""
    is_complete: bool
    """False if the model does not know all of its training texts, so that there may be more."""

    @classmethod
    def find(cls, model: Location, corpus: Corpus, split: str, limit: int | None) -> "Overlap":
        """`model` is a model's own folder, as `locate_model` gives it."""
        available = sum(shard.count for shard in corpus.shards(split))
        size = min(available, limit or available)
        # `prepare` compared all 6-grams. A model keeps a sample of them, which must not overrule that.
        cleared = corpus.fingerprint if corpus.splits_are_apart and split != "train" else ""
        known = TrainedOn.read(model)
        found = known.find(corpus.records(split, size), apart_from=cleared)
        return cls(model, corpus, split, size, found, known.is_complete)

    @property
    def is_too_large(self) -> bool:
        return self.split != "train" and len(self.trained_on) > TOLERATED_SHARE * self.records

    @property
    def is_total(self) -> bool:
        return 0 < len(self.trained_on) == self.records

    def counts(self) -> dict[str, int]:
        if self.is_complete:
            return {"trained_on": len(self.trained_on)}
        known = {"trained_on": len(self.trained_on)} if self.trained_on else {}
        return known | {"unknown_if_trained_on": self.records - len(self.trained_on)}

    def __str__(self) -> str:
        return (
            f"The model in {self.model} was trained on {len(self.trained_on)} of {self.records} records of "
            f"the {self.split} split of {self.corpus.path}, or on near-copies of them."
        )


def check_split(corpus: Corpus, split: str) -> None:
    if not any(shard.count for shard in corpus.shards(split)):
        raise InputError(f"The {split} split of {corpus.path} is empty. Choose another --split.")


def check_held_out(model: Location, corpus: Corpus, split: str, limit: int | None) -> Overlap:
    """Refuse a validation or test split of which the model was trained on over 1%."""
    overlap = Overlap.find(model, corpus, split, limit)
    if overlap.is_too_large:
        raise InputError(f"{overlap} Figures on them would flatter it. {PREPARE_TOGETHER}")
    return overlap


def origin_of(recipe: Recipe) -> Location | None:
    """The Longloom model whose weights a new run starts from, which may also be named as its backbone."""
    if recipe.init:
        return locate_model(recipe.init)
    backbone = Path(recipe.backbone)
    return backbone if recipe.pretrained and (backbone / CARD).is_file() else None


def check_origin(recipe: Recipe, corpus: Corpus) -> None:
    """Before a new run: the held-out records that it will have to leave out, as its origin has seen them."""
    origin = origin_of(recipe)
    if origin is None:
        return
    limits = {"val": recipe.validation_limit}
    if recipe.evaluation.actors:
        limits.setdefault(recipe.evaluation.split, recipe.evaluation.limit)
    for split, limit in limits.items():
        overlap = Overlap.find(origin, corpus, split, limit)
        if overlap.is_too_large and overlap.is_total:
            raise InputError(
                f"{overlap} So none is left to measure this run on. Prepare this corpus with other records "
                f"as --{split}, or start from another model."
            )
        if overlap.is_too_large:
            log.warning("%s This run's figures leave them out.", overlap)
