"""The metrics for which a story model reads the references: ppl, bpb, similarity-r and order-auc."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from longloom.data_shards.corpus import Record
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.teacher import load_teacher, teacher_identity
from longloom.data_shards.text.perturbations import shuffled
from longloom.eval.findings import digest
from longloom.eval.judges import Verdict
from longloom.eval.metrics import heads
from longloom.eval.metrics.definition import Rows
from longloom.eval.metrics.perplexity import scored_bytes, story_loss
from longloom.eval.scoring import Scores
from longloom.eval.styles import language_setting
from longloom.trainer.tasks.hint.examples import sentence_places
from longloom.trainer.tasks.hint.layout import Story
from longloom.trainer.tasks.hint.storyteller import Storyteller, Written

_TOO_FEW_PAIRS = "The texts hold no two pairs of sentences that the head should score differently."


@dataclass
class RecordMeasures:
    """One record's statistics. Those that no metric of the request needs stay None."""

    record: Record
    truncated: bool
    prompt_cut: bool
    loss: tuple[float, int] | None = None
    similarity: heads.Scored | None = None
    order: heads.Scored | None = None
    written: Written | None = None
    scored_bytes: tuple[int, bool] | None = None
    judged: dict[str, Verdict] = field(default_factory=dict)


def read_references(
    teller: Storyteller, draws: Sequence[Draw], metrics: Sequence[str], teacher: str
) -> list[RecordMeasures]:
    records = [draw.entry.record for draw in draws]
    stories = [teller.layout.story(record["prompt"], record["sentences"]) for record in records]
    found = [
        RecordMeasures(record, story.truncated, story.prompt_cut)
        for record, story in zip(records, stories, strict=True)
    ]
    if {"ppl", "bpb", "similarity-r"} & set(metrics):
        for measured, story, states in zip(found, stories, teller.states(stories), strict=True):
            if "ppl" in metrics or "bpb" in metrics:
                with teller.inference():
                    measured.loss = story_loss(teller.model.body.output, states, story)
            if "bpb" in metrics:
                measured.scored_bytes = scored_bytes(teller.layout, story, measured.record["sentences"])
            if "similarity-r" in metrics:
                read = _head_inputs(teller, story, states, marker=0)
                measured.similarity = _similarity(teller, teacher, read, measured.record)
    if "order-auc" in metrics:
        sizes = [len(story.sen) for story in stories]
        shuffles = [shuffled(n, draw.random) if n > 1 else [0] for n, draw in zip(sizes, draws, strict=True)]
        _measure_order(teller, found, shuffles)
    return found


def _head_inputs(teller: Storyteller, story: Story, states: Tensor, marker: int) -> Tensor:
    """What a head reads of each sentence: the state at `<sen>` (0) or at `<dis>` (1), or else the mean."""
    if teller.card.heads_read == "markers":
        return states[[place + marker for place in story.sen]]
    places = sentence_places(story, len(teller.layout.opening))
    return torch.stack([states[own].float().mean(0) for own in places])


@torch.no_grad()
def _similarity(teller: Storyteller, teacher: str, states: Tensor, record: Record) -> heads.Scored:
    """pᵢⱼ beside tᵢⱼ for i < j. A sentence's likeness to itself would flatter the head."""
    s = teller.model.heads.similarity(states)
    vectors = load_teacher(teacher, str(teller.device)).embed(record["sentences"][: len(states)])
    pairs = np.triu_indices(len(states), 1)
    return np.stack([(s + s.T).sigmoid().cpu().numpy()[pairs], np.clip(vectors @ vectors.T, 0, 1)[pairs]])


@torch.no_grad()
def _measure_order(
    teller: Storyteller, found: Sequence[RecordMeasures], shuffles: Sequence[list[int]]
) -> None:
    """The logit of qᵢⱼ beside oᵢⱼ for i < j, on a shuffled copy of each text."""
    stories = [
        teller.layout.story(m.record["prompt"], [m.record["sentences"][pick] for pick in picks])
        for m, picks in zip(found, shuffles, strict=True)
    ]
    for measured, picks, story, states in zip(found, shuffles, stories, teller.states(stories), strict=True):
        logits = teller.model.heads.order(_head_inputs(teller, story, states, marker=1)).cpu().numpy()
        i, j = np.triu_indices(len(story.sen), 1)
        measured.order = np.stack([logits[i, j], np.array(picks)[i] < np.array(picks)[j]])


def model_scores(
    teller: Storyteller, found: Sequence[RecordMeasures], metrics: Sequence[str], teacher: str, language: str
) -> Scores:
    counts = {"texts": len(found), "truncated_references": sum(m.truncated for m in found)}
    # A plan can push a prompt out of the window, so the story that was written counts too.
    cut = sum(m.prompt_cut or bool(m.written and m.written.prompt_cut) for m in found)
    if cut:
        counts["truncated_prompts"] = cut
    scores = Scores({}, {}, counts)
    limit = f"max_tokens:{teller.layout.max_tokens}|precision:{teller.precision}{language_setting(language)}"
    if "ppl" in metrics:
        losses = [m.loss for m in found if m.loss]
        settings = f"vocabulary:{teller.layout.vocabulary.name}|markers:no|{limit}"
        scores.measure("ppl", [list(loss) for loss in losses], settings)
        counts["scored_tokens"] = sum(tokens for _, tokens in losses)
    if "bpb" in metrics:
        _add_bits_per_byte(scores, found, teller, language)
    if "similarity-r" in metrics:
        alike = [m.similarity for m in found if m.similarity is not None]
        settings = f"teacher:{teacher_identity(teacher)}|{limit}"
        _add_head(scores, "similarity-r", alike, heads.correlation_rows(alike), settings)
    if "order-auc" in metrics:
        ordered = [m.order for m in found if m.order is not None]
        _add_head(scores, "order-auc", ordered, heads.auc_rows(ordered), f"texts:shuffled|{limit}")
    return scores


def _add_head(scores: Scores, name: str, texts: Sequence[heads.Scored], rows: Rows, settings: str) -> None:
    scores.measure(name, rows, settings, reason="" if heads.varies(texts, 1) else _TOO_FEW_PAIRS)
    scores.counts["sentence_pairs"] = sum(text.shape[1] for text in texts)


def _add_bits_per_byte(
    scores: Scores, found: Sequence[RecordMeasures], teller: Storyteller, language: str
) -> None:
    # A reference that the vocabulary cannot spell would not be charged in full.
    rows: Rows = [
        [m.loss[0] / math.log(2), m.scored_bytes[0]] if m.scored_bytes[1] else [0, 0]
        for m in found
        if m.loss and m.scored_bytes
    ]
    sizes = [size for _, size in rows]
    # Two vocabularies run out of room at different places, and then score different texts.
    is_whole = sizes == [len(teller.layout.text(m.record["sentences"]).encode()) for m in found]
    text = "whole" if is_whole else f"cut-{digest(sizes)}"
    scores.measure(
        "bpb", rows, f"text:{text}|markers:no|precision:{teller.precision}{language_setting(language)}"
    )
    scores.counts["scored_bytes"] = int(sum(sizes))
    lossy = sum(not m.scored_bytes[1] for m in found if m.scored_bytes)
    if lossy:
        scores.counts["misspelt_references"] = lossy
