"""The model and the corpus that `probe` and `analyse` are given."""

import logging

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.eval.evaluators.request import warn_of_other_style
from longloom.launch.tracking.run_record import RunRecord
from longloom.plugins import Allowed
from longloom.progress import waiting
from longloom.storage.locations import absolute
from longloom.trainer.allocator import keep_freed_memory
from longloom.trainer.record.card import locate_model
from longloom.trainer.record.overlap import check_held_out, check_split
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.storyteller import Storyteller
from longloom.trainer.tasks.task import check_corpus_kind, task_class

log = logging.getLogger(__name__)


@waiting("Loading the model")
def open_model(
    model: str, device: str, precision: str, plugins: Allowed = ()
) -> tuple[Storyteller, RunRecord | None]:
    folder = absolute(locate_model(model))
    card = StoryCard.read(folder).with_plugins(plugins, folder)
    reason = getattr(task_class(card.task), "why_no_likelihood", "")
    if reason:
        raise InputError(f"{model} cannot be probed or analysed: {reason}. Name another model.")
    keep_freed_memory()
    return Storyteller.load(folder, device=device, precision=precision, plugins=plugins), RunRecord.of_model(
        folder
    )


def open_corpus(path: str, split: str, *tellers: Storyteller) -> Corpus:
    corpus = Corpus(absolute(path))
    check_corpus_kind(tellers[0].card.task, corpus)
    check_split(corpus, split)
    warn_of_other_style(corpus, *(teller.card.conventions for teller in tellers))
    return corpus


def count_trained_on(model: str, corpus: Corpus, split: str, limit: int | None) -> dict[str, int]:
    """Refuses a held-out split of which the model was trained on too much."""
    overlap = check_held_out(absolute(locate_model(model)), corpus, split, limit)
    if overlap.trained_on and split != "train":
        log.warning("%s", overlap)
    return overlap.counts()
