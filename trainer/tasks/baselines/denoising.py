"""BART-Post's post-training: BART's own objectives, text infilling and sentence permutation."""

from dataclasses import replace
from pathlib import Path

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.text.infilling import infilled
from longloom.errors import InputError
from longloom.trainer.backbones.truncation import start_of
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.baselines.task import BaselineTask
from longloom.trainer.tasks.hint.examples import StoryExample
from longloom.trainer.tasks.task import Coverage


class DenoisingTask(BaselineTask):
    default_metrics = ("ppl",)

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        keys = recipe.keys(self.Keys).baselines
        self._share = keys.masked_share
        self._mean_span = keys.mean_span
        if not self._share <= self._mean_span <= recipe.max_tokens:  # Below, masks outnumber the tokens.
            raise InputError(
                f"baselines.mean_span is {self._mean_span}, and must be from baselines.masked_share "
                f"({self._share}) to max_tokens ({recipe.max_tokens})."
            )
        super().__init__(recipe, corpus, checkpoint)
        # Only BART's markers are tokens of its own: <s> for <dis>, and <mask> for <sen>.
        if self.layout.source("")[0] != [self.layout.dis, self.layout.vocabulary.end]:
            key, name = ("init", recipe.init) if recipe.init else ("backbone", recipe.backbone)
            raise InputError(
                f"The task denoising needs BART's <mask> and encoder, and {key}={name} is no BART. "
                "Name one, such as backbone=facebook/bart-base."
            )

    def examples(self, draw: Draw) -> list[StoryExample]:
        """Sentences that the target has no room for stay out, and so does the end of a first one."""
        window, encode = _window(draw), self.layout.vocabulary.encode
        story = self.layout.story("", window)
        permuted = self.layout.text([window[pick] for pick in draw.random.permutation(len(story.sen))])
        start, end = story.source
        room = self.layout.max_tokens - 2
        tokens = encode(start_of(permuted, room, encode))[:room]
        noisy = infilled(tokens, self.layout.sen, self._share, self._mean_span, draw.random)
        truncated = story.truncated or len(noisy) > room  # Inserted masks can make a text longer.
        return [StoryExample(replace(story, source=[start, *noisy[:room], end], truncated=truncated), True)]

    def coverage(self, draw: Draw) -> Coverage:
        return self.layout.coverage("", _window(draw))


def _window(draw: Draw) -> list[str]:
    """The prompt is its first sentence."""
    prompt, sentences = draw.record["prompt"], draw.record["sentences"]
    return [prompt, *sentences] if prompt else sentences
