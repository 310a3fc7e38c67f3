"""An objective of your own: unlikelihood training against repetition (Welleck et al., 2020).

From this folder, add it to any task:

    longloom train tiny/hint data=CORPUS out=RUN objectives=objective:Unlikelihood unlikelihood.weight=0.5

Or, with a corpus of stories: python objective.py CORPUS RUN
"""

import sys

import torch

import longloom


class Unlikelihood(longloom.Objective):
    """Lowers the probability of the tokens that a text has just used, unless one is the right next token."""

    class Keys(longloom.Objective.Keys):
        window: int = longloom.key(16, "How many of the preceding tokens count as just used.", ge=1)

    def forward(self, predictions: longloom.Predictions) -> torch.Tensor:
        labels, texts = predictions.labels, predictions.texts
        rows = torch.arange(len(labels), device=labels.device)

        # [predictions, window]: the rows that come just before each row, and which of them count.
        earlier = rows[:, None] - torch.arange(1, self.keys.window + 1, device=labels.device)
        exists = earlier >= 0
        earlier = earlier.clamp(min=0)
        counts = exists & (texts[earlier] == texts[:, None]) & (labels[earlier] != labels[:, None])

        # [predictions, vocabulary]: each such token once, however often it was used.
        probabilities = predictions.logits.softmax(-1)
        used = torch.zeros_like(probabilities).scatter_add(1, labels[earlier], counts.float()) > 0
        return -((1 - probabilities).clamp(min=1e-5).log() * used).sum(-1)


if __name__ == "__main__":
    corpus, out = sys.argv[1:]
    keys = {"unlikelihood.weight": 0.5, "evaluation.metrics": ["ppl", "lr-2"]}
    print(
        longloom.train("tiny/hint", data=corpus, out=out, objectives=[Unlikelihood], cluster="none", **keys)
    )
