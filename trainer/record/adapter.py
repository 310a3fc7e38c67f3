"""The checkpoint of a run with adapters. It holds what is trained, under the names that `peft` opens.

The frozen weights are its base: a commit on the hub or, as anything else may change or go, a copy in the run.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from longloom.errors import InputError
from longloom.storage.formats import Format
from longloom.storage.hub import WEIGHTS, is_commit, split_revision, weight_files
from longloom.trainer.backbones.files import StoredTensors
from longloom.trainer.backbones.matmul import is_transposed
from longloom.trainer.recipe import Recipe
from longloom.trainer.tensor_file import TensorFile, state_of

ADAPTER_FORMAT = Format("longloom-adapter", 1)
ADAPTER = "adapter.json"
PEFT_CONFIG = "adapter_config.json"
LORA_A, LORA_B, MARKER_ROWS = "lora_A.weight", "lora_B.weight", "token_adapter.trainable_tokens_delta"
PEFT_PREFIX = "base_model.model."

State = Mapping[str, Tensor]


def adapter_file(name: str) -> str:
    """What stands in for a file of a model folder."""
    return f"adapter_{name}"


def peft_name(name: str, part: str | None = None) -> str:
    """Of a tensor, or of a part of the adapter around it."""
    return PEFT_PREFIX + (f"{name.removesuffix('.weight')}.{part}" if part else name)


class AdapterFiles:
    def __init__(
        self,
        model: nn.Module,
        files_of: Callable[[State], list[TensorFile]],
        recipe: Recipe,
        backbone: Path | None,
    ) -> None:
        """`files_of` says where a model without adapters is stored. This one came from `backbone`."""
        self._files_of, self._recipe = files_of, recipe
        names = {parameter: name for name, parameter in model.named_parameters()}
        self._frozen = {name for parameter, name in names.items() if not parameter.requires_grad}
        self._parts: dict[str, dict[str, str]] = {}
        """For each weight that is adapted, the names of its adapter's parts."""
        self._markers: list[int] = []
        self._is_transposed = self._has_output_bias = False
        layer: Any
        for layer in model.modules():
            if hasattr(layer, "lora_A"):
                a, b = (names[matrices["default"].weight] for matrices in (layer.lora_A, layer.lora_B))
                self._parts[names[layer.base_layer.weight]] = {LORA_A: a, LORA_B: b}
                self._is_transposed |= is_transposed(layer.base_layer)
            elif getattr(layer, "marker_rows", None) is not None:
                self._parts[names[layer.weight]] = {MARKER_ROWS: names[layer.marker_rows]}
                self._markers = list(layer.markers)
                bias = getattr(layer, "bias", None)
                if isinstance(bias, nn.Parameter):  # Its markers' entries are in no base.
                    self._frozen.discard(names[bias])
                    self._has_output_bias = True
        is_pinned = is_commit(split_revision(recipe.backbone)[1])
        self._on_hub = self._names_in(backbone, state_of(model)) if backbone and is_pinned else None

    @property
    def needs_copy_of_base(self) -> bool:
        return self._on_hub is None

    def base_files(self, state: State) -> list[TensorFile]:
        """Those of the model without its adapters."""
        parts = {name for own in self._parts.values() for name in own.values()}
        return self._files_of({n.replace(".base_layer.", "."): state[n] for n in state if n not in parts})

    def files(self, state: State) -> list[TensorFile]:
        """Those of a checkpoint. One that has no adapted weight, such as that of HINT's heads, is as ever."""
        found = []
        for file, frozen in self._with_frozen(state):
            if frozen:
                tensors = {peft_name(name): own for name, own in file.tensors.items() if name not in frozen}
                for name, ours in frozen.items():
                    parts = self._parts.get(ours, {})
                    tensors |= {peft_name(name, part): state[own] for part, own in parts.items()}
                file = TensorFile(adapter_file(file.name), tensors)
            found.append(file)
        return found

    def _with_frozen(self, state: State) -> list[tuple[TensorFile, dict[str, str]]]:
        """Each file with, if it has adapted weights, the model's name for each of its frozen ones."""
        frozen = {id(state[name]): name for name in self._frozen}
        found = []
        for file in self.base_files(state):
            own = {name: frozen[id(tensor)] for name, tensor in file.tensors.items() if id(tensor) in frozen}
            found.append((file, own if self._parts.keys() & own.values() else {}))
        return found

    def _names_in(self, backbone: Path, state: State) -> dict[str, str] | None:
        """What its files call each frozen weight. None if they lack one."""
        stored = StoredTensors(weight_files(backbone))
        names = {name: stored.name_of(name) for _, frozen in self._with_frozen(state) for name in frozen}
        found = {ours: theirs for ours, theirs in names.items() if theirs}
        return found if len(found) == len(names) else None

    @torch.no_grad()
    def load(self, checkpoint: Path, model: nn.Module) -> None:
        for file in self.files(state_of(model)):
            stored = StoredTensors([checkpoint / file.name])
            for name, tensor in file.tensors.items():
                if stored.shapes.get(name) == tuple(tensor.shape):
                    tensor.copy_(stored.read(name))
                elif isinstance(tensor, nn.Parameter):  # Buffers vary with the version of transformers.
                    raise InputError(f"{checkpoint / file.name} has no '{name}' of this model's shape.")

    def describe(self, state: State, folder: Path) -> None:
        """After the rest of the checkpoint's small files."""
        adapted = {file.name: (file, frozen) for file, frozen in self._with_frozen(state) if frozen}
        described = folder / "config.json"
        config = json.loads(described.read_bytes()) if described.exists() else {}
        peft, tables = self._for_peft(*adapted[WEIGHTS], config)
        if not tables:
            (folder / PEFT_CONFIG).write_text(json.dumps(peft, indent=1))
        content = {
            "base": None if self.needs_copy_of_base else self._recipe.backbone,
            "markers": self._markers,
            "peft": peft,
            "tables_for_peft": tables,
            "files": {name: self._entry(*own) for name, own in adapted.items()},
        }
        ADAPTER_FORMAT.write(folder / ADAPTER, content)

    def _entry(self, file: TensorFile, frozen: Mapping[str, str]) -> dict[str, Any]:
        tensors = {
            name: {
                "shape": list(file.tensors[name].shape),
                "is_bf16": file.tensors[name].dtype == torch.bfloat16,
                "in_base": self._on_hub[name] if self._on_hub else name,
            }
            for name in frozen
        }
        return {"metadata": file.metadata, "may_be_sharded": file.may_be_sharded, "frozen": tensors}

    def _for_peft(
        self, file: TensorFile, frozen: Mapping[str, str], config: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[str]]:
        """Its configuration, and the tables that it needs whole, where it cannot take single rows.

        It would tie the rows of Flan-T5's two tables, and it has none for a bias.
        """

        def layers_with(part: str) -> list[str]:
            adapted = (name for name, ours in frozen.items() if part in self._parts.get(ours, {}))
            return [name.removesuffix(".weight") for name in adapted]

        recipe, lora, tables = self._recipe, self._recipe.lora, layers_with(MARKER_ROWS)
        takes_rows = not self._has_output_bias and (len(tables) < 2 or not config.get("is_encoder_decoder"))
        # Any other base has no name: a path is private, and its last part may name a model on the hub.
        is_on_hub = not recipe.init and recipe.pretrained and is_commit(split_revision(recipe.backbone)[1])
        base, revision = split_revision(recipe.backbone) if is_on_hub else (None, None)
        task = _peft_task(config)
        heads = {name.partition(".")[0] for name in file.tensors} - {
            name.partition(".")[0] for name in frozen
        }
        peft = {
            "peft_type": "LORA",
            "task_type": task,
            "base_model_name_or_path": base,
            "revision": revision,
            "r": lora.rank,
            "lora_alpha": lora.scale * lora.rank,
            "lora_dropout": lora.dropout,
            "fan_in_fan_out": self._is_transposed,
            "target_modules": layers_with(LORA_A),
            "trainable_token_indices": dict.fromkeys(tables, self._markers)
            if tables and takes_rows
            else None,
            "modules_to_save": sorted(heads) if task == "SEQ_CLS" else None,
        }
        return peft, [] if takes_rows else [f"{name}.weight" for name in tables]


def _peft_task(config: Mapping[str, Any]) -> str | None:
    if not config:
        return None
    if config["architectures"][0].endswith("ForSequenceClassification"):
        return "SEQ_CLS"
    return "SEQ_2_SEQ_LM" if config.get("is_encoder_decoder") else "CAUSAL_LM"
