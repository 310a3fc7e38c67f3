"""Sampling the tokens of stories, a batch of them at a time."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.huggingface.body import HuggingFaceBody, HuggingFaceDecoder
from longloom.trainer.backbones.loading import Body
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.decoding.beam_cache import OneBeamDecoder
from longloom.trainer.decoding.cache import CachedDecoder, Encoded, with_fewest_moves
from longloom.trainer.decoding.continuous import decode_continuously
from longloom.trainer.decoding.fixed import FixedDecoder, sample_fixed
from longloom.trainer.decoding.nucleus import sample_nucleus
from longloom.trainer.decoding.rules import DEFAULT_TRIES, Rules
from longloom.trainer.decoding.rules.draft import Surroundings
from longloom.trainer.decoding.step_compiler import StepCompiler, compiling
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.growing_story import Brief, GrowingStory
from longloom.trainer.tasks.hint.layout import StoryLayout

_Decoder = CachedDecoder | OneBeamDecoder | HuggingFaceDecoder
_MISCOUNTED = 1e9  # The fault of a sentence that would spoil the count. It outweighs any rule's.


class _Queue:
    """The stories that wait for a row. Their sources are encoded a batch at a time, which is far cheaper."""

    def __init__(self, body: Body, stories: Sequence[GrowingStory], batch: int) -> None:
        self._body, self._batch, self.stories = body, batch, deque(stories)
        self._ready: deque[tuple[GrowingStory, Encoded, int]] = deque()

    def next_batch(self) -> tuple[list[GrowingStory], Packed]:
        stories = [self.stories.popleft() for _ in range(min(self._batch, len(self.stories)))]
        return stories, to_device(Packed.of([s.source for s in stories]), self._body.output.weight.device)

    def start_one(self, decoder: _Decoder, place: int) -> GrowingStory | None:
        """In a row that has ended. The other decoders keep all rows at one step, and cannot."""
        if not isinstance(decoder, CachedDecoder) or not isinstance(self._body, EncoderDecoder):
            return None
        if self.stories and not self._ready:
            stories, packed = self.next_batch()
            encoded = Encoded.of(self._body, packed)
            self._ready += [(story, encoded, row) for row, story in enumerate(stories)]
        if not self._ready:
            return None
        story, encoded, row = self._ready.popleft()
        decoder.restart([place], encoded, [row])
        return story


class _Writer:
    """Draws the next token of each story that it is given, from the model's last state on that story."""

    def __init__(
        self,
        body: Body,
        layout: StoryLayout,
        sampling: Sampling,
        teacher: str,
        report: Callable[[float], None],
    ) -> None:
        self._output, self._dis, self._sampling, self._report = body.output, layout.dis, sampling, report
        self._rules = Rules(sampling.rules)
        self._surroundings = Surroundings(
            layout.sentences, body.output.weight.device, sampling.temperature, teacher
        )
        # Greedy decoding would draw the same sentence again.
        self._tries = (self._rules.tries or DEFAULT_TRIES) if sampling.temperature else 0
        self._ended = 0

    def write(
        self, stories: Sequence[GrowingStory], states: Tensor, fixed: tuple[StepCompiler, int] | None = None
    ) -> None:
        """`fixed` is for a compiled step: its compiler and its number of rows."""
        logits = self._output.logits(states)
        logits[:, self._dis] = -torch.inf
        forbidden = [(row, token) for row, story in enumerate(stories) for token in story.forbidden()]
        if forbidden:
            logits[to_device(torch.tensor(forbidden), logits.device).unbind(1)] = -torch.inf
        if self._rules.change_logits:
            logits = self._rules.apply(logits, [story.draft(self._surroundings) for story in stories])
        drawing = (
            logits,
            self._sampling.top_p,
            self._sampling.temperature,
            [story.random for story in stories],
        )
        drawn = sample_fixed(*drawing, *fixed) if fixed else sample_nucleus(*drawing).tolist()
        closed = [story for story, token in zip(stories, drawn, strict=True) if story.write(token)]
        faults = self._faults([s for s in closed if self._is_reviewed(s) and s.has_new_sentence()])
        for story in closed:
            story.settle(faults.get(story, 0.0), self._tries)
        for story in stories:
            story.show(self._is_reviewed(story))
            if story.has_ended:
                self._ended += 1
                self._report(self._ended)

    def _is_reviewed(self, story: GrowingStory) -> bool:
        return bool(self._tries and (self._rules.tries or story.brief.stands_alone))

    def _faults(self, stories: Sequence[GrowingStory]) -> dict[GrowingStory, float]:
        drafts = [story.draft(self._surroundings) for story in stories]
        faults = dict(zip(stories, self._rules.review(drafts), strict=True)) if drafts else {}
        for story, draft in zip(stories, drafts, strict=True):
            if story.brief.stands_alone and not story.brief.stands_alone(draft.sentences):
                faults[story] += _MISCOUNTED
        return faults


def sample_stories(
    body: Body,
    layout: StoryLayout,
    sources: Sequence[Sequence[int]],
    sampling: Sampling,
    randoms: Sequence[np.random.Generator],
    batch: int | None = None,
    report: Callable[[float], None] = lambda ended: None,
    compiler: StepCompiler | None = None,
    briefs: Sequence[Brief] | None = None,
    teacher: str = DEFAULT_TEACHER,
) -> list[list[int]]:
    """For each source, the tokens after the opening, with the end token if it came in time.

    `<dis>` is forced after `<sen>` and allowed nowhere else. `sampling` and `briefs` have the other rules.
    Up to `batch` stories are under way at once. Some still read their first tokens while others write.
    """
    wanted = min(sampling.max_tokens, body.shape.max_position_embeddings)
    stories = [
        GrowingStory(source, brief, layout, wanted, random)
        for source, brief, random in zip(sources, briefs or [Brief()] * len(sources), randoms, strict=True)
    ]
    writer, batch = _Writer(body, layout, sampling, teacher, report), batch or len(stories)
    if (
        isinstance(body, HuggingFaceBody)
        and body.shape.is_packed
        and not body.shape.config.is_encoder_decoder
    ):
        for free, states in decode_continuously(body, stories, batch):
            writer.write(free, states)
    else:
        queue = _Queue(body, stories, batch)
        while queue.stories:
            _write_batch(body, queue, writer, compiling(compiler))
    return [story.tokens for story in stories]


def _write_batch(body: Body, queue: _Queue, writer: _Writer, compiler: StepCompiler | None) -> None:
    """The queue's next batch, and any stories that can take the places of those that end."""
    active, packed = queue.next_batch()
    decoder, device = _decoder(body, packed, compiler), body.output.weight.device
    home = device if isinstance(decoder, HuggingFaceDecoder) else torch.device("cpu")
    fixed = (compiler, decoder.size) if compiler and isinstance(decoder, FixedDecoder) else None
    width = min(len(story.inputs) for story in active)
    while active:
        inputs = [story.next_inputs(width) for story in active]
        states = decoder.feed(torch.tensor(inputs, device=home))
        width = 1  # Some models, such as Mamba, take several tokens only into an empty cache.
        free = {place: story for place, story in enumerate(active) if story.fed == len(story.inputs)}
        if not free:
            continue
        fed = {place: story.fed for place, story in free.items()}
        writer.write(list(free.values()), states[to_device(torch.tensor(list(free)), device)], fixed)
        left = set()
        for place, story in free.items():
            if story.has_ended:
                active[place] = queue.start_one(decoder, place) or story
                if active[place] is story:
                    left.add(place)
            elif story.fed < fed[place] and isinstance(decoder, CachedDecoder):
                decoder.rewind(place, story.fed)
            elif story.fed < fed[place]:  # The other decoders cannot go back, so the story is read anew.
                story.fed = 0
                queue.stories.append(story)
                left.add(place)
        going = with_fewest_moves([place for place in range(len(active)) if place not in left])
        if 0 < len(going) < len(active):
            decoder.keep(torch.tensor(going, device=home))
        active = [active[place] for place in going]


def _decoder(body: Body, source: Packed, compiler: StepCompiler | None) -> _Decoder:
    if not isinstance(body, EncoderDecoder):
        return (OneBeamDecoder if body.shape.is_packed else HuggingFaceDecoder)(body, source)
    return FixedDecoder(body, source, compiler) if compiler else CachedDecoder(body, source)
