"""A user's own DeepSpeed JSON file. Only the keys that change memory and speed alone reach DeepSpeed.

Any other key must be "auto", be off, or agree with the recipe, and is then left out. DeepSpeed's own models
check no value here: importing it takes seconds, and fixes its device before a worker has chosen one.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from longloom.data_shards.sources.files import File
from longloom.errors import InputError, suggest
from longloom.trainer.recipe import Recipe

_UNSET = (None, "auto")  # The second is Hugging Face's word for a value that the trainer fills in.


@dataclass(frozen=True)
class _Allowed:
    values: list[Any] | range
    """False comes first for a feature, which may also be a section with nothing switched on."""
    recipe_key: str = ""
    """What to use in place of any other value."""
    is_passed_on: bool = False

    def admits(self, value: Any) -> bool:
        if isinstance(self.values, range):  # DeepSpeed's own examples write 5e8, which JSON reads as a float.
            return type(value) in (int, float) and value % 1 == 0 and int(value) in self.values
        if isinstance(value, dict) and self.values[0] is False:
            deciding = [value["enabled"]] if "enabled" in value else value.values()
            return all(inner in _UNSET or self.admits(inner) for inner in deciding)
        return any(value == own and isinstance(value, bool) == isinstance(own, bool) for own in self.values)

    def remedy(self) -> str:
        if isinstance(self.values, range):
            return f"Give a whole number, at least {self.values.start}."
        choices = "Give " + " or ".join(map(json.dumps, self.values))
        advice = "Leave it out" if self.values[0] is False else choices
        return f"{advice}, or use the recipe's {self.recipe_key}." if self.recipe_key else f"{advice}."


_SIZE = _Allowed(range(2**63), is_passed_on=True)
_SWITCH = _Allowed([True, False], is_passed_on=True)
_IGNORED_SIZE = replace(_SIZE, is_passed_on=False)
_IGNORED_SWITCH = replace(_SWITCH, is_passed_on=False)
_OFF = _Allowed([False, 0])


def _each(keys: str, allowed: _Allowed) -> dict[str, Any]:
    return dict.fromkeys(keys.split(), allowed)


def _offload_keys(recipe: Recipe, least_stage: int) -> dict[str, Any]:
    """Below that stage, DeepSpeed would ignore the device."""
    can_offload = recipe.zero >= least_stage
    no_device = _Allowed(["none"], f"zero={least_stage}")
    return {
        "device": _Allowed(["cpu", "none"], is_passed_on=True) if can_offload else no_device,
        "pin_memory": _SWITCH,
        "ratio": _Allowed([1]),
        "super_offload": _OFF,
        "nvme_path": None,  # Any value, which is ignored like the rest of NVMe's.
        **_each("buffer_count buffer_size max_in_cpu", _IGNORED_SIZE),
        **_each("pipeline_read pipeline_write fast_init", _IGNORED_SWITCH),
    }


def _zero_keys(recipe: Recipe) -> dict[str, Any]:
    sizes = """allgather_bucket_size stage3_prefetch_bucket_size stage3_param_persistence_threshold
        stage3_model_persistence_threshold stage3_max_live_parameters stage3_max_reuse_distance"""
    switches = """overlap_comm contiguous_gradients reduce_scatter allgather_partitions
        use_multi_rank_bucket_allreduce stage3_use_all_reduce_for_fetch_params stage3_allgather_sequential
        memory_efficient_linear"""
    ignored = """stage3_gather_16bit_weights_on_model_save stage3_gather_fp16_weights_on_model_save
        ignore_unused_parameters"""
    unsupported = """zero_quantized_weights zero_quantized_nontrainable_weights zero_quantized_gradients
        cpu_offload cpu_offload_param zenflow reflow elastic_checkpoint pipeline_loading_checkpoint"""
    return {
        "stage": _Allowed([recipe.zero], "zero"),
        "offload_optimizer": _offload_keys(recipe, 1),
        "offload_param": _offload_keys(recipe, 3),
        **_each("reduce_bucket_size sub_group_size", replace(_SIZE, values=range(1, 2**63))),
        **_each(sizes, _SIZE),
        **_each(switches, _SWITCH),
        **_each(ignored, _IGNORED_SWITCH),
        **_each(unsupported, _OFF),
        # At stages 1 and 2, checkpoints would hold Adam's moments under the wrong names.
        "round_robin_gradients": _Allowed([False], "zero=3") if recipe.zero in (1, 2) else _IGNORED_SWITCH,
        "zero_hpz_partition_size": _Allowed([0, 1]),
        "mics_shard_size": _Allowed([-1]),
        "compute_grad_norm": _Allowed([True], "clip=0"),
    }


def _allowed_keys(recipe: Recipe, autocast_is_bf16: bool) -> dict[str, Any]:
    share = math.ceil(recipe.batch / recipe.workers)
    micro_batch = recipe.micro_batch or share
    # DeepSpeed's "Adam" decouples the weight decay too, unless adam_w_mode is false.
    optimizers = ["adam", "adamw"] if recipe.optimizer == "adam" else [recipe.optimizer]
    own_name = {"linear": ["WarmupDecayLR"], "cosine": ["WarmupCosineLR"]}.get(recipe.schedule, [])
    is_cosine = recipe.schedule == "cosine"
    bf16 = _Allowed([False, 0, recipe.precision == "bf16"], "precision")
    no_other_precision = _Allowed([False, 0], "precision")
    fp32 = _Allowed(["fp32"], "precision")
    unsupported = """prescale_gradients sparse_gradients hybrid_engine checkpoint nebula datastates aio
        tensorboard wandb comet csv_monitor flops_profiler comms_logger wall_clock_breakdown memory_breakdown
        dump_state data_efficiency curriculum_learning dataloader_drop_last autotuning elasticity compile
        progressive_layer_drop"""
    return {
        "zero_optimization": _zero_keys(recipe),
        "train_batch_size": _Allowed([recipe.batch], "batch"),
        "train_micro_batch_size_per_gpu": _Allowed([micro_batch], "micro_batch"),
        "gradient_accumulation_steps": _Allowed([1, math.ceil(share / micro_batch)], "batch and micro_batch"),
        "gradient_clipping": _Allowed([recipe.clip], "clip"),
        "optimizer": {
            "type": _Allowed(optimizers, "optimizer"),
            "params": {
                "lr": _Allowed([recipe.lr], "lr"),
                "betas": _Allowed([[recipe.momentum, recipe.adam_beta2]], "momentum and adam_beta2"),
                "momentum": _Allowed([recipe.momentum], "momentum"),
                "eps": _Allowed([recipe.adam_epsilon], "adam_epsilon"),
                "weight_decay": _Allowed([recipe.weight_decay], "weight_decay"),
                "adam_w_mode": _Allowed([True], "weight_decay"),
                "torch_adam": _IGNORED_SWITCH,
            },
        },
        "scheduler": {
            "type": _Allowed([*own_name, recipe.schedule], "schedule"),
            "params": {
                "warmup_type": _Allowed(["linear" if is_cosine else recipe.schedule], "schedule"),
                **(_each("warmup_min_ratio cos_min_ratio", _Allowed([0], "schedule")) if is_cosine else {}),
                "warmup_min_lr": _Allowed([0], "warmup"),
                "warmup_max_lr": _Allowed([recipe.lr], "lr"),
                "warmup_num_steps": _Allowed([recipe.warmup], "warmup"),
                "total_num_steps": _Allowed([recipe.steps], "steps"),
            },
        },
        **_each("bf16 bfloat16", bf16),
        "torch_autocast": bf16 if autocast_is_bf16 else no_other_precision,
        **_each("fp16 amp compression_training weight_quantization", no_other_precision),
        **_each("communication_data_type seq_parallel_communication_data_type", fp32),
        "data_types": _each("grad_accum_dtype param_dtype buffer_dtype", fp32),
        "activation_checkpointing": replace(_OFF, recipe_key="activation_checkpointing=true"),
        **_each("pipeline tensor_parallel expert_parallel", _Allowed([False, 0, 1], "zero=3 and workers")),
        **_each("sequence_parallel_size gradient_predivide_factor", _Allowed([1])),
        **_each(unsupported, _OFF),
        **_each("zero_allow_untested_optimizer zero_force_ds_cpu_optimizer", _IGNORED_SWITCH),
        "steps_per_print": _IGNORED_SIZE,
    }


def read_settings(recipe: Recipe) -> dict[str, Any]:
    """What the recipe's `deepspeed` file adds to the engine's own configuration."""
    if recipe.deepspeed is None:
        return {}
    if not recipe.deepspeed:
        raise InputError("deepspeed is empty. Name a JSON file, or leave the key out.")
    path = Path(recipe.deepspeed).expanduser()
    given = _read_object(path)
    autocast = given.get("torch_autocast")  # With no type, it is fp16 on a GPU.
    autocast_is_bf16 = isinstance(autocast, dict) and autocast.get("dtype") in ("bfloat16", "bf16")
    return _passed_on(path, given, _allowed_keys(recipe, autocast_is_bf16))


def _read_object(path: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(f"{path}: '{key}' is given twice. Keep one.")
        return dict(pairs)

    try:
        document = json.loads(File(path).whole(), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        place = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else path
        raise InputError(
            f"{place}: this is not JSON ({getattr(error, 'msg', error)}). Mend it; JSON has no comments, "
            "single quotes or trailing commas."
        ) from None
    if not isinstance(document, dict):
        raise InputError(f'{path} holds no JSON object. Write {{"zero_optimization": {{...}}}}.')
    return document


def _passed_on(path: Path, section: dict[str, Any], keys: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The part of a section that DeepSpeed gets."""

    def refusal(key: str, remedy: str) -> InputError:
        shown = json.dumps(section[key], ensure_ascii=False)[:60]
        return InputError(f"{path}: Longloom cannot train with '{prefix}{key}' as {shown}. {remedy}")

    kept: dict[str, Any] = {}
    for key, value in section.items():
        if key not in keys:
            homes = [name for name, inner in keys.items() if isinstance(inner, dict) and key in inner]
            raise refusal(key, f"Put it inside '{prefix}{homes[0]}'." if homes else suggest(key, keys))
        allowed = keys[key]
        if allowed is None or value in _UNSET:
            continue
        if isinstance(allowed, dict):
            if not isinstance(value, dict):
                raise refusal(key, "Give an object in braces.")
            inner = _passed_on(path, value, allowed, f"{prefix}{key}.")
            if inner:
                kept[key] = inner
        elif not allowed.admits(str(value).lower() if prefix + key == "optimizer.type" else value):
            raise refusal(key, allowed.remedy())
        elif allowed.is_passed_on and value != "none":
            kept[key] = int(value) if isinstance(value, float) else value
    return kept
