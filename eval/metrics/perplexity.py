"""Perplexity and bits per byte: the summed loss, over tokens or over bytes. Marker labels are left out."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from longloom.eval.metrics.definition import NO_REFERENCE, Definition, Needs, Scale, ratio

if TYPE_CHECKING:
    from torch import Tensor

    from longloom.trainer.backbones.output_layer import OutputLayer
    from longloom.trainer.tasks.hint.layout import Story, StoryLayout

_BART_VOCABULARY = "50265-973441"  # As a signature names that of facebook/bart-base.


def story_loss(output: "OutputLayer", states: "Tensor", story: "Story") -> tuple[float, int]:
    """(summed loss, tokens scored), given the story's decoder states. `<s>` and the end token count."""
    import torch  # The table of metrics, and so `score`, does without it.

    markers = {*story.sen, *(position + 1 for position in story.sen)}
    rows = [row for row in range(len(story.labels)) if row not in markers]
    labels = torch.tensor([story.labels[row] for row in rows], device=states.device)
    return float(output.token_losses(states[rows], labels).double().sum()), len(rows)


def scored_bytes(layout: "StoryLayout", story: "Story", sentences: Sequence[str]) -> tuple[int, bool]:
    """The UTF-8 bytes of the text that the story holds, and whether its tokens spell all of that text."""
    kept = layout.text(sentences[: len(story.sen)])
    spelt = layout.text(layout.sentences(story.labels))
    is_exact = "".join(kept.split()) == "".join(spelt.split())
    if story.truncated and len(story.sen) == 1 and not is_exact:  # Only a first sentence is ever cut.
        return min(len(spelt.encode()), len(kept.encode())), True
    return len(kept.encode()), is_exact


def _of_other_vocabularies(systems: str, metrics: Sequence[str]) -> str:
    remedy = "" if BITS_PER_BYTE.name in metrics else ", which `longloom evaluate --metrics bpb` adds"
    return (
        f"The perplexity of {systems} is over another vocabulary, and is neither ranked nor tested. "
        f"Compare bits per byte (bpb){remedy}."
    )


def _of_other_windows(systems: str, metrics: Sequence[str]) -> str:
    return (
        f"The window of {systems} cuts long references at other places, so its bits per byte are neither "
        "ranked nor tested. Raise max_tokens."
    )


def _unlike_paper(settings: Mapping[str, str], records: int | None) -> str:
    if settings.get("vocabulary") == _BART_VOCABULARY:
        return ""
    return "the paper's is over the vocabulary of facebook/bart-base, and ours is not"


PERPLEXITY = Definition(
    "ppl",
    "Perplexity of the human texts under the model",
    lower_is_better=True,
    scale=Scale.POSITIVE,
    formula=lambda sums: math.exp(ratio(sums)),
    needs=Needs.MODEL,
    why_missing=NO_REFERENCE,
    label="PPL",
    decimals=2,
    ranked_within="vocabulary",
    why_unranked=_of_other_vocabularies,
    unlike_paper=_unlike_paper,
)
BITS_PER_BYTE = Definition(
    "bpb",
    "The model's loss on the human texts, in bits per byte, which compares across vocabularies",
    lower_is_better=True,
    scale=Scale.POSITIVE,
    needs=Needs.MODEL,
    why_missing=NO_REFERENCE,
    label="BPB",
    ranked_within="text",
    why_unranked=_of_other_windows,
)
