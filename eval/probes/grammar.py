"""The grammar filter: a CoLA classifier's probability that a sentence is acceptable."""

import logging
from collections.abc import Callable, Sequence

import torch

from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError, first_line
from longloom.eval.judges import Classifier, load_judge
from longloom.eval.probes.model_names import is_ours
from longloom.eval.probes.text_to_text import load_text_to_text
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.tasks.judge.card import GRAMMAR

log = logging.getLogger(__name__)

Report = Callable[[float], None]
Filter = Callable[[Sequence[str], Report], list[float]]

_BATCH = 256
_SOUND, _BROKEN = "The children played in the garden.", "Garden the in played children the."


def load_filter(name: str, device: torch.device) -> Filter:
    """One that `judge/grammar` trained, an encoder with two classes, or T5, which learnt CoLA as text."""
    scores = _of_classifier(load_judge(name, GRAMMAR, str(device))) if is_ours(name) else _stock(name, device)
    sound, broken = scores([_SOUND, _BROKEN], lambda done: None)
    if sound <= broken:
        log.warning("The filter %s prefers '%s' to '%s' Check that it learnt CoLA.", name, _BROKEN, _SOUND)
    return scores


def _stock(name: str, device: torch.device) -> Filter:
    from longloom.trainer.backbones.huggingface.pretrained import (
        read_config,  # It imports transformers, which is slow.
    )

    folder = find_backbone(name)
    try:
        config = read_config(folder / "config.json")
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} holds no model ({first_line(error)}). Name a CoLA classifier.") from None
    if not config.is_encoder_decoder:
        return _of_classifier(Classifier(folder, device, Conventions()))
    if "t5" not in config.model_type or "Classification" in str(config.architectures):
        raise InputError(
            f"{name} is an encoder-decoder that does not answer as T5 does. Name an encoder, or T5."
        )
    network = load_text_to_text(name, device)
    return lambda texts, report: network.choose(
        [f"cola sentence: {text}" for text in texts], "acceptable", "unacceptable", report
    )


def _of_classifier(classifier: Classifier) -> Filter:
    is_reversed = classifier.labels[0].lower() == "acceptable"

    def scores(texts: Sequence[str], report: Report) -> list[float]:
        found: list[float] = []
        for start in range(0, len(texts), _BATCH):
            readings = [classifier.layout.read("", text) for text in texts[start : start + _BATCH]]
            found += [1 - p if is_reversed else p for p in classifier.probabilities(readings)]
            report(len(found))
        return found

    return scores
