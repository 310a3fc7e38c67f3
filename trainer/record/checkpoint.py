"""A run's checkpoints. Each is a whole model folder plus the optimizer's state, whatever the number of
workers or the ZeRO stage, and exists only once its manifest, written last, does."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from longloom.errors import InputError, NewerFormatError, RunError, reason_of
from longloom.storage.formats import Format, file_sha256, filling
from longloom.storage.lease import check_leases
from longloom.storage.locations import Location, move_folder, remove_folder
from longloom.storage.node_cache import local_folder

log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = Format("longloom-checkpoint", 1)
MANIFEST = "checkpoint.json"
OPTIMIZER = "optimizer.safetensors"


@dataclass(frozen=True)
class Progress:
    """All of a run's state that is no tensor. The data's state is the step."""

    step: int = 0
    best_step: int = 0
    """0 until a checkpoint has been validated. One that is saved on SIGTERM is not."""
    best_loss: float | None = None
    truncated_texts: int = 0


class Checkpoints:
    def __init__(self, root: Location) -> None:
        self.root = root

    def folder(self, step: int) -> Location:
        return self.root / f"step-{step:08d}"

    def local_folder(self, step: int) -> Path:
        """The folder or, if that is in object storage, a checked copy on this node."""
        fault = None if isinstance(self.root, Path) else self._fault(step)
        if fault:
            raise InputError(
                f"{fault}. Run the same command again, which goes on from the checkpoint before."
            )
        return local_folder(self.folder(step))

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

    def commit(self, progress: Progress, write: Callable[[Path], None]) -> None:
        folder = self.folder(progress.step)
        check_leases(self.root.parent)
        self.set_aside_after(progress.step - 1)
        try:
            with filling(folder) as local:
                write(local)
                checksums = {file.name: file_sha256(file) for file in sorted(local.iterdir())}
            check_leases(self.root.parent)
            CHECKPOINT_FORMAT.write(folder / MANIFEST, {"progress": asdict(progress), "files": checksums})
        except Exception as error:
            # safetensors and tokenizers report a full disk in errors of their own.
            if not isinstance(error, OSError) and "os error" not in str(error):
                raise
            remove_folder(folder)
            raise self.out_of_room(f"write the checkpoint {folder}", error) from None

    def out_of_room(self, action: str, error: Exception) -> RunError:
        return RunError(
            f"Cannot {action}: {reason_of(error)}. {self.last_kept()}"
            "Make room there, and run the same command again."
        )

    def last_kept(self) -> str:
        """A sentence for an error message, or nothing."""
        steps = self.steps()
        return f"The checkpoint of step {steps[-1]} is kept. " if steps else ""

    def newest_whole(self, last_step: int | None = None) -> Progress:
        """Where a run can go on: the newest checkpoint that is undamaged, together with its best one.

        Only one that training goes on from needs its optimizer, so not one at or past `last_step`.
        """
        faults = []
        for step in reversed(self.steps()):
            fault = self._fault(step, needs_optimizer=last_step is None or step < last_step)
            if fault is None:
                progress = self.progress(step)
                if progress.best_step not in (0, step):
                    fault = self._fault(progress.best_step, needs_optimizer=False)
                if fault is None:
                    return progress
            log.warning("Skipping the checkpoint of step %d: %s.", step, fault)
            faults.append(fault)
        if faults:
            raise InputError(
                f"No checkpoint in {self.root} is whole: {faults[0]}. Restore one, or choose another out."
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
        return CHECKPOINT_FORMAT.read(self.folder(step) / MANIFEST)["files"]

    def pin(self, step: int) -> Location:
        """While this file exists, the checkpoint is not pruned."""
        return self.folder(step).with_suffix(".pin")

    def _keep_mark(self, step: int) -> Location:
        return self.folder(step).with_suffix(".keep")

    def _remove(self, step: int) -> None:
        """What its manifest lists, and that last, so that the next pruning finishes one that was cut off."""
        folder = self.folder(step)
        with suppress(InputError, KeyError):
            listed = self.checksums(step)
            for file in [file for file in folder.iterdir() if file.name in listed]:
                file.unlink(missing_ok=True)
            (folder / MANIFEST).unlink(missing_ok=True)
            if not any(folder.glob("*")):
                remove_folder(folder)

    def _begun(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.root.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)

    def _fault(self, step: int, needs_optimizer: bool = True) -> str | None:
        folder = self.folder(step)
        try:
            files = self.checksums(step)
        except NewerFormatError:
            raise
        except (InputError, KeyError):
            return f"{folder / MANIFEST} is missing or damaged"
        if not needs_optimizer:
            files.pop(OPTIMIZER, None)
        local = local_folder(folder)
        damaged = _damaged_files(local, files)
        if damaged and local != folder:  # The fault may be in this node's copy alone.
            for file in (file for file in local.iterdir() if file.name in damaged):
                file.unlink(missing_ok=True)
            damaged = _damaged_files(local_folder(folder), files)
        return f"{folder / damaged[0]} is missing or damaged" if damaged else None


def _damaged_files(folder: Path, checksums: Mapping[str, str]) -> list[str]:
    present = {file.name for file in folder.iterdir()}
    return [
        name for name, own in checksums.items() if name not in present or file_sha256(folder / name) != own
    ]
