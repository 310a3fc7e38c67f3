"""What a user might write."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

import longloom


def cross_entropy(predictions):
    return F.cross_entropy(predictions.logits, predictions.labels, reduction="none")


class ParityProbe(longloom.Objective):
    """Has weights of its own, and reads the model's too."""

    class Keys(longloom.Objective.Keys):
        entropy: float = longloom.key(0.1, ge=0)

    def __init__(self, keys, width):
        super().__init__(keys, width)
        self.probe = nn.Linear(width, 2)

    def forward(self, predictions):
        parity = F.cross_entropy(self.probe(predictions.states), predictions.labels % 2, reduction="none")
        return parity + self.keys.entropy * predictions.logits.logsumexp(-1)


@dataclass
class Bytes:
    inputs: torch.Tensor
    labels: torch.Tensor
    counts: dict


class Bigram(longloom.TaskModel):
    def __init__(self, width):
        super().__init__(width)
        self.embedding = nn.Embedding(256, width)
        self.output = nn.Linear(width, 256)

    def forward(self, batch):
        states = self.embedding(batch.inputs)
        logits = self.output(states)
        predictions = longloom.Predictions(states, batch.labels, batch.labels * 0, lambda _: logits)
        loss = F.cross_entropy(logits, batch.labels, reduction="sum")
        return {"loss_bytes": loss} | self.objective_sums(predictions)


class NextByte(longloom.Task):
    class Keys:
        width: int = longloom.key(8, ge=1)
        note: str = longloom.key("", free=True)

    terms = {"loss_bytes": 1.0}  # noqa: RUF012

    @staticmethod
    def new_model(keys):
        return Bigram(keys.width)

    def batch(self, draws):
        texts = [" ".join(draw.record["sentences"]).encode() for draw in draws]
        inputs = torch.tensor([byte for text in texts for byte in text[:-1]])
        labels = torch.tensor([byte for text in texts for byte in text[1:]])
        return Bytes(inputs, labels, {"loss_bytes": len(labels), "predictions": len(labels)})


class Backwards(longloom.TextTask):
    class Keys:
        sentences: int = 2

    default_metrics = ("ppl", "b-1", "tests.plugins.own_code:letters")

    @staticmethod
    def texts(record, keys):
        return record["prompt"], record["sentences"][::-1][: keys.sentences]


def letters(sample):
    return len(sample.text)


def only_a(logits, drafts):
    """Five times the letter a, and then the end."""
    forced = torch.full_like(logits, -torch.inf)
    for row, draft in enumerate(drafts):
        is_done = len(draft.decode(draft.tokens)) >= 5
        forced[row, draft.end_of_story if is_done else draft.encode("a")[0]] = 0
    return forced
