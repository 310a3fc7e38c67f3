"""An ordinary model folder from the checkpoint of a run with adapters, made a tensor at a time."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from longloom.errors import InputError
from longloom.storage.hub import WEIGHTS, weight_files
from longloom.storage.locations import Location
from longloom.storage.node_cache import local_folder, node_cache
from longloom.trainer.backbones.files import StoredTensors, find_backbone
from longloom.trainer.record.adapter import (
    ADAPTER,
    ADAPTER_FORMAT,
    LORA_A,
    LORA_B,
    MARKER_ROWS,
    PEFT_CONFIG,
    PEFT_PREFIX,
    adapter_file,
    peft_name,
)
from longloom.trainer.record.checkpoint import BASE, MANIFEST, Checkpoints
from longloom.trainer.record.checkpoint_files import is_optimizer
from longloom.trainer.tensor_file import TensorFile


def merged_copy(checkpoint: Location) -> Path:
    """In this node's cache, so that several actors merge it once."""
    local = local_folder(checkpoint, sparing=is_optimizer)
    files = sorted((file.name, file.stat().st_mtime_ns) for file in local.iterdir() if _is_kept(file.name))
    key = hashlib.sha256(repr((local.resolve(), files)).encode()).hexdigest()
    return node_cache().derived(key, partial(merge, checkpoint))


def merge(checkpoint: Location, into: Path) -> None:
    local = local_folder(checkpoint, sparing=is_optimizer)
    adapter = ADAPTER_FORMAT.read(local / ADAPTER)
    base = find_backbone(adapter["base"]) if adapter["base"] else _copy_of_base(checkpoint)
    for name, file in adapter["files"].items():
        stored = StoredTensors(weight_files(base) if adapter["base"] or name == WEIGHTS else [base / name])
        trained = StoredTensors([local / adapter_file(name)])
        layout = {own: _like(entry) for own, entry in file["frozen"].items()}
        for own in trained.shapes:
            if not own.endswith((LORA_A, LORA_B, MARKER_ROWS)):
                layout[own.removeprefix(PEFT_PREFIX)] = trained.read(own)
        merged = TensorFile(name, layout, file["metadata"], file["may_be_sharded"])
        merged.write(into, partial(_merged, adapter, file["frozen"], stored, trained))
    for path in local.iterdir():
        if _is_kept(path.name) and not path.name.startswith("adapter"):
            shutil.copyfile(path, into / path.name)


def write_for_peft(checkpoint: Location, merged: Path, into: Path) -> None:
    """The adapters alone, with the tokenizer, by whose size `peft` makes room for the markers."""
    local = local_folder(checkpoint, sparing=is_optimizer)
    adapter, name = ADAPTER_FORMAT.read(local / ADAPTER), adapter_file(WEIGHTS)
    into.mkdir()
    (into / PEFT_CONFIG).write_text(json.dumps(adapter["peft"], indent=1))
    for path in (*local.glob("tokenizer*"), *local.glob("chat_template*"), local / name):
        shutil.copyfile(path, into / path.name)
    if adapter["tables_for_peft"]:
        trained, whole = StoredTensors([local / name]), StoredTensors(weight_files(merged))
        tensors = {own: trained.read(own) for own in trained.shapes if not own.endswith(MARKER_ROWS)}
        tensors |= {peft_name(own): whole.read(own) for own in adapter["tables_for_peft"]}
        TensorFile(name, tensors).write(into)


def _is_kept(name: str) -> bool:
    return name != MANIFEST and not is_optimizer(name)


def _copy_of_base(checkpoint: Location) -> Path:
    resolved = checkpoint.resolve() if isinstance(checkpoint, Path) else checkpoint
    base = Checkpoints(resolved.parent).folder(BASE)
    if not (base / MANIFEST).exists():
        raise InputError(
            f"{checkpoint} holds only adapters, whose base is missing from {base}. Open the checkpoint "
            "within its run folder, or use the run's model/."
        )
    return local_folder(base)


def _like(entry: Mapping[str, Any]) -> Tensor:
    return torch.empty(
        entry["shape"], dtype=torch.bfloat16 if entry["is_bf16"] else torch.float32, device="meta"
    )


@torch.autocast("cpu", enabled=False)
def _merged(
    adapter: Mapping[str, Any],
    frozen: Mapping[str, Any],
    base: StoredTensors,
    trained: StoredTensors,
    name: str,
) -> Tensor:
    """W + scale · B A, or a table with its markers' rows."""
    if name not in frozen:
        return trained.read(peft_name(name))
    like = _like(frozen[name])
    weight = base.read(frozen[name]["in_base"], like.shape).to(like.dtype, copy=True)
    if peft_name(name, LORA_A) in trained.shapes:
        change = trained.read(peft_name(name, LORA_B)) @ trained.read(peft_name(name, LORA_A))
        peft = adapter["peft"]
        weight.add_(change.T if peft["fan_in_fan_out"] else change, alpha=peft["lora_alpha"] / peft["r"])
    if peft_name(name, MARKER_ROWS) in trained.shapes:
        weight[adapter["markers"]] = trained.read(peft_name(name, MARKER_ROWS)).to(like.dtype)
    return weight
