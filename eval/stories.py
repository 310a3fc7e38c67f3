"""Scoring the stories of a split: its references, or what a model wrote for its prompts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from longloom.data_shards.corpus import PARALLEL, Corpus, Record
from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import parse_language
from longloom.data_shards.text.sentences import join_sentences
from longloom.errors import InputError
from longloom.eval.findings import Findings, digest_of_texts
from longloom.eval.judges import Verdict
from longloom.eval.metrics.judged import (
    check_judge_language,
    check_judges,
    judge_signatures,
    judge_texts,
)
from longloom.eval.metrics.names import metric_name
from longloom.eval.metrics.table import definition_of
from longloom.eval.scoring import MODEL_METRICS, check_metrics, fetch_models, needs_references, score_texts
from longloom.plugins import Plugin
from longloom.storage.identity import model_identity
from longloom.trainer.hardware import choose_device
from longloom.trainer.recipe import Judges
from longloom.trainer.record.card import locate_model
from longloom.trainer.record.overlap import check_held_out, check_split


def model_settings(metrics: Sequence[str], teacher: str, judges: Judges) -> dict[str, Any]:
    """The models behind the metrics are known by what they hold, and a judge only if a metric uses it."""
    signatures = judge_signatures(metrics, judges)
    settings: dict[str, Any] = {"teacher": model_identity(teacher)}
    if signatures:
        settings["judges"] = signatures
    models = {metric_name(m.name): model_identity(m.model) for m in map(definition_of, metrics) if m.model}
    if models:  # A model's folder must not stand in a stored evaluation.
        names = [name if isinstance(name, Plugin) else metric_name(name) for name in metrics]
        settings |= {"metrics": names, "models": models}
    return settings


def score_references(
    corpus: Corpus,
    split: str,
    limit: int | None,
    metrics: Sequence[str],
    *,
    teacher: str,
    judges: Judges,
    device: str = "auto",
    language: str | None = None,
) -> Findings:
    """The Golden row: the references, scored like a system on the metrics that need no model or reference.

    The language is the corpus's, unless another is given.
    """
    if corpus.kind == PARALLEL:
        raise InputError(f"{corpus.path} holds translations. Only stories have a Golden row.")
    check_split(corpus, split)
    checked = check_metrics(metrics, also=MODEL_METRICS)
    names = [name for name in checked if name not in MODEL_METRICS and not needs_references(name)]
    language = parse_language(language, "language") if language else corpus.conventions.language
    check_judge_language(names, judges, language)
    fetch_models(names)
    held_out = HeldOut(corpus, split, limit)
    records = [held_out[index].entry.record for index in range(len(held_out))]
    settings = {"corpus": corpus.fingerprint, "split": split, "records": len(records), "metrics": names}
    findings = Findings(0, settings | model_settings(names, teacher, judges))
    findings.samples = [story_sample(record, record["sentences"], language) for record in records]
    findings.test_set = digest_of_records(records)
    for aspect, path in check_judges(names, judges).items():
        overlap = check_held_out(locate_model(path), corpus, split, limit)
        findings.counts |= {f"{key}_by_{aspect}": count for key, count in overlap.counts().items()}
    place = choose_device(device)
    prompts, texts = ([story[key] for story in findings.samples] for key in ("prompt", "text"))
    judged = judge_texts(names, judges, prompts, texts, str(place))
    score_samples(findings, names, language, teacher, judges, place, judged)
    return findings


def digest_of_records(records: Sequence[Record]) -> str:
    return digest_of_texts((record["prompt"], " ".join(record["sentences"])) for record in records)


def story_sample(record: Record, sentences: list[str], language: str) -> dict[str, Any]:
    text, reference = join_sentences(sentences, language), join_sentences(record["sentences"], language)
    return {"prompt": record["prompt"], "text": text, "sentences": sentences, "reference": reference}


def score_samples(
    findings: Findings,
    metrics: Sequence[str],
    language: str,
    teacher: str,
    judges: Judges,
    device: torch.device,
    judged: Mapping[str, Sequence[Verdict]],
    written_in: Conventions | None = None,
) -> None:
    scores = score_texts(
        [story["text"] for story in findings.samples],
        metrics,
        references=[[story["reference"]] for story in findings.samples],
        prompts=[story["prompt"] for story in findings.samples],
        language=language,
        teacher=teacher,
        device=str(device),
        judges=judges,
        judged=judged,
        written_in=written_in,
    )
    findings.add(scores)
