"""`bench train`: our training step beside stock `transformers`, taking turns on the same texts."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from longloom.benchmarks import flops, workloads
from longloom.benchmarks.bare_loop import BareLoop
from longloom.benchmarks.peers.huggingface import PaddedHint
from longloom.benchmarks.timing import (
    OURS,
    STOCK,
    Measurement,
    OnProgress,
    Setup,
    Timer,
    check_cases,
    share_of,
)
from longloom.benchmarks.train_backbones import BACKBONES, bench_backbone, case_for
from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.bart import check_weights, read_bart
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.hint.examples import Share, StoryExample, collate
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tasks.hint.task import HintKeys
from longloom.trainer.tasks.task import training_stream

LARGE_BATCH = "large-batch"
# Case: (recipe, the kind of corpus that suits it, the lengths of generated texts).
CASES = {
    "post-train": ("hint/post-train", "books", workloads.NOVELS),
    "fine-tune": ("hint/roc", "stories", workloads.ROC_STORIES),
    LARGE_BATCH: ("hint/post-train", "books", workloads.NOVELS),
}
_STEPS_FOR_SHAPES = 200  # Shapes that were fitted to the timed batches alone would need no filler.
_TEXTS_THAT_FILL = {"cpu": 12, "cuda": 128}  # Each comes with its negative.


class HintTrainer:
    """One side of the benchmark: our packed model or, if `stock`, that of `transformers`."""

    def __init__(
        self, stock: bool, folder: Path, recipe: Recipe, sample: Sequence[Sequence[StoryExample]] = ()
    ) -> None:
        """Our step is compiled for the sample, if there is one."""
        self._stock = stock
        self._shape = Architecture.read(folder / "config.json")
        margin, terms = recipe.keys(HintKeys).hint.margin, recipe.keys(HintKeys).hint.terms
        model = PaddedHint(folder, margin) if stock else HintModel(read_bart(folder, self._shape), margin)
        model.heads.train_only(terms)
        share = Share.NOTHING if stock else Share.for_model(self._shape, bool(sample), len(terms) > 1)
        self._collate = partial(collate, share=share)
        self._loop = BareLoop(model, recipe, terms, stock)
        if sample and not stock:
            self._loop.compile([self._collate(examples) for examples in sample])

    def loss_without_dropout(self, examples: Sequence[StoryExample]) -> float:
        return self._loop.loss_without_dropout([self._collate(examples)])

    def measure(self, work: Sequence[StoryExample]) -> Measurement:
        """Batching, the forward and backward passes, clipping and the update."""
        batch = self._collate(work)
        self._loop.step([batch])
        if self._stock:
            sources, targets = flops.padded(batch.source.lengths), flops.padded(batch.target.lengths)
            spent = flops.forward(self._shape, sources, targets, sum(targets))
        else:
            spent = flops.packed_forward(self._shape, batch.source, batch.target, len(batch.labels))
        return Measurement(batch.counts["tokens"], flops.TRAINING * spent)


def bench_train(
    corpora: Sequence[Corpus],
    cases: Sequence[str],
    *,
    backbone: str | None,
    steps: int,
    device: str,
    precision: str,
    on_progress: OnProgress,
    large_batch: int | None = None,
    compile: bool = False,
) -> dict[str, Any]:
    """A `backbone` is for the cases that it suits, and the others are skipped."""
    check_cases(cases, [*CASES, *BACKBONES])
    for corpus in corpora:
        workloads.check_corpus(corpus, "train", ("stories", "books"))
    setup = Setup.of(device, precision)
    skipped: dict[str, str] = {}
    if backbone:
        suited = case_for(find_backbone(backbone))
        suiting = [suited] if suited else list(CASES)
        reason = f"{backbone} suits only --cases {','.join(suiting)}."
        skipped = {case: reason for case in cases if case not in suiting}
        cases = [case for case in cases if case in suiting]
        if not cases:
            raise InputError(f"{reason} Give that, or another backbone.")
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        kind = CASES[case][1] if case in CASES else "stories"
        source = next((corpus for corpus in corpora if corpus.kind == kind), next(iter(corpora), None))
        given = case, source, backbone, setup, steps, compile, share_of(on_progress, len(results), len(cases))
        results[case] = _bench_bart(*given, large_batch) if case in CASES else bench_backbone(*given)
    first = next(iter(results.values()))["backbone"]
    return setup.summary(results, backbone=first, steps=steps, compile=compile, skipped=skipped)


def _bench_bart(
    case: str,
    source: Corpus | None,
    backbone: str | None,
    setup: Setup,
    steps: int,
    compile: bool,
    on_progress: OnProgress,
    large_batch: int | None,
) -> dict[str, Any]:
    backbone = backbone or (Recipe.backbone if source else None)
    with tempfile.TemporaryDirectory() as scratch:
        folder = find_backbone(backbone) if backbone else workloads.random_bart_base(Path(scratch))
        shape = Architecture.read(folder / "config.json")
        check_weights(folder, shape)
        name, _, lengths = CASES[case]
        keys = setup.keys
        if case == LARGE_BATCH:
            keys.append(f"batch={large_batch or _TEXTS_THAT_FILL[setup.device.type]}")
        recipe = load_recipe(name, keys)
        limit = min(recipe.max_tokens, shape.max_position_embeddings)
        every_step = range(1, steps + 2 + (_STEPS_FOR_SHAPES if compile else 0))
        if source:
            layout = StoryLayout(Vocabulary.read(folder), limit)
            stream = training_stream(recipe, source)
            draws = [stream.draws(step) for step in every_step]
        else:
            layout = StoryLayout(Vocabulary.of_bytes(), limit)
            draws = [workloads.generated_draws(lengths, recipe.batch, step) for step in every_step]
        batches = [workloads.examples(step, layout, recipe.keys(HintKeys).hint) for step in draws]
        sides = [OURS] if case == LARGE_BATCH else [OURS, STOCK]
        batches, sample = batches[: steps + 1], batches if compile else []
        makers = {side: partial(HintTrainer, side == STOCK, folder, recipe, sample) for side in sides}
        with Timer(setup, makers) as timer:
            losses = timer.agree("loss_without_dropout", batches[0])
            figures = timer.run(batches, "tokens", on_progress)
    return {
        "texts": str(source.path) if source else "generated",
        "backbone": backbone or workloads.RANDOM_BART_BASE,
        **figures,
        "first_loss": losses,
        "padding": _padding(batches[1:]),
    }


def _padding(batches: Sequence[Sequence[StoryExample]]) -> float:
    lengths = [[len(example.story.inputs) for example in batch] for batch in batches]
    return 1 - sum(map(sum, lengths)) / sum(max(batch) * len(batch) for batch in lengths)
