"""The training loop. It knows no task: a model returns sums, and the loop divides by the global counts."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.errors import RunError
from longloom.data_shards.order import Purpose, random_stream
from longloom.data_shards.stream import HeldOut, prefetched
from longloom.trainer.checkpoint import OPTIMIZER
from longloom.trainer.engine import Engine
from longloom.trainer.models.bart_files import open_tensors
from longloom.trainer.optimizers import learning_rate
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import Batch, make_task, training_stream


def validation_set(recipe: Recipe, corpus: Corpus) -> HeldOut:
    return HeldOut(corpus, "val", recipe.validation_limit)


class Loop:
    """One rank's part in a run, from its newest checkpoint to its last step."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.run, corpus = recipe, RunFolder(recipe.out), Corpus(Path(recipe.data))
        self.progress = self.run.checkpoints.latest()
        checkpoint = self.run.checkpoints.folder(self.progress.step) if self.progress.step else None
        self.task = make_task(recipe, corpus, checkpoint)
        self.stream, self.held_out = training_stream(recipe, corpus), validation_set(recipe, corpus)
        stored = self.run.path / "deepspeed.json"
        settings = json.loads(stored.read_text(encoding="utf-8")) if stored.exists() else None
        self.engine = Engine(self.task.build_model(), recipe, device, settings)
        self.empty = self.task.empty_batch()
        if checkpoint:
            self.update([], self.progress.step, rate=0.0)  # Changes no weight, and creates the moments.
            with open_tensors(checkpoint / OPTIMIZER) as file:
                self.engine.restore_optimizer(file.get_tensor, self.progress.step)

    def train(self) -> None:
        recipe, engine = self.recipe, self.engine
        steps = range(self.progress.step + 1, recipe.last_step + 1)

        def prepare(step: int) -> Sequence[Batch]:
            return self.task.micro_batches(self.stream.draws(step, engine.rank, engine.ranks))

        self._announce("")
        tokens, seconds = 0, 0.0
        with closing(prefetched(prepare, steps)) as prepared:
            for step in steps:
                started, rate = time.perf_counter(), learning_rate(recipe, step)
                means, counts = self.update(next(prepared), step, rate)
                tokens, seconds = tokens + counts["tokens"], seconds + time.perf_counter() - started
                truncated = self.progress.truncated_texts + counts["truncated_texts"]
                self.progress = replace(self.progress, step=step, truncated_texts=truncated)
                self._announce(f"loss {means['loss']:.3f}")
                if step % recipe.log_every == 0 or step == recipe.last_step:
                    self._log(
                        means
                        | {"lr": rate, "tokens_per_second": tokens / seconds, "truncated_texts": truncated}
                    )
                    tokens, seconds = 0, 0.0
                if step % recipe.checkpoint_every == 0 or step == recipe.last_step:
                    self.checkpoint()

    def update(
        self, batches: Sequence[Batch], step: int, rate: float
    ) -> tuple[dict[str, float], dict[str, int]]:
        """One optimizer step on this rank's micro-batches. Returns the global batch's means and counts."""
        batches, counts = self._agree(batches)
        scales = {name: weight / max(counts[name], 1) for name, weight in self.task.terms.items() if weight}
        sums = []
        for index, batch in enumerate(batches):
            random = random_stream(self.recipe.seed, Purpose.DROPOUT, step, self.engine.rank, index)
            torch.manual_seed(int(random.integers(2**63)))
            sums.append(self.engine.accumulate(batch, scales, last=index == len(batches) - 1))
        means = self._means(sums, counts)
        self._require_finite("the loss", math.isfinite(means["loss"]), step)
        self.engine.step(rate)
        return means, counts

    def validate(self) -> dict[str, float]:
        share = range(self.engine.rank, len(self.held_out), self.engine.ranks)
        batches, counts = self._agree(self.task.micro_batches([self.held_out[index] for index in share]))
        return self._means([self.engine.measure(batch) for batch in batches], counts)

    def checkpoint(self) -> None:
        step, loss = self.progress.step, None
        if len(self.held_out):
            self._announce("validating")
            means = self.validate()
            self._require_finite("the validation loss", math.isfinite(loss := means["loss"]), step)
            self._log({f"val_{name}": value for name, value in means.items()})
        if loss is None or self.progress.best_loss is None or loss < self.progress.best_loss:
            self.progress = replace(self.progress, best_step=step, best_loss=loss)
        self._announce("saving")
        weights = self.engine.weights()

        def write(folder: Path) -> None:
            self.task.save_model(weights, step, folder)
            self.engine.save_optimizer(folder / OPTIMIZER)

        if self.engine.rank:
            self.engine.save_optimizer(None)
        else:
            self._require_finite("a weight", all(bool(w.isfinite().all()) for w in weights.values()), step)
            self.run.checkpoints.commit(self.progress, write)
            if self.progress.best_step == step:
                self.run.export(step)
            self.run.checkpoints.prune(self.recipe.keep_checkpoints)
        dist.barrier()

    def _agree(self, batches: Sequence[Batch]) -> tuple[list[Batch], dict[str, int]]:
        """The global counts, and this rank's micro-batches filled up to the number that every rank will run.

        Ranks that run unequal numbers hang ZeRO, or silently get wrong gradients.
        """
        names = list(self.empty.counts)
        table = torch.zeros(self.engine.ranks, 1 + len(names), dtype=torch.long)
        table[self.engine.rank] = torch.tensor(
            [len(batches), *(sum(b.counts[n] for b in batches) for n in names)]
        )
        table = table.to(self.engine.device)
        dist.all_reduce(table)
        missing = max(int(table[:, 0].max()), 1) - len(batches)
        return [*batches, *[self.empty] * missing], dict(
            zip(names, table[:, 1:].sum(0).tolist(), strict=True)
        )

    def _means(self, sums: Sequence[Mapping[str, Tensor]], counts: Mapping[str, int]) -> dict[str, float]:
        terms = self.task.terms
        totals = torch.stack([torch.stack([part[name] for name in terms]) for part in sums]).double().sum(0)
        dist.all_reduce(totals)
        means = {
            name: total / counts[name]
            for name, total in zip(terms, totals.tolist(), strict=True)
            if counts[name]
        }
        return {"loss": sum(terms[name] * mean for name, mean in means.items()), **means}

    def _require_finite(self, what: str, finite: bool, step: int) -> None:
        if not finite:
            steps = self.run.checkpoints.steps()
            kept = f"The checkpoint of step {steps[-1]} is kept. " if steps else ""
            raise RunError(
                f"Training stopped at step {step}, where {what} is not a finite number. {kept}"
                "Try a lower lr in a new run folder, or precision=fp32."
            )

    def _log(self, values: Mapping[str, float]) -> None:
        if self.engine.rank == 0:
            self.run.metrics.append({"step": self.progress.step, **values})

    def _announce(self, note: str) -> None:
        if self.engine.rank == 0:
            self.run.set_status(self.progress.step, note)
