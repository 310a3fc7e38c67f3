"""The training loop. It knows no task, and reads the device only where it logs or saves."""

import json
import logging
import math
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import Draw, prefetched
from longloom.data_shards.leaks.digests import Digests
from longloom.errors import InputError, RunError
from longloom.storage.locations import Location, read_from
from longloom.trainer.compiler import Compiler, compiled
from longloom.trainer.engine import Engine
from longloom.trainer.journal import Journal, open_journal
from longloom.trainer.optimizers import learning_rate
from longloom.trainer.ranks import FAULTS, all_ranks, from_rank_zero
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.adapter import AdapterFiles
from longloom.trainer.record.checkpoint import BASE, Progress
from longloom.trainer.record.checkpoint_files import OPTIMIZER
from longloom.trainer.record.overlap import origin_of
from longloom.trainer.record.trained_on import Digester, TrainedOn, TrainingRecord
from longloom.trainer.resuming import task_at
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.saver import checked_start, optimizer_reader, save
from longloom.trainer.step.shapes import SAMPLE, Shapes
from longloom.trainer.stepper import Agreement, Share, Stepper
from longloom.trainer.tasks.objective import RecipeObjectives
from longloom.trainer.tasks.task import Batch, model_to_train, training_stream, validation_set
from longloom.trainer.tensor_file import TensorFile

log = logging.getLogger(__name__)

_STEPS_FETCHED_AHEAD = 8
_SECONDS_BETWEEN_NEWS = 0.1  # To write to a shared disk may take as long as a GPU's step.

_Step = tuple[Share, Digests]  # A rank's micro-batches, and the texts that are new to it.


class Loop:
    """One rank's part in a run, from its newest checkpoint to its last step."""

    def __init__(self, recipe: Recipe, device: torch.device, journal: Journal | None = None) -> None:
        self.recipe = recipe
        self.run = RunFolder(recipe.out)
        is_first = dist.get_rank() == 0
        self._journal = (journal or open_journal(self.run)) if is_first else None
        self.progress = checked_start(self.run)
        self._announce("loading")
        with all_ranks():
            self._corpus = corpus = Corpus(recipe.data)
            step = self.progress.step
            checkpoint = self.run.checkpoints.local_folder(step) if step else None
            self.task = task_at(recipe, corpus, self.run, step)
            if not is_first:  # ZeRO sends rank 0's weights to the others.
                self.task.needs_starting_values = False
            self.stream = training_stream(recipe, corpus)
            self.held_out = validation_set(recipe, corpus)
            model = model_to_train(self.task)
            self._objectives = RecipeObjectives(self.task)
            self._objectives.add_to(model)
            self._adapter = None
            if recipe.lora.rank:
                files_of = self._objectives.weight_files
                self._adapter = AdapterFiles(model, files_of, recipe, self.task.backbone_folder)
                if checkpoint:
                    self._adapter.load(checkpoint, model)
            self.terms = self._objectives.terms
            empty = self._counted(self.task.empty_batch())
            empty.counts.update(dict.fromkeys(empty.counts, 0))
            settings = json.loads(read_from(self.run.deepspeed) or "{}")
            origin = checkpoint or origin_of(recipe)
            self._record = TrainingRecord(corpus, origin) if is_first else None
            seen = self._seen_before(origin) if origin and is_first else set()
        seen = from_rank_zero(seen)
        self._unseen = [index for index in range(len(self.held_out)) if index not in seen]
        self._unrecorded: list[Digests] = []
        self.engine = Engine(model, recipe, device, settings)
        self._stepper = Stepper(self.engine, recipe, self.terms, empty)
        self._has_validated = False
        self._lacks_base = bool(self._adapter and self._adapter.needs_copy_of_base and not step)
        if checkpoint:  # A step on nothing changes no weight, and creates the moments.
            nothing = self._stepper.share([])
            self._stepper.train(nothing, self._stepper.agree(nothing), step, rate=0.0)
            read = optimizer_reader(self.run.checkpoints, step, self.engine.optimizer_state, device)
            self.engine.restore_optimizer(read, step)

    def compile(self, compiler: Compiler = compiled, is_checked: bool = True) -> Shapes | None:
        """The shapes are fitted to the run's first batches, so that a resumed run has the same.

        None if it goes on uncompiled.
        """
        obstacle = self.task.obstacle_to_compiling
        if obstacle:
            if self._journal:
                log.warning("compile=true has no effect %s. The run goes on without it.", obstacle)
            return None
        self._announce("compiling")
        recipe, share = self.recipe, (self.engine.rank, self.engine.ranks)
        sample: list[Any] = []
        with all_ranks():
            for step in range(1, min(recipe.last_step, SAMPLE) + 1):
                sample += self._micro_batches(self.stream.draws(step, *share))
                if len(sample) >= SAMPLE:
                    break
            sample = sample or [self.task.empty_batch()]
            in_the_run = len(sample) * recipe.last_step // step
        shapes = Shapes.fitted([batch.sizes() for batch in sample], self.task.longest_sequence, in_the_run)
        return shapes if self._stepper.compile(shapes, sample if is_checked else [], compiler) else None

    def _seen_before(self, origin: Location) -> set[int]:
        """The validation records that the model has read in another corpus, which would flatter its loss."""
        records = self._corpus.records("val", len(self.held_out))
        return set(TrainedOn.read(origin).find(records, apart_from=self._corpus.fingerprint))

    def train(self, stop: Callable[[], bool] = lambda: False) -> None:
        """Until the last step, or until the recipe's patience is at an end.

        If `stop()` holds on any rank, or the run folder asks for it, save after that step and return.
        """
        recipe = self.recipe
        if self.progress.has_ended(recipe):
            return
        steps = range(self.progress.step + 1, recipe.last_step + 1)
        tokens, seconds, started = 0, 0.0, time.perf_counter()
        note, announced = "", -math.inf
        unused = {name for name, weight in self.terms.items() if weight}
        with closing(self._prepared(steps)) as prepared:
            for step in steps:
                rate = learning_rate(recipe, step)
                share, agreed = self._next(prepared, stop)
                outcome = self._stepper.train(share, agreed, step, rate)
                unused = {name for name in unused if not agreed.counts[name]}
                is_logged = step % recipe.log_every == 0 or step == recipe.last_step
                is_validated = step % recipe.checkpoint_every == 0 or step == recipe.last_step
                if is_logged or is_validated or agreed.is_stopping:
                    self._require_finite_steps(step)
                now = time.perf_counter()
                tokens += agreed.counts.get("tokens", 0)
                seconds += now - started
                started = now
                truncated = self.progress.truncated_texts + agreed.counts.get("truncated_texts", 0)
                self.progress = replace(self.progress, step=step, truncated_texts=truncated)
                if is_logged:
                    means = outcome.means()
                    note = f"loss {means['loss']:.3f}"
                    self._log(
                        means
                        | {"lr": rate, "tokens_per_second": tokens / seconds, "truncated_texts": truncated}
                    )
                    tokens, seconds = 0, 0.0
                if is_logged or now > announced + _SECONDS_BETWEEN_NEWS:
                    self._announce(note)
                    announced = now
                if step == recipe.last_step:
                    self._warn_of_unused(unused)
                if is_validated:
                    self.checkpoint()
                    started = time.perf_counter()  # The logged speed leaves out nothing else.
                elif agreed.is_stopping:
                    self._save()  # Not validated, so that the best checkpoint is that of an unbroken run.
                if agreed.is_stopping or self.progress.has_ended(recipe):
                    return

    def _warn_of_unused(self, losses: set[str]) -> None:
        if not (losses and self._journal):
            return
        logged = {name for line in self.run.metrics.read() for name in line}  # Also before it was resumed.
        for name in sorted(losses - logged):
            log.warning(
                "%s is on, but no record gave it an example, so the model has learnt nothing from it.", name
            )

    def validate(self) -> dict[str, float]:
        share = self._unseen[self.engine.rank :: self.engine.ranks]
        with all_ranks():
            # A short run has not waited for this before its first step.
            if self.engine.rank == 0 and not self._has_validated:
                self.task.fill_caches(self.held_out.shards_reached(), lambda done, total: None)
            self._has_validated = True
        with all_ranks():
            own = self._micro_batches([self.held_out[index] for index in share])
        return self._stepper.measure(self._stepper.share(own, is_training=False)).means()

    def checkpoint(self) -> None:
        step, loss = self.progress.step, None
        if self._unseen:
            self._announce("validating")
            means = self.validate()
            loss = means["loss"]
            self._require_finite("the validation loss", math.isfinite(loss), step)
            if any(weight and name in means for name, weight in self.terms.items()):
                if len(self._unseen) < len(self.held_out):
                    means["left_out_as_trained_on"] = len(self.held_out) - len(self._unseen)
                self._log({f"val_{name}": value for name, value in means.items()})
            else:
                loss = None
                log.warning(
                    "No validation record gives an example, so the last checkpoint counts as the best."
                )
        if loss is None or self.progress.best_loss is None or loss < self.progress.best_loss:
            self.progress = replace(self.progress, best_step=step, best_loss=loss, worse_in_a_row=0)
        else:
            self.progress = replace(self.progress, worse_in_a_row=self.progress.worse_in_a_row + 1)
        self._save()
        if self._journal and step < self.recipe.last_step and self.progress.has_ended(self.recipe):
            log.warning(
                "Training ends at step %d, as %d checkpoints in a row were no better than that of step %d.",
                *(step, self.progress.worse_in_a_row, self.progress.best_step),
            )

    def _save(self) -> None:
        self._announce("saving")
        self._gather_digests()
        engine, progress, checkpoints = self.engine, self.progress, self.run.checkpoints
        with all_ranks():
            if not engine.has_finite_weights():
                raise self._not_finite("a weight", progress.step)
            if self._journal:
                self._journal.flush()
        state, adapter = engine.model_state(), self._adapter
        if adapter and self._lacks_base:
            describe = partial(self.task.describe_model, BASE)
            save(checkpoints, Progress(BASE), adapter.base_files(state), engine.gather, describe)
            self._lacks_base = False
        files = adapter.files(state) if adapter else self._objectives.weight_files(state)
        optimizer = TensorFile(OPTIMIZER, engine.optimizer_state, may_be_sharded=True)
        save(checkpoints, progress, [*files, optimizer], engine.gather, self._describe)
        with all_ranks():
            if self._journal:
                if progress.best_step == progress.step:
                    self.run.export(progress.step)
                checkpoints.prune(self.recipe.keep_checkpoints)

    def _describe(self, folder: Path) -> None:
        self.task.describe_model(self.progress.step, folder)
        if self._adapter:
            self._adapter.describe(self.engine.model_state(), folder)
        if self._record:
            self._record.write(folder)

    def _gather_digests(self) -> None:
        """Hand rank 0 the texts that each rank has trained on since the last checkpoint."""
        own = Digests.union(self._unrecorded or [Digests.of([])])
        self._unrecorded.clear()
        gathered = [own] * self.engine.ranks if self._record else None
        dist.gather_object(own, gathered, dst=0)
        if self._record and gathered:
            self._record.add(gathered)

    def _prepared(self, steps: range) -> Generator[_Step]:
        """Each step's micro-batches, made and copied in the background. Remote shards come further ahead."""
        share = self.engine.rank, self.engine.ranks
        digester = Digester()

        def prepare(step: int) -> _Step:
            if self._corpus.is_cached:
                newest = step + _STEPS_FETCHED_AHEAD
                for later in range(step if step == steps.start else newest, min(newest + 1, steps.stop)):
                    shards = self.stream.shards_of(later, *share)
                    self._corpus.prefetch(shards)
                    self.task.prefetch(shards)
            draws = self.stream.draws(step, *share)
            return self._stepper.share(self._micro_batches(draws)), digester.of_new(draws)

        return prefetched(prepare, steps)

    def _micro_batches(self, draws: Sequence[Draw]) -> list[Batch]:
        return [self._counted(batch) for batch in self.task.micro_batches(draws)]

    def _counted(self, batch: Batch) -> Batch:
        """With a count for every term, the objectives' included."""
        self._objectives.count(batch)
        for name in self.terms.keys() - batch.counts.keys():
            raise InputError(f"The batches of {self.recipe.task} have no count for the term {name}. Add it.")
        return batch

    def _next(self, prepared: Generator[_Step], stop: Callable[[], bool]) -> tuple[Share, Agreement]:
        """A fault and a wish to stop are told to the other ranks."""
        try:
            share, digests = next(prepared)
            self._unrecorded.append(digests)
            if self._journal:
                self._journal.check()
            fault, wants_to_stop = None, stop() or bool(self._journal and self._journal.is_asked_to_stop())
        except FAULTS as error:
            share, fault, wants_to_stop = self._stepper.share([]), error, False
        return share, self._stepper.agree(share, fault, wants_to_stop)

    def _require_finite_steps(self, step: int) -> None:
        skipped = self._stepper.steps_skipped()
        self._require_finite("the loss or its gradient", skipped == 0, step - skipped + 1)

    def _require_finite(self, what: str, finite: bool, step: int) -> None:
        """Of a figure that is the same on every rank."""
        if not finite:
            with all_ranks():
                raise self._not_finite(what, step)

    def _not_finite(self, what: str, step: int) -> RunError:
        return RunError(
            f"Training stopped at step {step}, where {what} is not a finite number. "
            f"{self.run.checkpoints.last_kept()}Try a lower lr in a new run folder, or precision=fp32."
        )

    def _log(self, values: Mapping[str, float]) -> None:
        if self._journal:
            self._journal.log({"step": self.progress.step, **values})

    def _announce(self, note: str) -> None:
        if self._journal:
            self._journal.announce(self.progress.step, note)
