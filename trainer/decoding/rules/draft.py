"""What a decoding rule sees of a story."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch

from longloom.data_shards.teacher import DEFAULT_TEACHER, Teacher, load_teacher


@dataclass(frozen=True)
class Surroundings:
    """What all the drafts of one call share."""

    split: Callable[[Sequence[int]], list[str]]
    """Turns a story's ids into its sentences."""
    device: torch.device
    temperature: float
    teacher_name: str = DEFAULT_TEACHER

    @cached_property
    def teacher(self) -> Teacher:
        return load_teacher(self.teacher_name, str(self.device))


@dataclass(frozen=True)
class Draft:
    """A story that is being written, as a decoding rule sees it.

    A rule is a function `rule(logits, drafts)`, which returns the logits changed. They are [stories,
    vocabulary], with a row for each draft. Minus infinity forbids a token. Temperature and top-p come after.

    It may instead, or also, have a method `review(drafts)`, which gives each draft's newest sentence a fault
    of 0 or more. 0 accepts it. Any other is drawn again, up to the rule's `tries` draws in all (by default
    4), and then the least faulty is kept.
    """

    tokens: Sequence[int]
    """The ids written so far, with the markers after each sentence."""
    source: Sequence[int]
    """The prompt's ids."""
    end_of_sentence: int
    """The id of the marker that ends a sentence."""
    end_of_story: int
    """The id of the token that ends the text."""
    decode: Callable[[Sequence[int]], str]
    """Turns ids into text."""
    encode: Callable[[str], list[int]]
    """Turns text into ids."""
    prompt: str
    """The prompt as text, in the corpus's style."""
    surroundings: Surroundings = field(repr=False)

    @cached_property
    def sentences(self) -> list[str]:
        """The story so far, in the corpus's style. In a review, the last is the one to be judged."""
        return self.surroundings.split(self.tokens)

    @property
    def teacher(self) -> Teacher:
        """The model's sentence embedder, loaded at its first use. `embed(texts)` gives unit vectors.

        A rule that uses it sets `reads_teacher = True`, so that an evaluation can say what it has steered.
        """
        return self.surroundings.teacher

    @property
    def temperature(self) -> float:
        """What the logits will be divided by."""
        return self.surroundings.temperature

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return self.surroundings.device
