"""`bench step`: what a compiled step asks of the host. It needs no GPU.

The real loop runs under DeepSpeed, on a model with the recipe's layers but hardly any width.
"""

import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from longloom.benchmarks import workloads
from longloom.benchmarks.host_calls import HostCalls, IdleCompiler
from longloom.benchmarks.timing import OnProgress, check_cases, share_of
from longloom.benchmarks.train_backbones import BACKBONES, CAUSAL
from longloom.data_shards.corpus import PARALLEL, Corpus
from longloom.data_shards.corpus.stream import Draw
from longloom.errors import RunError
from longloom.trainer.backbones.architecture import BART_BASE
from longloom.trainer.backbones.bart import write_bart
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.loop import Loop
from longloom.trainer.plan import plan_run
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.step.shapes import SAMPLE
from longloom.trainer.tasks.hint.examples import StoryExample
from longloom.trainer.tasks.hint.task import HintTask

# Case: (recipe, the kind of corpus that suits it).
CASES = {
    "post-train": ("hint/post-train", "books"),
    "fine-tune": ("hint/roc", "stories"),
    "insertion": ("big-bird/wmt19", PARALLEL),
    CAUSAL: ("hint/roc", "stories"),
}
_WIDTH = 2
_TIMED_SHARE = 0.2  # Of the batches, so many more run without the counters, which are slow.


class HintWithoutTeacher(HintTask):
    @classmethod
    def uses_teacher(cls, recipe: Recipe) -> bool:
        return False

    def examples(self, draw: Draw) -> list[StoryExample]:
        return workloads.examples([draw], self.layout, self.keys.hint)


class _Enough(Exception):
    pass


class _Watch:
    """Is called as each step begins."""

    def __init__(self, loop: Loop, batches: int, on_progress: OnProgress) -> None:
        self._loop, self._wanted, self._on_progress = loop, batches, on_progress
        self._counts = HostCalls()
        self._compiler = IdleCompiler(self._counts)
        self._steps: list[Sequence[Any]] = []
        self._counted: list[tuple[int, int]] = []
        self._done = self._batches = 0
        self._first_timed: tuple[int, float] | None = None

    def figures(self) -> dict[str, Any]:
        loop = self._loop
        shapes = loop.compile(self._compiler, is_checked=False)
        if not shapes:
            raise RunError("The step cannot be compiled.")
        make = loop.task.micro_batches

        def remembered(draws: Sequence[Draw]) -> Sequence[Any]:
            self._steps.append(make(draws))
            return self._steps[-1]

        loop.task.micro_batches = remembered  # type: ignore[method-assign]
        loop.progress = replace(
            loop.progress, step=SAMPLE
        )  # Past the batches that the shapes were fitted to.
        try:
            with suppress(_Enough):
                loop.train(self)
        finally:
            self._counts.stop()
        assert self._first_timed
        steps, started = self._first_timed
        # Of the loop's thread and the batches' together, as Python runs one at a time.
        seconds = (time.process_time() - started) / (self._done - 1 - steps)
        batches = [batch for step in self._steps[:steps] for batch in step]
        full = [shapes.fill(batch) for batch in batches]
        calls, reads = map(max, zip(*self._counted, strict=True))
        return {
            "shapes": self._compiler.shapes,
            "filler_share": 1 - sum(map(_rows, batches)) / sum(map(_rows, full)),
            "host_reads": reads,
            "calls_outside_graph": calls + _calls_to_copy(full[: len(self._steps[0])], torch.zeros(1)),
            "batches": len(batches),
            "steps": steps,
            "host_seconds_per_step": seconds,
        }

    def __call__(self) -> bool:
        counts, loop = self._counts, self._loop
        counts.stop()
        if self._done:
            self._batches += len(self._steps[self._done - 1])
            is_first = self._done == 1  # It creates the optimizer's moments.
            if not self._first_timed and not is_first and loop.progress.step % loop.recipe.log_every:
                self._counted.append((counts.calls, counts.reads))
        if self._first_timed and self._batches >= (1 + _TIMED_SHARE) * self._wanted:
            self._done += 1
            raise _Enough
        self._on_progress(self._batches, (1 + _TIMED_SHARE) * self._wanted)
        if self._batches < self._wanted:
            counts.calls = counts.reads = 0
            counts.start()
        elif not self._first_timed:
            self._first_timed = self._done, time.process_time()
        self._done += 1
        return False


def _rows(batch: Any) -> int:
    return len(batch.source.tokens) + len(batch.target.tokens)


def _calls_to_copy(*holders: Any) -> int:
    """A CPU needs none. A GPU takes those of the meta device, and pins what each copy reads."""
    counts = HostCalls()
    counts.start()
    for holder in holders:
        to_device(holder, torch.device("meta"))
    counts.stop()
    return counts.calls * 4 // 3


def _narrow_bart(folder: Path, vocabulary: Vocabulary) -> Path:
    heads = {"encoder_attention_heads": 1, "decoder_attention_heads": 1}
    widths = {"d_model": _WIDTH, "encoder_ffn_dim": _WIDTH, "decoder_ffn_dim": _WIDTH}
    shape = replace(BART_BASE, vocab_size=len(vocabulary), **heads, **widths)  # type: ignore[arg-type]
    folder.mkdir()
    write_bart(folder, EncoderDecoder(shape).state_dict(), shape, vocabulary)
    return folder


def _narrow_smollm2(folder: Path, own_tokenizer: bool) -> Path:
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    workloads.shape_alone(BACKBONES[CAUSAL], folder, hidden_size=_WIDTH, intermediate_size=_WIDTH, **heads)
    if own_tokenizer:
        for path in find_backbone(BACKBONES[CAUSAL], False).glob("tokenizer*.json"):
            shutil.copyfile(path, folder / path.name)
    return folder


def _recipe(case: str, corpus: Corpus | None, scratch: Path) -> Recipe:
    name, kind = CASES[case]
    keys = [f"out={scratch / 'run'}", "device=cpu", "precision=fp32", "validation_limit=1", "compile=true"]
    keys += [f"steps={10**9}", f"checkpoint_every={10**9}"]
    if kind == PARALLEL:
        data = corpus or workloads.generated_parallel_corpus(scratch / "corpus")
        keys += [f"random_model.width={_WIDTH}", "random_model.heads=1"]
    else:
        data = corpus or workloads.generated_corpus(scratch / "corpus", kind, records=8000)
        if case == CAUSAL:
            keys += [f"backbone={_narrow_smollm2(scratch / 'model', bool(corpus))}", "pretrained=false"]
        else:
            tokens = (
                Vocabulary.read(find_backbone(Recipe.backbone, False)) if corpus else Vocabulary.of_bytes()
            )
            keys.append(f"backbone={_narrow_bart(scratch / 'bart', tokens)}")
        keys.append(f"task={__name__}:HintWithoutTeacher")
    plan = plan_run(load_recipe(name, [*keys, f"data={data.path}"]))
    plan.run.path.mkdir()
    plan.task.fill_caches([], lambda done, total: None)
    return plan.recipe


def bench_step(
    corpora: Sequence[Corpus], cases: Sequence[str], *, batches: int, on_progress: OnProgress
) -> dict[str, Any]:
    """Needs a process group of one. A case without a corpus of its kind takes generated texts."""
    check_cases(cases, CASES)
    for given in corpora:
        workloads.check_corpus(given, "train", [kind for _, kind in CASES.values()])
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        corpus = next((corpus for corpus in corpora if corpus.kind == CASES[case][1]), None)
        with tempfile.TemporaryDirectory() as scratch:
            loop = Loop(_recipe(case, corpus, Path(scratch)), torch.device("cpu"))
            figures = _Watch(loop, batches, share_of(on_progress, len(results), len(cases))).figures()
            loop.engine.close()
        results[case] = figures | {"texts": str(corpus.path) if corpus else "generated"}
    return {"cases": results}
