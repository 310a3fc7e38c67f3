"""The DeepSpeed keys that a user may set, which are those that change memory and speed alone.

A key that the recipe governs is let through if it agrees, is off or is "auto", and is then left out.
"""

import json
import math
from collections.abc import Callable
from typing import Any

from longloom.trainer.recipe import Recipe

# Takes a value, and returns what DeepSpeed gets in its place: None for nothing.
Rule = Callable[[Any], Any]

AUTO = "auto"  # Hugging Face's word for a value that the trainer fills in.
_SIZES = (
    "allgather_bucket_size",
    "stage3_prefetch_bucket_size",
    "stage3_param_persistence_threshold",
    "stage3_model_persistence_threshold",
    "stage3_max_live_parameters",
    "stage3_max_reuse_distance",
)
_SWITCHES = (
    "overlap_comm",
    "contiguous_gradients",
    "reduce_scatter",
    "allgather_partitions",
    "use_multi_rank_bucket_allreduce",
    "stage3_use_all_reduce_for_fetch_params",
    "stage3_allgather_sequential",
    "memory_efficient_linear",
)

_PRECISION = "weights and gradients stay in fp32, so that a checkpoint fits any precision. Use precision=bf16"
_ROUNDED = "ranks would exchange rounded numbers, and the losses would depend on workers. Use precision=bf16"
_SCALED = "the loop scales the gradients itself, by the global batch's counts. Use lr"
_SPLIT = "the model is split only by plain ZeRO, over all workers. Use zero=3 and workers"
_SAVED = "DeepSpeed's own checkpoints are neither written nor read. Use checkpoint_every"
_LOGGED = "metrics go to metrics.jsonl and MLflow. Use log_every and tracking.enabled"
_DATA = "a batch is a function of the corpus, the seed and the step. Use batch and max_tokens"
_STEPPED = "the step would be another optimizer's, whose state no checkpoint holds. Use optimizer"
_REWRITTEN = "DeepSpeed would rewrite or relaunch the model's training. Use zero and micro_batch_tokens"
_RECOMPUTED = "the model recomputes its activations itself. Use activation_checkpointing=true"
_IN_MEMORY = 'checkpoints need the state in memory. Offload to "cpu", or use zero=3 and more workers'


class Fault(Exception):
    """What is wrong with a value. It learns its keys, the innermost first, on its way out."""

    keys: tuple[str, ...] = ()
    shown = ""

    def inside(self, key: str, value: Any) -> "Fault":
        self.keys, self.shown = (key, *self.keys), self.shown or json.dumps(value, ensure_ascii=False)[:60]
        return self


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Fault("and must be true or false")
    return value


def _whole(least: int) -> Rule:
    def rule(value: Any) -> int:
        # DeepSpeed's own examples write sizes as 5e8, which JSON reads as a float.
        if type(value) not in (int, float) or not least <= value < 2**63 or value % 1:
            raise Fault(f"and must be a whole number, at least {least}")
        return int(value)

    return rule


def _unused(check: Rule) -> Rule:
    """For a key that is common in DeepSpeed files, and that has no bearing on a run."""

    def rule(value: Any) -> None:
        check(value)

    return rule


def _among(value: Any, choices: tuple[Any, ...]) -> bool:
    """Python alone takes true for 1."""
    return any(value == choice and isinstance(value, bool) == isinstance(choice, bool) for choice in choices)


def _only(reason: str, *harmless: Any) -> Rule:
    def rule(value: Any) -> None:
        if not _among(value, harmless):
            raise Fault(f"which is refused: {reason} in the recipe instead")

    return rule


def _agrees(key: str, ours: Any, *also: Any) -> Rule:
    shown = "unset" if ours is None else ours
    return _only(f"the recipe decides this, and its {key} is {shown}. Use {key}", ours, *also)


def _off(reason: str, *also: Any) -> Rule:
    """For a switch, or for a section: one that is not enabled, or that has nothing in it switched on."""

    def rule(value: Any) -> None:
        if not isinstance(value, dict):
            _only(reason, False, 0, None, AUTO, *also)(value)
            return
        for key in ["enabled"] if "enabled" in value else value:
            try:
                rule(value[key])
            except Fault as fault:
                raise fault.inside(key, value[key]) from None

    return rule


def _offload(recipe: Recipe, least_stage: int) -> dict[str, Any]:
    def device(value: Any) -> str | None:
        if value == "none":
            return None
        if value == "nvme":
            _only(_IN_MEMORY)(value)
        if value != "cpu":
            raise Fault('and must be "cpu" or "none"')
        if recipe.zero < least_stage:
            _only(f"DeepSpeed would ignore it at stage {recipe.zero}. Use zero={least_stage}")(value)
        return "cpu"

    # The unused ones tune NVMe.
    return {
        "device": device,
        "pin_memory": _switch,
        "nvme_path": lambda value: None,
        **dict.fromkeys(("buffer_count", "buffer_size", "max_in_cpu"), _unused(_whole(0))),
        **dict.fromkeys(("pipeline_read", "pipeline_write", "fast_init"), _unused(_switch)),
    }


def _zero_rules(recipe: Recipe) -> dict[str, Any]:
    def renamed(name: str) -> Rule:
        def rule(value: Any) -> None:
            if value is not False:
                raise Fault(f'which is an old form. Write "{name}": {{"device": "cpu"}}')

        return rule

    def round_robin(value: Any) -> None:
        # DeepSpeed reorders the flat vector, but not the map from each parameter to its place there.
        if _switch(value) and recipe.zero in (1, 2):
            reason = "checkpoints would hold the moments under the wrong names. Leave it out, or use zero=3"
            _only(reason)(value)

    quantised = ("zero_quantized_weights", "zero_quantized_nontrainable_weights", "zero_quantized_gradients")
    exports = ("stage3_gather_16bit_weights_on_model_save", "stage3_gather_fp16_weights_on_model_save")
    return {
        "stage": _agrees("zero", recipe.zero),
        "offload_optimizer": _offload(recipe, 1)
        | {"ratio": _only(_STEPPED, 1), "super_offload": _off(_STEPPED)},
        "offload_param": _offload(recipe, 3),
        **dict.fromkeys(("reduce_bucket_size", "sub_group_size"), _whole(1)),
        **dict.fromkeys(_SIZES, _whole(0)),
        **dict.fromkeys(_SWITCHES, _switch),
        # Every export is whole, whatever the first two say.
        **dict.fromkeys((*exports, "ignore_unused_parameters"), _unused(_switch)),
        "round_robin_gradients": round_robin,
        "cpu_offload": renamed("offload_optimizer"),
        "cpu_offload_param": renamed("offload_param"),
        **dict.fromkeys(quantised, _off(_ROUNDED)),
        "zero_hpz_partition_size": _only(_SPLIT, 0, 1),
        "mics_shard_size": _only(_SPLIT, -1),
        "compute_grad_norm": _only("clipping needs the norm. Use clip=0", True),
        **dict.fromkeys(("zenflow", "reflow"), _only(_STEPPED)),
        **dict.fromkeys(("elastic_checkpoint", "pipeline_loading_checkpoint"), _off(_SAVED)),
    }


def _batch_rules(recipe: Recipe) -> dict[str, Any]:
    share = math.ceil(recipe.batch / recipe.workers)
    micro_batch = recipe.micro_batch or share
    return {
        "train_batch_size": _agrees("batch", recipe.batch),
        "train_micro_batch_size_per_gpu": _agrees("micro_batch", recipe.micro_batch, micro_batch),
        "gradient_accumulation_steps": _only(
            "the loop accumulates as often as the global batch needs. Use batch and micro_batch",
            1,
            math.ceil(share / micro_batch),
        ),
    }


def _optimizer_rules(recipe: Recipe) -> dict[str, Any]:
    # DeepSpeed's "Adam" decouples the weight decay too, unless adam_w_mode is false.
    same_optimizer = _agrees("optimizer", recipe.optimizer, *["adamw"] * (recipe.optimizer == "adam"))
    betas = [recipe.momentum, recipe.adam_beta2]
    return {
        "optimizer": {
            "type": lambda value: same_optimizer(str(value).lower()),
            "params": {
                "lr": _agrees("lr", recipe.lr),
                "betas": _only(f"the recipe's are {betas}. Use momentum and adam_beta2", betas),
                "momentum": _agrees("momentum", recipe.momentum),
                "eps": _agrees("adam_epsilon", recipe.adam_epsilon),
                "weight_decay": _agrees("weight_decay", recipe.weight_decay),
                "adam_w_mode": _only("weight decay is always decoupled. Use weight_decay", True),
                "torch_adam": _unused(_switch),
            },
        },
        "scheduler": {
            "type": _agrees("schedule", recipe.schedule, *["WarmupDecayLR"] * (recipe.schedule == "linear")),
            "params": {
                "warmup_min_lr": _only("the warm-up starts from 0. Use warmup", 0),
                "warmup_max_lr": _agrees("lr", recipe.lr),
                "warmup_num_steps": _agrees("warmup", recipe.warmup),
                "warmup_type": _agrees("schedule", recipe.schedule),
                "total_num_steps": _agrees("steps", recipe.steps),
            },
        },
        "gradient_clipping": _agrees("clip", recipe.clip),
    }


def _precision_rules(recipe: Recipe) -> dict[str, Any]:
    def bf16(value: Any) -> None:
        _off(_PRECISION, *[True] * (recipe.precision == "bf16"))(value)

    def autocast(value: Any) -> None:
        # With no type, torch's autocast on a GPU is fp16.
        is_bf16 = isinstance(value, dict) and value.get("dtype") in ("bfloat16", "bf16")
        (bf16 if is_bf16 else _off(_PRECISION))(value)

    wire_types = ("communication_data_type", "seq_parallel_communication_data_type")
    return {
        **dict.fromkeys(("bf16", "bfloat16"), bf16),
        "torch_autocast": autocast,
        **dict.fromkeys(("fp16", "amp", "compression_training", "weight_quantization"), _off(_PRECISION)),
        "data_types": dict.fromkeys(
            ("grad_accum_dtype", "param_dtype", "buffer_dtype"), _only(_PRECISION, "fp32")
        ),
        **dict.fromkeys(wire_types, _only(_ROUNDED, "fp32")),
    }


def rules_for(recipe: Recipe) -> dict[str, Any]:
    """For each key its rule, and for each section its keys' rules."""
    monitors = ("tensorboard", "wandb", "comet", "csv_monitor", "flops_profiler", "comms_logger")
    reports = ("wall_clock_breakdown", "memory_breakdown", "dump_state")
    return {
        "zero_optimization": _zero_rules(recipe),
        **_batch_rules(recipe),
        **_optimizer_rules(recipe),
        **_precision_rules(recipe),
        "steps_per_print": _unused(_whole(0)),
        **dict.fromkeys(("zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer"), _unused(_switch)),
        **dict.fromkeys(("prescale_gradients", "sparse_gradients"), _off(_SCALED)),
        "gradient_predivide_factor": _only(_SCALED, 1),
        **dict.fromkeys(("pipeline", "tensor_parallel", "expert_parallel"), _off(_SPLIT, 1)),
        "hybrid_engine": _off(_SPLIT),
        "sequence_parallel_size": _only(_SPLIT, 1),
        **dict.fromkeys(("checkpoint", "nebula", "datastates"), _off(_SAVED)),
        **dict.fromkeys((*monitors, *reports), _off(_LOGGED)),
        **dict.fromkeys(("data_efficiency", "curriculum_learning", "dataloader_drop_last"), _off(_DATA)),
        **dict.fromkeys(("autotuning", "elasticity", "compile", "progressive_layer_drop"), _off(_REWRITTEN)),
        "activation_checkpointing": _off(_RECOMPUTED),
        "aio": _off(_IN_MEMORY),
    }
