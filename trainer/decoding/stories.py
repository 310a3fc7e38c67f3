"""Sampling the tokens of a batch of stories."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch

from longloom.trainer.decoding.cache import CachedDecoder
from longloom.trainer.decoding.nucleus import sample_nucleus
from longloom.trainer.decoding.stock_cache import StockDecoder
from longloom.trainer.models.backbone import Body
from longloom.trainer.models.encoder_decoder import EncoderDecoder
from longloom.trainer.models.packing import Packed, to_device
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.story_layout import StoryLayout


def sample_stories(
    body: Body,
    layout: StoryLayout,
    sources: Sequence[Sequence[int]],
    sampling: Sampling,
    randoms: Sequence[np.random.Generator],
) -> list[list[int]]:
    """For each source, the tokens after the opening, with the end token if it came in time.

    `<dis>` is forced after `<sen>` and allowed nowhere else. No other rule is applied. All rows keep to one
    position, so in a decoder-only model some still read their prompts while others write.
    """
    device = body.output.weight.device
    packed = to_device(Packed.of(sources), device)
    decoder = CachedDecoder(body, packed) if isinstance(body, EncoderDecoder) else StockDecoder(body, packed)
    given = [
        [*(source if layout.vocabulary.frame.decoder_only else []), *layout.opening] for source in sources
    ]
    wanted = min(sampling.max_tokens, body.shape.max_position_embeddings)
    most = [layout.target_limit(source, wanted) - len(layout.opening) + 1 for source in sources]
    common = min(map(len, given))
    states = decoder.feed(torch.tensor([tokens[:common] for tokens in given], device=device))
    forced = [deque(tokens[common:]) for tokens in given]
    unread = [len(tokens) for tokens in forced]
    fed: list[list[int]] = [[] for _ in sources]
    active = list(range(len(sources)))

    def goes_on(row: int) -> bool:
        written = len(fed[row]) - unread[row]
        return written <= 0 or (written < most[row] and fed[row][-1] != layout.vocabulary.end)

    while True:
        free = [place for place, row in enumerate(active) if not forced[row]]
        logits = body.output.logits(states[free])
        logits[:, layout.dis] = -torch.inf
        drawn = sample_nucleus(
            logits, sampling.top_p, sampling.temperature, [randoms[active[p]] for p in free]
        )
        for place, token in zip(free, drawn.tolist(), strict=True):
            forced[active[place]] += [token, layout.dis] if token == layout.sen else [token]
        for row in active:
            fed[row].append(forced[row].popleft())
        going = [place for place, row in enumerate(active) if goes_on(row)]
        if not going:
            return [tokens[skipped:] for tokens, skipped in zip(fed, unread, strict=True)]
        if len(going) < len(active):
            decoder.keep(torch.tensor(going, device=device))
            active = [active[place] for place in going]
        states = decoder.feed(torch.tensor([fed[row][-1:] for row in active], device=device))
