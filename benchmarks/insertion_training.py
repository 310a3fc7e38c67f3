"""The case `train` of `bench insertion`: Big BIRD's step beside `torch.nn.Transformer`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from longloom.benchmarks import flops, workloads
from longloom.benchmarks.bare_loop import BareLoop
from longloom.benchmarks.peers.torch_transformer import PaddedInsertion
from longloom.benchmarks.timing import (
    OURS,
    STOCK,
    Measurement,
    OnProgress,
    Setup,
    Timer,
)
from longloom.trainer.backbones.packing import within_budget
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.translation.card import BIG_BIRD
from longloom.trainer.tasks.translation.examples import (
    TranslationExample,
    collate,
)
from longloom.trainer.tasks.translation.model import (
    InsertionModel,
    TranslationBatch,
)

Parts = Sequence[Sequence[TranslationExample]]
"""A batch's documents, and its sentences."""


class InsertionTrainer:
    """One side of `train`. Its weights are random, which costs a step nothing."""

    def __init__(self, stock: bool, recipe: Recipe, vocabulary: int, sample: Sequence[Parts] = ()) -> None:
        """Our step is compiled for the sample, if there is one."""
        model = workloads.random_translation_model(BIG_BIRD, recipe, vocabulary)
        assert isinstance(model, InsertionModel)
        self._stock, self._recipe, self._shape = stock, recipe, model.body.shape
        self._loop = BareLoop(PaddedInsertion(model) if stock else model, recipe, {model.term: 1.0}, stock)
        if sample and not stock:
            self._loop.compile([batch for parts in sample for batch in self._batches(parts)])

    def loss_without_dropout(self, work: Parts) -> float:
        return self._loop.loss_without_dropout(self._batches(work))

    def measure(self, work: Parts) -> Measurement:
        batches = self._batches(work)
        self._loop.step(batches)
        total = 0
        for batch in batches:
            sources, targets = batch.source.lengths, batch.target.lengths
            if self._stock:
                sources, targets = flops.padded(sources), flops.padded(targets)
            total += flops.forward(self._shape, sources, targets, len(batch.rows), slots=True)
        return Measurement(sum(batch.counts["tokens"] for batch in batches), flops.TRAINING * total)

    def _batches(self, parts: Parts) -> list[TranslationBatch]:
        """Both sides cut micro-batches alike, but the peer never pads a sentence to a document's length."""
        budget, most = self._recipe.micro_batch_tokens, self._recipe.micro_batch
        groups = parts if self._stock else [[example for part in parts for example in part]]
        runs = (run for group in groups for run in within_budget(group, lambda e: e.tokens, budget, most))
        return [collate(run, InsertionModel.term) for run in runs]


def time_training(
    setup: Setup,
    recipe: Recipe,
    batches: Sequence[Parts],
    vocabulary: int,
    compile: bool,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """The first batch warms up."""
    sample = batches if compile else []
    makers = {
        side: partial(InsertionTrainer, side == STOCK, recipe, vocabulary, sample) for side in (OURS, STOCK)
    }
    with Timer(setup, makers) as timer:
        losses = timer.agree("loss_without_dropout", batches[0])
        return timer.run(batches, "tokens", on_progress) | {"first_loss": losses, "batch": recipe.batch}
