"""Beam search with our own left-to-right model, against a plain search with no cache and no batch."""

from dataclasses import replace

import pytest
import torch

from longloom.data_shards.corpus.pieces import END_OF_SLOT
from longloom.trainer.tasks.translation.canvas import pack_sources, pack_targets, with_separators
from longloom.trainer.tasks.translation.left_to_right import decode_left_to_right
from longloom.trainer.tasks.translation.passages import Limits, Stop
from tests.samples import translation_task
from tests.trainer.test_translation_decoding import DOCUMENTS, loaded, trained

pytestmark = pytest.mark.slow

LIMITS = Limits(window=64, length_ratio=0.1, iterations=1, beam=3)


@pytest.fixture(scope="module")
def translator(parallel, tmp_path_factory):
    """Half-trained, so that it ends its sentences and is unsure of their words."""
    task = translation_task(parallel, task="left-to-right")
    return loaded(task, trained(task, parallel, 150), tmp_path_factory.mktemp("beam") / "model")


@torch.no_grad()
def decoded(translator, limits, end_penalty=0.0):
    sources = [[translator.pieces.encode(sentence) for sentence in document] for document in DOCUMENTS]
    offsets = translator.offsets(translator.card.decoding.changed(end_penalty=end_penalty))
    return sources, offsets, decode_left_to_right(translator.model, sources, offsets, limits)


@torch.no_grad()
def plain_search(body, source, earlier, offsets, limits):
    longest, going, finished = limits.longest(source[len(earlier)]), [(0.0, [])], []
    for length in range(1, longest + 1):
        longer = []
        for score, text in going:
            state = body(pack_sources([source]), pack_targets([with_separators([*earlier, text])]))[-1:]
            top = (body.output.logits(state)[0].log_softmax(-1) + offsets).topk(2 * limits.beam)
            longer += [(score + float(p), [*text, int(token)]) for p, token in zip(*top, strict=True)]
        longer.sort(reverse=True)
        for score, text in longer[: limits.beam]:
            if text[-1] == END_OF_SLOT or length == longest:
                finished.append((score / length**limits.length_penalty, text[:-1]))
        finished = sorted(finished, reverse=True)[: limits.beam]
        going = [(score, text) for score, text in longer if text[-1] != END_OF_SLOT][: limits.beam]
        if len(finished) == limits.beam and going[0][0] / length**limits.length_penalty <= finished[-1][0]:
            break
    return finished[0][1]


@pytest.mark.parametrize("length_penalty", [1.0, 2.0])
def test_each_sentence_is_the_best_after_those_before_it(translator, length_penalty):
    limits = replace(LIMITS, length_penalty=length_penalty)
    sources, offsets, found = decoded(translator, limits, end_penalty=0.5)
    lengths = set()
    for source, own in zip(sources, found, strict=True):
        expected = []
        for _ in source:
            expected.append(plain_search(translator.model.body, source, expected, offsets, limits))
        assert own.tokens.tolist() == with_separators(expected).tolist()
        lengths |= set(map(len, expected))
    greedy = decoded(translator, replace(limits, beam=1), end_penalty=0.5)[2]
    assert len(lengths) > 2 and max(map(len, sources)) > 2
    assert [own.tokens.tolist() for own in found] != [own.tokens.tolist() for own in greedy]


@pytest.mark.parametrize(("window", "stop"), [(64, Stop.CAPPED), (9, Stop.OVERFLOWED)])
def test_a_model_that_never_ends_is_stopped_where_greedy_decoding_stops_it(translator, window, stop):
    greedy, searched = (
        [(len(own.tokens), own.stop) for own in decoded(translator, limits, end_penalty=1e4)[2]]
        for limits in (replace(LIMITS, window=window, beam=beam) for beam in (1, 3))
    )
    assert searched == greedy and stop in {own for _, own in searched}
