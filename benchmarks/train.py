"""`bench train`: our training step beside stock `transformers`, taking turns on the same texts."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from longloom.benchmarks import texts
from longloom.benchmarks.race import OURS, STOCK, Race, Report, Track, check_cases, share_of
from longloom.benchmarks.sides import Side
from longloom.data_shards.corpus import Corpus
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.bart import check_weights
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.hint.examples import Example
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.task import training_stream

LARGE_BATCH = "large-batch"
# Case: (recipe, the kind of corpus that suits it, the lengths of generated texts).
CASES = {
    "post-train": ("hint/post-train", "books", texts.NOVELS),
    "fine-tune": ("hint/roc", "stories", texts.ROC_STORIES),
    LARGE_BATCH: ("hint/post-train", "books", texts.NOVELS),
}
_TEXTS_THAT_FILL = {"cpu": 12, "cuda": 128}  # Each comes with its negative.


def bench_train(
    corpora: Sequence[Corpus],
    cases: Sequence[str],
    *,
    backbone: str | None,
    steps: int,
    device: str,
    precision: str,
    report: Report,
    large_batch: int | None = None,
) -> dict[str, Any]:
    check_cases(cases, CASES)
    for corpus in corpora:
        texts.check_corpus(corpus, "train", ("stories", "books"))
    track = Track.of(device, precision)
    backbone = backbone or (Recipe.backbone if corpora else None)
    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = find_backbone(backbone) if backbone else texts.random_bart_base(Path(scratch))
        shape = Architecture.read(folder / "config.json")
        check_weights(folder, shape)
        for case in cases:
            name, kind, lengths = CASES[case]
            size = [f"batch={large_batch or _TEXTS_THAT_FILL[track.device.type]}"] * (case == LARGE_BATCH)
            recipe = load_recipe(name, [*track.keys, *size])
            limit, every_step = min(recipe.max_tokens, shape.max_position_embeddings), range(1, steps + 2)
            source = next((c for c in corpora if c.kind == kind), next(iter(corpora), None))
            if source:
                layout, stream = StoryLayout(Vocabulary.read(folder), limit), training_stream(recipe, source)
                draws = [stream.draws(step) for step in every_step]
            else:
                layout = StoryLayout(Vocabulary.of_bytes(), limit)
                draws = [texts.generated_draws(lengths, recipe.batch, step) for step in every_step]
            batches = [texts.examples(step, layout, recipe) for step in draws]
            sides = [OURS] if case == LARGE_BATCH else [OURS, STOCK]
            makers = {side: partial(Side, side == STOCK, folder, recipe, track.threads) for side in sides}
            with Race(track, makers) as race:
                losses = race.agree("loss_without_dropout", batches[0])
                figures = race.run(batches, "tokens", share_of(report, len(results), len(cases)))
            results[case] = {
                "texts": str(source.path) if source else "generated",
                **figures,
                "first_loss": losses,
                "padding": _padding(batches[1:]),
            }
    return track.summary(results, backbone=backbone or texts.RANDOM_BART_BASE, steps=steps)


def _padding(batches: Sequence[Sequence[Example]]) -> float:
    lengths = [[len(example.story.inputs) for example in batch] for batch in batches]
    return 1 - sum(map(sum, lengths)) / sum(max(batch) * len(batch) for batch in lengths)
