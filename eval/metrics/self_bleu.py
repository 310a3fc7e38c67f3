"""Self-BLEU (Zhu et al., 2018): the mean of each text's sentence BLEU, with all the others as references.

Texygen reads every other text for each one. But an n-gram's matches are clipped by its highest count in any
one reference, so only its keenest users matter, and one pass over the texts finds those.

The texts' scores depend on one another, so their spread gives only half the variance. The interval and the
paired test come from leaving each text out, also as a reference. That errs a little on the wide side.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.text.ngrams import count_ngrams
from longloom.eval.metrics.definition import Definition, MetricRows, Rows, Scale, SetStatistics
from longloom.eval.metrics.texts import Stories
from longloom.eval.metrics.tokens import Tokens

ORDER = 4
_EPSILON = 0.1  # The matches of an order that has none: NLTK's smoothing `method1`, which Texygen uses.

_Losses = dict[int, list[int]]
"""By another text, the matches of each order that a text would lose without it."""


def sentence_bleu(matches: Sequence[int], length: int, reference_length: int) -> float:
    if not matches[0]:
        return 0.0
    precisions = [(hits or _EPSILON) / max(1, length - order) for order, hits in enumerate(matches)]
    log_brevity_penalty = min(0.0, 1 - reference_length / length)
    return math.exp(log_brevity_penalty + math.fsum(map(math.log, precisions)) / ORDER)


def _count_matches(texts: Sequence[Tokens]) -> tuple[list[list[int]], list[_Losses]]:
    """Each text's clipped matches of each order in the other texts, and which of them it owes to one."""
    matches = [[0] * ORDER for _ in texts]
    losses: list[_Losses] = [defaultdict(lambda: [0] * ORDER) for _ in texts]
    for order in range(ORDER):
        users = defaultdict(list)
        for text, tokens in enumerate(texts):
            for ngram, count in count_ngrams(tokens, order + 1).items():
                users[ngram].append((count, text))
        for counts in users.values():
            if len(counts) == 1:
                continue
            keenest = [*sorted(counts, reverse=True)[:3], (0, -1)]
            for count, text in counts:
                (most, other), (next_most, _), *_ = (user for user in keenest if user[1] != text)
                matches[text][order] += min(count, most)
                if next_most < min(count, most):
                    losses[text][other][order] += min(count, most) - next_most
    return matches, losses


def _closest_others(lengths: Sequence[int]) -> list[list[int]]:
    """For each text, the two others that are closest to it in length. Of two as close, the shorter first."""
    by_length = defaultdict(list)
    for text, length in enumerate(lengths):
        by_length[length].append(text)
    distinct = sorted(by_length)
    found = []
    for text, length in enumerate(lengths):
        place = bisect_left(distinct, length)
        near = sorted(distinct[max(0, place - 2) : place + 3], key=lambda own: (abs(own - length), own))
        found.append([other for own in near for other in by_length[own][:3] if other != text][:2])
    return found


def rows(texts: Sequence[Tokens]) -> Rows:
    """For each text: its BLEU, its weight, and what it adds to the others' BLEU as their reference.

    An empty text is left out: lower is better, so its 0 would reward a system for writing nothing.
    """
    table = [[0.0, 0, 0.0] for _ in texts]
    kept = [text for text, tokens in enumerate(texts) if tokens]
    if len(kept) < 2:
        return table
    lengths = [len(texts[text]) for text in kept]
    matches, losses = _count_matches([texts[text] for text in kept])
    for text, closest in enumerate(_closest_others(lengths)):
        bleu = sentence_bleu(matches[text], lengths[text], lengths[closest[0]])
        table[kept[text]][:2] = bleu, 1
        for other in sorted({*losses[text], closest[0]}):
            left = [hits - lost for hits, lost in zip(matches[text], losses[text][other], strict=True)]
            reference = closest[-1] if other == closest[0] else closest[0]
            table[kept[other]][2] += bleu - sentence_bleu(left, lengths[text], lengths[reference])
    return table


def without_each(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """The score without each text in turn, neither scored nor a reference, from `rows`."""
    bleu, weight, added = table.T
    return (bleu.sum() - bleu - added) / np.maximum(1, weight.sum() - weight)


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    settings = f"ngram:{ORDER}|smoothing:method1|texts:{len(stories.tokens)}|{stories.token_settings}"
    return MetricRows(rows(stories.tokens), settings)


SELF_BLEU = Definition(
    "self-bleu",
    "Sameness: the mean BLEU of each text against all the others, from 0 to 1",
    lower_is_better=True,
    scale=Scale.SHARE,
    measure=_measure,
    why_missing="Self-BLEU needs two texts that are not empty.",
    of_set=SetStatistics(without_each),
    label="Self-BLEU",
    other_names=("selfbleu", "self_bleu", "sbleu"),
)
