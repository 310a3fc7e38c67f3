"""A trained story model, ready to write: what `longloom.load` returns."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self, overload

import torch
from torch import Tensor

from longloom.data_shards.corpus.order import Purpose, random_stream
from longloom.data_shards.text.accents import join_accents
from longloom.data_shards.text.languages import ENGLISH
from longloom.data_shards.text.sentences import join_sentences
from longloom.errors import InputError
from longloom.plugins import Allowed
from longloom.storage.identity import is_folder_identity, mark_of, model_identity
from longloom.storage.locations import Location
from longloom.trainer.backbones.int8 import round_to_int8
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.backbones.truncation import end_of
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.decoding.rules import Rules
from longloom.trainer.decoding.step_compiler import StepCompiler
from longloom.trainer.hardware import choose_device, choose_precision, computing_in
from longloom.trainer.recipe import INT8, Sampling
from longloom.trainer.record.card import find_model
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.files import read_hint
from longloom.trainer.tasks.hint.growing_story import Brief
from longloom.trainer.tasks.hint.layout import Story, StoryLayout
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tasks.hint.sampling import sample_stories
from longloom.trainer.tasks.task import task_class

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Written:
    sentences: list[str]
    finished: bool
    """False if the story was stopped at the token limit."""
    prompt_cut: bool
    """Whether the prompt was too long for the model, which then read its end."""
    language: str = ENGLISH

    @property
    def text(self) -> str:
        return join_sentences(self.sentences, self.language)


@dataclass(frozen=True, repr=False)
class Storyteller:
    """A trained story model, as `longloom.load` returns it."""

    model: HintModel
    layout: StoryLayout
    card: StoryCard
    device: torch.device
    precision: str
    compiler: StepCompiler | None = field(default=None, kw_only=True)

    @classmethod
    def load(
        cls, path: str | Location, *, device: str = "auto", precision: str = "auto", plugins: Allowed = ()
    ) -> "Storyteller":
        folder = find_model(path)
        card = StoryCard.read(folder).with_plugins(plugins, folder)
        place = choose_device("cpu" if precision == INT8 and device == "auto" else device)
        may_halve = precision != "fp32"
        if precision != INT8:
            precision = choose_precision(precision, place)
        model = read_hint(folder, place, may_halve).eval()
        layout = StoryLayout(Vocabulary.read(folder), card.max_tokens, card.conventions.language)
        task: Any = task_class(card.task)
        teller = task.storyteller(cls(model, layout, card, place, precision), folder)
        if precision == INT8:
            round_to_int8(model.body)
        return teller

    def with_teacher(self, teacher: str) -> Self:
        """The same model, whose decoding rules are given this sentence embedder."""
        return replace(self, card=replace(self.card, teacher=teacher))

    def finding_teacher(self, place: str) -> Self:
        """A card names a teacher's folder by a digest. If this is that folder, the rules read it here."""
        named = self.card.teacher
        is_it = is_folder_identity(named) and mark_of(model_identity(place)) == mark_of(named)
        return self.with_teacher(place) if is_it else self

    def steering_teacher(self, sampling: Sampling) -> str:
        """The name of the teacher, if one of these decoding rules reads it. Otherwise empty."""
        return self.card.teacher if Rules(sampling.rules).read_teacher else ""

    def compiled(self) -> Self:
        """The same model, with a decoding step that is compiled at its first use."""
        return replace(self, compiler=StepCompiler.of(self.model.body, self.precision))

    @overload
    def generate(self, prompts: str, **options: object) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: Sequence[str], **options: object) -> list[str]: ...
    def generate(self, prompts: str | Sequence[str], **options: Any) -> str | list[str]:
        """A story for a prompt, or a list of stories for a list of prompts. For the options, see `write`."""
        if isinstance(prompts, str):
            return self.write([prompts], **options)[0].text
        return [story.text for story in self.write(prompts, **options)]

    def write(
        self,
        prompts: Sequence[str],
        *,
        seed: int | None = None,
        top_p: float | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        rules: Sequence[Any] | None = None,
        batch: int = 32,
        raw: bool = False,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        """Stories, each with `.text`, `.sentences`, `.finished` and `.prompt_cut`.

        Settings that are not given are the recipe's. Up to `batch` stories are under way at once.
        Prompts and stories are ordinary prose, whatever the corpus's conventions, unless `raw` is set.
        `rules` replace the recipe's decoding rules: names such as "top-k=50", import paths or your objects.
        """
        sampling = self.card.sampling.changed(
            seed=seed, top_p=top_p, temperature=temperature, max_tokens=max_tokens, rules=rules
        )
        if batch < 1:
            raise InputError(f"batch is {batch}, and must be at least 1.")
        for number, prompt in enumerate(prompts, 1):
            if re.search("[\ud800-\udfff]", prompt):  # What Python makes of bytes that are not UTF-8.
                raise InputError(f"Prompt {number} is not valid text. Give it in UTF-8.")
        conventions = self.card.conventions
        styled = [(prompt, {}) if raw else self._styled(prompt) for prompt in prompts]
        stories = self.sample([prompt for prompt, _ in styled], range(len(styled)), sampling, batch, report)
        cut = sum(story.prompt_cut for story in stories)
        if cut:
            log.warning(
                "%d of %d prompts were cut to %d tokens. The model read their ends, and not their starts.",
                *(cut, len(stories), self.layout.prompt_limit),
            )
        stopped = sum(not story.finished for story in stories)
        if stopped:
            log.warning("%d of %d stories were stopped at the token limit.", stopped, len(stories))
        if raw:
            return stories
        return [
            replace(story, sentences=[conventions.undo(sentence, names) for sentence in story.sentences])
            for story, (_, names) in zip(stories, styled, strict=True)
        ]

    def _styled(self, prompt: str) -> tuple[str, dict[str, str]]:
        """As much of a prompt as the model can read, in the corpus's style, with the names taken out."""

        def in_style(text: str) -> tuple[str, dict[str, str]]:
            return self.card.conventions.apply(" ".join(join_accents(text).split()))

        encode = self.layout.vocabulary.encode
        return in_style(end_of(prompt, self.layout.prompt_limit, lambda text: encode(in_style(text)[0])))

    def sample(
        self,
        prompts: Sequence[str],
        indices: Sequence[int],
        sampling: Sampling,
        batch: int | None = None,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        """In the corpus's own style. A story depends on the seed and its prompt's index alone."""
        read = [self.layout.source(prompt) for prompt in prompts]
        return self._sample(read, list(map(Brief, prompts)), indices, sampling, batch, report)

    def _sample(
        self,
        read: Sequence[tuple[list[int], bool]],
        briefs: Sequence[Brief],
        indices: Sequence[int],
        sampling: Sampling,
        batch: int | None = None,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        """`read` has what `StoryLayout.source` gives for each prompt."""
        sources, end = [source for source, _ in read], self.layout.vocabulary.end
        randoms = [random_stream(sampling.seed, Purpose.GENERATION, index) for index in indices]
        more = batch, report, self.compiler, briefs, self.card.teacher
        with self.inference(), self.compiler.lock if self.compiler else nullcontext():
            stories = sample_stories(self.model.body, self.layout, sources, sampling, randoms, *more)
        return [
            Written(self.layout.sentences(story), story[-1] == end, cut, self.layout.language)
            for story, (_, cut) in zip(stories, read, strict=True)
        ]

    def states(self, stories: Sequence[Story]) -> Sequence[Tensor]:
        """The decoder's last layer on each story, [inputs, width]."""
        sides = Packed.of([story.source for story in stories]), Packed.of([story.inputs for story in stories])
        with self.inference():
            states = self.model.body(*(to_device(side, self.device) for side in sides))
        return states.split(sides[1].lengths)

    @contextmanager
    def inference(self) -> Iterator[None]:
        # Not inference mode, in which autocast would convert every weight again for every token.
        with torch.no_grad(), computing_in(self.precision, self.device):
            yield
