"""A run's checkpoints. Each is a model folder, or its adapters, plus the optimizer's state, whatever the
number of workers or the ZeRO stage. It exists only once its manifest, written last, does."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from longloom.errors import InputError, NewerFormatError, RunError, reason_of
from longloom.storage.formats import Format, file_sha256, filling, replacing
from longloom.storage.lease import check_leases
from longloom.storage.locations import Location, move_folder, remove_folder
from longloom.storage.node_cache import local_folder
from longloom.storage.retries import without_waiting
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.adapter import ADAPTER, ADAPTER_FORMAT
from longloom.trainer.record.checkpoint_files import damage, dealt, is_optimizer, is_shard, plain_damage
from longloom.trainer.tensor_file import TensorFile, write_tensors

log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = Format("longloom-checkpoint", 2)  # Version 2 adds shards and adapters.
MANIFEST = "checkpoint.json"
BASE = 0
"""In place of a step: the frozen model that adapters belong to, where the run keeps a copy of it."""


@dataclass(frozen=True)
class Progress:
    """All of a run's state that is no tensor. The data's state is the step."""

    step: int = 0
    best_step: int = 0
    """0 until a checkpoint has been validated. One that is saved on SIGTERM is not."""
    best_loss: float | None = None
    truncated_texts: int = 0
    worse_in_a_row: int = 0
    """The validations since the best."""

    def has_ended(self, recipe: Recipe) -> bool:
        is_out_of_patience = recipe.patience is not None and self.worse_in_a_row >= recipe.patience
        return self.step >= recipe.last_step or is_out_of_patience


class _NoManifest(InputError):
    pass


class Checkpoints:
    def __init__(self, root: Location) -> None:
        self.root = root

    def folder(self, step: int) -> Location:
        return self.root.parent / "base" if step == BASE else self.root / f"step-{step:08d}"

    def local_folder(self, step: int) -> Path:
        """Its model's files: the folder or, if that is in object storage, a checked copy on this node."""
        files = {} if isinstance(self.root, Path) else self._model_files(step)
        fault = damage(self.folder(step), {name: own for name, own in files.items() if not is_shard(name)})
        if fault:
            raise InputError(
                f"{fault}. Run the same command again, which goes on from the checkpoint before."
            )
        return local_folder(self.folder(step), sparing=is_optimizer)

    def has_adapters(self, step: int) -> bool:
        return ADAPTER in self.checksums(step)

    def uses_copy_of_base(self, step: int) -> bool:
        return self.has_adapters(step) and not ADAPTER_FORMAT.read(self.folder(step) / ADAPTER)["base"]

    def steps(self) -> list[int]:
        """The committed steps, oldest first."""
        return [step for step in self._begun() if (self.folder(step) / MANIFEST).exists()]

    def progress(self, step: int) -> Progress:
        path = self.folder(step) / MANIFEST
        try:
            return Progress(**CHECKPOINT_FORMAT.read(path)["progress"])
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None

    def latest(self) -> Progress:
        steps = self.steps()
        return self.progress(steps[-1]) if steps else Progress()

    def clear_way(self, step: int) -> None:
        """Before any file of a new checkpoint is written."""
        check_leases(self.root.parent)
        if step == BASE:
            remove_folder(self.folder(BASE))
        else:
            self.set_aside_after(step - 1)

    def add(self, step: int, file: TensorFile, tensors: Iterable[tuple[str, Tensor]]) -> str:
        """Any process may write a file of a checkpoint that is not committed. Returns its checksum."""
        with self._writing(step):
            self.folder(step).mkdir(parents=True, exist_ok=True)
            with replacing(self.folder(step) / file.name) as scratch:
                write_tensors(scratch, file.tensors, tensors, file.metadata)
                return file_sha256(scratch)

    def commit(
        self, progress: Progress, write: Callable[[Path], None], added: Mapping[str, str] | None = None
    ) -> None:
        """`write` puts further files beside those that were `added`, which come with their checksums."""
        folder, checksums = self.folder(progress.step), dict(added or {})
        check_leases(self.root.parent)
        with self._writing(progress.step):
            with filling(folder) as local:
                write(local)
                others = [file for file in local.iterdir() if file.name not in checksums]
                checksums |= {file.name: file_sha256(file) for file in others}
            check_leases(self.root.parent)
            content = {"progress": asdict(progress), "files": dict(sorted(checksums.items()))}
            CHECKPOINT_FORMAT.write(folder / MANIFEST, content)

    def abandon(self, step: int) -> None:
        """Give back the room of one that could not be written, unless another job has the run by now."""
        with suppress(InputError, RunError, OSError), without_waiting():
            check_leases(self.root.parent)
            if not (self.folder(step) / MANIFEST).exists():
                remove_folder(self.folder(step))

    @contextmanager
    def _writing(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # safetensors and tokenizers report a full disk in errors of their own.
            if not isinstance(error, OSError) and "os error" not in str(error):
                raise
            raise self.out_of_room(f"write the checkpoint {self.folder(step)}", error) from None

    def out_of_room(self, action: str, error: Exception) -> RunError:
        return RunError(
            f"Cannot {action}: {reason_of(error)}. {self.last_kept()}"
            "Make room there, and run the same command again."
        )

    def last_kept(self) -> str:
        """A sentence for an error message, or nothing."""
        steps = self.steps()
        return f"The checkpoint of step {steps[-1]} is kept. " if steps else ""

    def newest_whole(self, recipe: Recipe | None = None, known: Mapping[int, str] | None = None) -> Progress:
        """Where a run can go on: the newest checkpoint that is undamaged, together with its best one.

        If training goes on from it, its shards are left to `fault_in_share`, whose findings are `known`.
        One at which the recipe ends needs no optimizer.
        """
        faults = dict(known or {})
        for step in reversed([step for step in self.steps() if step not in faults]):
            fault = self._fault(step, recipe)
            if fault is None:
                return self.progress(step)
            log.warning("Skipping the checkpoint of step %d: %s.", step, fault)
            faults[step] = fault
        if faults:
            newest = faults[max(faults)]
            raise InputError(
                f"No checkpoint in {self.root} is whole: {newest}. Restore one, or choose another out."
            )
        return Progress()

    def set_aside_after(self, step: int) -> None:
        """Clear the way for a run that goes on from `step`. What was committed is kept under another name."""
        check_leases(self.root.parent)
        for later in (begun for begun in self._begun() if begun > step):
            folder = self.folder(later)
            if (folder / MANIFEST).exists():
                earlier = len(list(self.root.glob(f"{folder.name}.damaged-*")))
                move_folder(folder, folder.with_suffix(f".damaged-{earlier + 1}"))
            else:
                log.info("The checkpoint of step %d was cut off while it was written, and is skipped.", later)
                remove_folder(folder)

    def prune(self, keep: int) -> None:
        """Keep the newest few, the best as each of them knows it, and the one that is being evaluated."""
        check_leases(self.root.parent)
        steps = self.steps()
        newest = steps[-keep:]
        kept = set(newest)
        for step in newest:
            with suppress(InputError):  # A damaged manifest is no reason to stop training.
                kept.add(self.progress(step).best_step)
        for step in steps:
            if step not in kept and not self.pin(step).exists() and not self._keep_mark(step).exists():
                self._remove(step)

    def keep_for_good(self) -> None:
        """Spare the checkpoints that are here now from all pruning."""
        for step in self.steps():
            self._keep_mark(step).touch()

    def checksums(self, step: int) -> dict[str, str]:
        try:
            return CHECKPOINT_FORMAT.read(self.folder(step) / MANIFEST)["files"]
        except NewerFormatError:
            raise
        except (InputError, KeyError):
            raise _NoManifest(f"{self.folder(step) / MANIFEST} is missing or damaged") from None

    def pin(self, step: int) -> Location:
        """While this file exists, the checkpoint is not pruned."""
        return self.folder(step).with_suffix(".pin")

    def _keep_mark(self, step: int) -> Location:
        return self.folder(step).with_suffix(".keep")

    def _remove(self, step: int) -> None:
        """What its manifest lists, and that last, so that the next pruning finishes one that was cut off."""
        folder = self.folder(step)
        with suppress(InputError):
            listed = self.checksums(step)
            for file in [file for file in folder.iterdir() if file.name in listed]:
                file.unlink(missing_ok=True)
            (folder / MANIFEST).unlink(missing_ok=True)
            if not any(folder.glob("*")):
                remove_folder(folder)

    def _begun(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.root.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)

    def _model_files(self, step: int) -> dict[str, str]:
        return {name: own for name, own in self.checksums(step).items() if not is_optimizer(name)}

    def _needed(self, step: int) -> Iterator[tuple[int, dict[str, str]]]:
        """The folders that a run goes on from, each with its files. Ask for the next once one is whole."""
        yield step, self.checksums(step)
        best = self.progress(step).best_step
        if best not in (0, step):
            yield best, self._model_files(best)
        if self.uses_copy_of_base(step):
            yield BASE, self.checksums(BASE)

    def _fault(self, step: int, recipe: Recipe | None) -> str | None:
        try:
            for own, files in self._needed(step):
                if recipe and self.progress(step).has_ended(recipe):
                    fault = damage(self.folder(own), self._model_files(own))
                else:
                    fault = plain_damage(self.folder(own), files, opens_model=own in (step, BASE))
                if fault:
                    return fault
        except _NoManifest as error:
            return str(error)
        return None

    def has_whole_model(self, step: int) -> bool:
        """Read in full, with any copy of its base."""
        steps = [step, BASE] if self.uses_copy_of_base(step) else [step]
        return not any(damage(self.folder(own), self._model_files(own)) for own in steps)

    def fault_in_share(self, progress: Progress, rank: int, ranks: int) -> str | None:
        """A rank's part in checking what `newest_whole` has left."""
        is_remote = not isinstance(self.root, Path)
        for step, files in self._needed(progress.step):
            own = {name: files[name] for name in dealt(files, rank, ranks) if is_remote or is_shard(name)}
            if is_remote and rank == 0 and step in (progress.step, BASE):  # All start from this node's copy.
                own |= self._model_files(step)
            fault = damage(self.folder(step), own)
            if fault:
                return fault
        return None
