"""`bench generate`: nucleus sampling of stories beside `transformers` and CTranslate2."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from longloom.benchmarks import texts, writers
from longloom.benchmarks.race import OURS, STOCK, Race, Report, Track, check_cases, share_of
from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import INT8, Sampling
from longloom.trainer.record.card import StoryCard, find_model
from longloom.trainer.tasks.hint.layout import StoryLayout

CASES: dict[str, type[writers.Writer]] = {
    "transformers": writers.Transformers,
    "ctranslate2": writers.CTranslate2,
}
_ROC_TOKENS = 60  # Random weights never end a story, so all are stopped at a real one's length.


def bench_generate(
    model: str | None,
    corpus: Corpus | None,
    cases: Sequence[str],
    *,
    prompts: int,
    batch: int,
    steps: int,
    device: str,
    precision: str,
    report: Report,
) -> dict[str, Any]:
    """Without cases, those that can run here."""
    check_cases(cases, CASES)
    if precision == INT8:
        track = replace(Track.of("cpu" if device == "auto" else device, "fp32"), precision=INT8)
    else:
        track = Track.of(device, precision)
    obstacles = {
        "transformers": _against_transformers(track),
        "ctranslate2": _against_ctranslate2(model, track),
    }
    skipped = {case: obstacle for case in cases or CASES if (obstacle := obstacles[case])}
    if skipped and (cases or len(skipped) == len(CASES)):
        raise InputError(" ".join(skipped.values()))
    cases = cases or [case for case in CASES if case not in skipped]
    if corpus:
        texts.check_corpus(corpus, "test", ("stories", "books"))
        records = list(islice(cycle(corpus.records("test")), batch + steps * prompts))
    else:
        draws = texts.generated_draws(texts.ROC_STORIES, batch + steps * prompts, step=0)
        records = [draw.entry.record for draw in draws]
    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = find_model(model) if model else texts.random_bart_base(Path(scratch))
        sampling = StoryCard.read(folder).sampling if model else Sampling(max_tokens=_ROC_TOKENS)
        if not sampling.temperature:
            raise InputError(f"{model} decodes greedily. Name a model whose sampling.temperature is above 0.")
        positions = Architecture.read(folder / "config.json").max_position_embeddings
        layout = StoryLayout(Vocabulary.read(folder), positions)
        sources = [layout.source(record["prompt"])[0] for record in records]
        rounds = [
            sources[:batch],
            *(sources[start:][:prompts] for start in range(batch, len(sources), prompts)),
        ]
        for case in cases:
            kinds: dict[str, type[writers.Writer]] = {OURS: writers.Ours, STOCK: CASES[case]}
            makers = {side: partial(kind, folder, track, sampling, batch) for side, kind in kinds.items()}
            with Race(track, makers) as race:
                losses = race.agree("loss", layout.story(records[0]["prompt"], records[0]["sentences"]))
                figures = race.run(rounds, "tokens", share_of(report, len(results), len(cases)))
            results[case] = {
                "texts": str(corpus.path) if corpus else "generated",
                **figures,
                "first_loss": losses,
            }
    backbone = model or texts.RANDOM_BART_BASE
    return track.summary(
        results, backbone=backbone, steps=steps, prompts=prompts, batch=batch, skipped=skipped
    )


def _against_transformers(track: Track) -> str | None:
    return "transformers has no int8 of its own. Give --precision fp32." if track.precision == INT8 else None


def _against_ctranslate2(model: str | None, track: Track) -> str | None:
    if not find_spec("ctranslate2"):
        return "CTranslate2 is not installed. Run: pip install ctranslate2"
    if not model:
        return "CTranslate2 needs a model with its whole vocabulary. Name a trained one."
    if track.precision == "bf16" and track.device.type == "cpu":
        return "CTranslate2 has no bf16 on a CPU. Give --precision fp32."
    return None
