"""Sampling the tokens of a batch of stories."""

from collections.abc import Sequence

import numpy as np
import torch

from longloom.trainer.decoding.cache import CachedDecoder
from longloom.trainer.decoding.nucleus import sample_nucleus
from longloom.trainer.models.encoder_decoder import EncoderDecoder
from longloom.trainer.models.packing import Packed, to_device
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.story_layout import StoryLayout


def sample_stories(
    body: EncoderDecoder,
    layout: StoryLayout,
    sources: Sequence[Sequence[int]],
    sampling: Sampling,
    randoms: Sequence[np.random.Generator],
) -> list[list[int]]:
    """For each source, the tokens after the opening `<s>`, with the end token if it came in time.

    `<dis>` is forced after `<sen>` and allowed nowhere else. No other rule is applied.
    """
    device = body.shared.weight.device
    decoder = CachedDecoder(body, to_device(Packed.of(sources), device))
    for token in layout.opening:
        states = decoder.advance(torch.full((len(sources),), token, device=device))
    written: list[list[int]] = [[] for _ in sources]
    active = list(range(len(sources)))
    for left in reversed(range(min(sampling.max_tokens, body.shape.max_position_embeddings) - 1)):
        free = [place for place, row in enumerate(active) if written[row][-1:] != [layout.sen]]
        logits = body.output.logits(states[free])
        logits[:, layout.dis] = -torch.inf
        tokens = torch.full((len(active),), layout.dis, device=device)
        tokens[free] = sample_nucleus(
            logits, sampling.top_p, sampling.temperature, [randoms[active[p]] for p in free]
        )
        for row, token in zip(active, tokens.tolist(), strict=True):
            written[row].append(token)
        going = [place for place, row in enumerate(active) if written[row][-1] != layout.vocabulary.end]
        if not going or not left:
            break
        if len(going) < len(active):
            decoder.keep(torch.tensor(going, device=device))
            active, tokens = [active[place] for place in going], tokens[going]
        states = decoder.advance(tokens)
    return written
