"""The cases `causal` and `t5` of `bench train`: models of `transformers`, beside their usual trainers."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from longloom.benchmarks import workloads
from longloom.benchmarks.bare_loop import BareLoop
from longloom.benchmarks.peers.trainers import Settings, StockTrainer, trainer_name
from longloom.benchmarks.timing import OURS, STOCK, Contender, Measurement, OnProgress, Setup, Timer, share_of
from longloom.data_shards.corpus import Corpus
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.loading import open_backbone
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.hint.examples import StoryExample
from longloom.trainer.tasks.hint.task import HintTask
from longloom.trainer.tasks.task import model_to_train, training_stream
from longloom.trainer.tensor_file import state_of

CAUSAL, T5 = "causal", "t5"
BACKBONES = {CAUSAL: "HuggingFaceTB/SmolLM2-135M", T5: "google-t5/t5-small"}
RANK = 16
_WARM_UP = 2  # The first step has no optimizer state to hold.
_GROUPED_STEPS = 50  # So many steps' texts does `group_by_length` sort at a time.

Work = Sequence[StoryExample]


class OurTrainer:
    def __init__(self, recipe: Recipe, sample: Sequence[Work] = ()) -> None:
        """The step is compiled for the sample, if there is one."""
        self._task = HintTask(recipe, Corpus(recipe.data))
        self._loop = BareLoop(model_to_train(self._task), recipe, self._task.terms)
        if sample:
            self._loop.compile([self._task.collate(work) for work in sample], self._task.longest_sequence)

    def loss_without_dropout(self, work: Work) -> float:
        return self._loop.loss_without_dropout([self._task.collate(work)])

    def measure(self, work: Work) -> Measurement:
        batch = self._task.collate(work)
        self._loop.step([batch])
        return Measurement(batch.counts["tokens"])


def grouped_batches(task: HintTask, count: int) -> list[Work]:
    """All that `group_by_length` would make of so many steps' texts, from the longest to the shortest.

    The peer then pads next to nothing, which is its best case. Our side has no use for the order.
    """
    stream, size = training_stream(task.recipe, task.corpus), task.recipe.batch
    examples = [
        one for step in range(count) for draw in stream.draws(step + 1) for one in task.examples(draw)
    ]
    examples.sort(key=lambda one: len(one.story.source) + len(one.story.inputs), reverse=True)
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def spread(batches: Sequence[Work], count: int) -> list[Work]:
    """The middle one of each of so many equal parts."""
    return [batches[(2 * index + 1) * len(batches) // (2 * count)] for index in range(count)]


def case_for(folder: Path) -> str | None:
    """The case that suits a backbone, or None for a BART."""
    shape = open_backbone(folder, weights=False)[0]
    return None if isinstance(shape, Architecture) else T5 if shape.config.is_encoder_decoder else CAUSAL


def with_markers(recipe: Recipe, folder: Path) -> HintTask:
    """A task on an export of the recipe's backbone, so that both sides can read the very same weights."""
    task = HintTask(recipe, Corpus(recipe.data))
    task.needs_starting_values = False  # Fitting the markers' rows takes long, and changes no step's time.
    model = task.build_model()
    folder.mkdir()
    task.save_model(state_of(model), 0, folder)
    return HintTask(replace(recipe, backbone=str(folder), pretrained=True), task.corpus)


def bench_backbone(
    case: str,
    corpus: Corpus | None,
    backbone: str | None,
    setup: Setup,
    steps: int,
    compile: bool,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """`causal` trains the whole model and then adapters, and its figures are those of the lower ratio."""
    backbone = backbone or (BACKBONES[case] if corpus else None)
    peer = trainer_name(has_encoder=case == T5)
    ways: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        data = corpus or workloads.generated_corpus(scratch / "corpus", lengths=workloads.WRITING_PROMPTS)
        start = backbone or workloads.shape_alone(BACKBONES[case], scratch / "shape")
        recipe = load_recipe("hint/wp", [*setup.keys, f"pretrained={bool(backbone)}", f"compile={compile}"])
        task = with_markers(replace(recipe, data=str(data.path), backbone=str(start)), scratch / "model")
        batches = grouped_batches(task, _GROUPED_STEPS)
        timed = spread(batches, steps)
        # The warm-up's batch is the longest, so that neither side's heap grows while it is timed.
        rounds = [*[batches[max(batches.index(timed[0]) - 1, 0)]] * _WARM_UP, *timed]
        recipes = {"whole": task.recipe}
        if case == CAUSAL:
            halved = replace(task.recipe, weights="bf16") if setup.precision == "bf16" else task.recipe
            recipes["lora"] = replace(halved, lora=replace(recipe.lora, rank=RANK))
        for way, own in recipes.items():
            makers: dict[str, Callable[[], Contender]] = {
                OURS: partial(OurTrainer, own, batches if compile else []),
                STOCK: partial(StockTrainer, scratch / "model", own, rounds[0], peer, Settings()),
            }
            with Timer(setup, makers) as timer:
                losses = timer.agree("loss_without_dropout", rounds[0])
                figures = timer.run(
                    rounds, "tokens", share_of(on_progress, len(ways), len(recipes)), _WARM_UP
                )
            ways[way] = figures | {"first_loss": losses, "texts": str(data.path) if corpus else "generated"}
    model = backbone or f"{BACKBONES[case]}'s shape, with random weights"
    found = min(ways.values(), key=lambda figures: figures["ratio"]) | {"backbone": model, "peer": peer}
    found["note"] = f"{model}, beside {peer} on batches grouped by length."
    return found | ({"ways": ways} if len(ways) > 1 else {})
