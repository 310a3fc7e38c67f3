"""Perplexity and bits per byte: the summed loss, over tokens or over bytes. Marker labels are left out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from longloom.trainer.backbones.output_layer import OutputLayer
from longloom.trainer.tasks.hint.layout import Story, StoryLayout


def story_loss(output: OutputLayer, states: Tensor, story: Story) -> tuple[float, int]:
    """(summed loss, tokens scored), given the story's decoder states. `<s>` and the end token count."""
    markers = {*story.sen, *(position + 1 for position in story.sen)}
    rows = [row for row in range(len(story.labels)) if row not in markers]
    labels = torch.tensor([story.labels[row] for row in rows], device=states.device)
    return float(output.token_losses(states[rows], labels).double().sum()), len(rows)


def scored_bytes(layout: StoryLayout, story: Story, sentences: Sequence[str]) -> tuple[int, bool]:
    """The UTF-8 bytes of the text that the story holds, and whether its tokens spell all of that text."""
    kept, spelt = layout.text(sentences[: len(story.sen)]), layout.text(layout.sentences(story.labels))
    is_exact = "".join(kept.split()) == "".join(spelt.split())
    if story.truncated and len(story.sen) == 1 and not is_exact:  # Only a first sentence is ever cut.
        return min(len(spelt.encode()), len(kept.encode())), True
    return len(kept.encode()), is_exact
