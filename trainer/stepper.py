"""What the ranks do together in a step. A model returns sums, which are divided by the global counts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from longloom.data_shards.corpus.order import Purpose, random_stream
from longloom.errors import first_line
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.compiler import Compiler
from longloom.trainer.engine import Engine
from longloom.trainer.ranks import from_every_rank, is_out_of_gpu_memory, raise_first
from longloom.trainer.recipe import Recipe
from longloom.trainer.step.compiled_passes import CompiledPasses
from longloom.trainer.step.shapes import Shapes
from longloom.trainer.tasks.task import Batch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Share:
    """A rank's micro-batches, on its device."""

    batches: Sequence[Batch]
    counts: Sequence[Mapping[str, int]]


@dataclass(frozen=True)
class Agreement:
    """What the ranks have told each other before a step."""

    micro_batches: int
    """The most that any has."""
    counts: dict[str, int]
    is_stopping: bool


@dataclass(frozen=True)
class Outcome:
    """Of the global batch. It stays on the device until it is read."""

    sums: Tensor
    counts: Mapping[str, int]
    terms: Mapping[str, float]

    def means(self) -> dict[str, float]:
        """Waits for the device."""
        sums = zip(self.terms, self.sums.tolist(), strict=True)
        means = {name: total / self.counts[name] for name, total in sums if self.counts[name]}
        return {"loss": sum(self.terms[name] * mean for name, mean in means.items()), **means}


class Stepper:
    def __init__(self, engine: Engine, recipe: Recipe, terms: Mapping[str, float], empty: Batch) -> None:
        self._engine, self._recipe, self._terms = engine, recipe, terms
        self._empty = to_device(empty, engine.device)
        self._passes: CompiledPasses | None = None
        self._skipped = torch.zeros((), device=engine.device)
        self._hosts = None
        if engine.ranks > 1 and engine.device.type != "cpu":  # NCCL's answers would have to be read back.
            self._hosts = dist.new_group(backend="gloo", timeout=timedelta(seconds=recipe.peer_timeout))

    def compile(self, shapes: Shapes, sample: Sequence[Batch], compiler: Compiler) -> bool:
        """Unless it fails its check on any rank's sample. Then all go on as they were, with a warning."""
        engine, reason = self._engine, None
        passes = CompiledPasses(engine.model, self._terms, shapes, self._recipe.precision, compiler)
        try:
            passes.check(sample)
            if self._recipe.zero == 0:
                engine.update.compile(passes.gradients, compiler, is_checked=bool(sample))
        except Exception as error:  # The compiler's errors have no class in common.
            if is_out_of_gpu_memory(error):
                raise
            reason = first_line(error)
        reasons = from_every_rank(reason, self._hosts)
        if any(reasons):
            engine.update.forget_compiled()
            first = next(filter(None, reasons))
            if engine.rank == 0:
                log.warning("The compiled step failed its check, so the run goes on without it: %s", first)
            return False
        self._passes = passes
        return True

    def share(self, batches: Sequence[Batch], is_training: bool = True) -> Share:
        """Any thread may call it, ahead of the step."""
        counts = [batch.counts for batch in batches]
        if self._passes and is_training:
            batches = [self._passes.shapes.fill(batch) for batch in batches]
        return Share(to_device(list(batches), self._engine.device), counts)

    def agree(self, share: Share, fault: Exception | None = None, wants_to_stop: bool = False) -> Agreement:
        """Raises on every rank if any has a fault."""
        names = list(self._empty.counts)
        own = [len(share.batches), fault is not None, wants_to_stop]
        own += [sum(counts.get(name, 0) for counts in share.counts) for name in names]
        table = [own]
        if self._engine.ranks > 1:
            rows = torch.zeros(self._engine.ranks, len(own), dtype=torch.long)
            rows[self._engine.rank] = torch.tensor(own)
            dist.all_reduce(rows, group=self._hosts)
            table = rows.tolist()
        sizes, faults, stops, *counts = zip(*table, strict=True)
        if any(faults):
            raise_first(fault)
        return Agreement(max(*sizes, 1), dict(zip(names, map(sum, counts), strict=True)), any(stops))

    def train(self, share: Share, agreed: Agreement, step: int, rate: float) -> Outcome:
        engine = self._engine
        # DeepSpeed takes the mean over ranks, where the global counts call for their sum.
        scales = {
            name: weight * engine.ranks / max(agreed.counts[name], 1) for name, weight in self._terms.items()
        }
        if self._passes:
            self._seed_dropout(step, 0)
            if not engine.model.training:  # To visit every module takes as long as a GPU's update.
                engine.model.train()
            on_device = to_device(torch.tensor(list(scales.values())), engine.device)
            sums = self._passes.run(share.batches, on_device)
            engine.take_gradients(self._passes.gradients)
        else:
            sums = self._accumulate(self._evened(share, agreed), scales, step)
        outcome = self._outcome(sums, agreed)
        engine.update.require(outcome.sums.sum())
        engine.step(rate)
        self._skipped += engine.update.has_halted
        return outcome

    def steps_skipped(self) -> int:
        """The steps since a loss or a gradient was not finite, that one included. Waits for the device."""
        return int(self._skipped)

    def measure(self, share: Share) -> Outcome:
        agreed, totals = self.agree(share), self._no_sums()
        for batch in self._evened(share, agreed):
            sums = self._engine.measure(batch, self._terms)
            if batch is not self._empty:
                totals += torch.stack(sums)
        return self._outcome(totals, agreed)

    def _accumulate(self, batches: Sequence[Batch], scales: Mapping[str, float], step: int) -> Tensor:
        totals = self._no_sums()
        for index, batch in enumerate(batches):
            self._seed_dropout(step, index)
            is_real = batch is not self._empty
            own = {name: scale * is_real if self._terms[name] else None for name, scale in scales.items()}
            sums = self._engine.accumulate(batch, own, last=index == len(batches) - 1)
            if is_real:
                totals += torch.stack(sums)
        return totals

    def _evened(self, share: Share, agreed: Agreement) -> list[Batch]:
        """Ranks that run unequal numbers of micro-batches hang ZeRO, or silently get wrong gradients."""
        return [*share.batches, *[self._empty] * (agreed.micro_batches - len(share.batches))]

    def _seed_dropout(self, step: int, index: int) -> None:
        """So dropout, unlike the batches, differs with the number of workers."""
        random = random_stream(self._recipe.seed, Purpose.DROPOUT, step, self._engine.rank, index)
        # Not `torch.manual_seed`, which takes a stack trace for each kind of device that is not in use.
        seed = int(random.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self._engine.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _no_sums(self) -> Tensor:
        return torch.zeros(len(self._terms), dtype=torch.float64, device=self._engine.device)

    def _outcome(self, sums: Tensor, agreed: Agreement) -> Outcome:
        for index, name in enumerate(self._terms):
            if not agreed.counts[name]:  # A sum over nothing may be anything.
                sums[index].zero_()
        if self._engine.ranks > 1:
            dist.all_reduce(sums)
        return Outcome(sums, agreed.counts, self._terms)
