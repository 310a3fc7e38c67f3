"""An objective against repetition: a sentence that says again what the story has said must be unlikely."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from longloom.data_shards.text.perturbations import repeated_sentence
from longloom.keys import key
from longloom.trainer.tasks.objective import Objective, Predictions, Source


class Repetition(Objective):
    class Keys(Objective.Keys):
        weight: float = key(0.1, "The objective's weight in the loss. At 0 it is only logged.", ge=0)
        margin: float = key(1.0, "A repeat's loss must exceed its story's by so many nats a token.", ge=0)

    @staticmethod
    def negative(story: Source, keys: Any) -> Sequence[str] | None:
        """The story up to a random sentence, and then one of those sentences, or the prompt, again."""
        random = story.random
        earlier = story.sentences[: int(random.integers(len(story.sentences) + 1))]
        again = repeated_sentence(story.prompt, earlier, random)
        return [*earlier, again] if again else None

    def count(self, batch: Any) -> int:
        return batch.counts["stories"]

    def forward(self, predictions: Predictions) -> Tensor:
        """max(0, margin + ℓ(story) - ℓ(repeat)) for each story, where ℓ is the mean loss of a token.

        ℓ(story) takes no gradient. Unlikelihood, -log(1 - p), would punish most the tokens that are certain
        in any sentence, such as the rest of a word. This leaves them alone.
        """
        assert predictions.negatives is not None
        with torch.no_grad():
            story, _ = _mean_losses(predictions)
        repeat, exists = _mean_losses(predictions.negatives)
        return (self.keys.margin + story - repeat).relu() * exists


def _mean_losses(predictions: Predictions) -> tuple[Tensor, Tensor]:
    """For each sequence of the batch, the mean loss of its predictions, and whether it has any."""
    losses = predictions.losses()
    zeros = losses.new_zeros(len(predictions.batch.target.lengths))
    counts = zeros.index_add(0, predictions.texts, torch.ones_like(losses))
    return zeros.index_add(0, predictions.texts, losses) / counts.clamp(min=1), counts > 0
