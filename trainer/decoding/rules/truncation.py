"""Rules that forbid the unlikely tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from longloom.keys import key
from longloom.trainer.decoding.rules.draft import Draft


@dataclass
class TopK:
    """Fan et al. (2018). Tokens that tie with the last of the k stay too."""

    k: int = key(50, "How many of the likeliest tokens may be drawn.", ge=1)

    comes_last = True

    def __call__(self, logits: Tensor, drafts: Sequence[Draft]) -> Tensor:
        least = logits.topk(min(self.k, logits.shape[-1])).values[:, -1:]
        return logits.masked_fill_(logits < least, -torch.inf)

    def in_transformers(self) -> dict[str, float]:
        return {"top_k": self.k}


@dataclass
class MinP:
    """Nguyen et al. (2024). The probabilities that it compares are those after the temperature."""

    p: float = key(0.1, "The least probability of a token, as a share of the likeliest one's.", gt=0, le=1)

    comes_last = True

    def __call__(self, logits: Tensor, drafts: Sequence[Draft]) -> Tensor:
        least = logits.amax(-1, keepdim=True) + drafts[0].temperature * math.log(self.p)
        return logits.masked_fill_(logits < least, -torch.inf)

    def in_transformers(self) -> dict[str, float]:
        return {"min_p": self.p}
