"""Semantic repetition: a sentence followed by its paraphrase, from a chain of models."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from longloom.data_shards.teacher import Teacher
from longloom.data_shards.text.clauses import Sentence
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.names import DEFAULT_NAMES
from longloom.eval.probes.model_names import is_ours
from longloom.eval.probes.text_to_text import load_text_to_text
from longloom.trainer.tasks.pretrained_translation.opening import open_translator

LEAST_COSINE = 0.8
_SENTENCES_TRIED = 2

Report = Callable[[float], None]
Step = Callable[[Sequence[str], Report], list[str]]
Stage = Callable[[str, int], Report]
"""Announces some work by its title and size."""


def load_step(name: str, device: torch.device) -> Step:
    """From `MODEL` or `MODEL::PREFIX`."""
    model, _, prefix = name.partition("::")
    start = f"{prefix.strip()} " if prefix.strip() else ""
    if not is_ours(model):
        network = load_text_to_text(model, device)
        return lambda texts, report: network.write([start + text for text in texts], report)
    translator = open_translator(model, device=device.type)
    return lambda texts, report: [
        document[0] for document in translator.translate([[start + text] for text in texts], report=report)
    ]


def repetitions(
    stories: Sequence[Sequence[str]],
    randoms: Sequence[np.random.Generator],
    steps: Sequence[Step],
    encoder: Teacher,
    conventions: Conventions,
    stage: Stage,
) -> dict[int, list[str]]:
    """By a story's index. A paraphrase must differ in its words and keep the meaning, or another is tried."""
    orders = [random.permutation(len(story)).tolist() for story, random in zip(stories, randoms, strict=True)]
    found: dict[int, list[str]] = {}
    for attempt in range(_SENTENCES_TRIED):
        places = [(i, order[attempt]) for i, order in enumerate(orders) if i not in found and order[attempt:]]
        if not places:
            break
        originals = texts = [conventions.undo(stories[i][k], {}) for i, k in places]
        for step in steps:
            left = list(filter(None, texts))
            written = iter(step(left, stage("Paraphrasing", len(left))))
            texts = [text and next(written) for text in texts]
        cosines = (encoder.embed(originals) * encoder.embed(texts)).sum(1)
        for (i, k), original, text, cosine in zip(places, originals, texts, cosines, strict=True):
            if cosine >= LEAST_COSINE and _letters(text) not in ("", _letters(original)):
                story = stories[i]
                found[i] = [*story[: k + 1], in_style(text, story[k], conventions), *story[k + 1 :]]
    return found


def _letters(text: str) -> str:
    return "".join(word for word in Sentence(text).words if word.isalnum())


def in_style(paraphrase: str, original: str, conventions: Conventions) -> str:
    """Only the names that stood in for the original's placeholders become placeholders again."""
    for placeholder, name in DEFAULT_NAMES.items():
        if conventions.placeholders and placeholder in original:
            paraphrase = re.sub(rf"\b{name}\b", placeholder, paraphrase)
    return replace(conventions, placeholders=False).apply(paraphrase)[0]
