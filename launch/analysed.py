"""The model and the corpus that `probe` and `analyse` are given."""

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.errors import InputError
from longloom.data_shards.locations import absolute
from longloom.eval.request import check_split, warn_of_other_style
from longloom.launch.run_record import RunRecord
from longloom.launch.spinner import waiting
from longloom.trainer.allocator import keep_freed_memory
from longloom.trainer.decoding.storyteller import Storyteller
from longloom.trainer.models.card import StoryCard, locate_model
from longloom.trainer.recipe import PLAN_AND_WRITE
from longloom.trainer.tasks.task import task_class


@waiting("Loading the model")
def open_model(model: str, device: str, precision: str) -> tuple[Storyteller, RunRecord | None]:
    folder = absolute(locate_model(model))
    if StoryCard.read(folder).task == PLAN_AND_WRITE:
        raise InputError(
            f"{model} reads a story only together with that story's keywords. Name another model."
        )
    keep_freed_memory()
    return Storyteller.load(folder, device=device, precision=precision), RunRecord.of_model(folder)


def open_corpus(path: str, split: str, *tellers: Storyteller) -> Corpus:
    corpus = Corpus(absolute(path))
    task_class(tellers[0].card.task, corpus)
    check_split(corpus, split)
    warn_of_other_style(corpus, *(teller.card.conventions for teller in tellers))
    return corpus
