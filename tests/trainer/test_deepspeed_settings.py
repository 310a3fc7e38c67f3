"""Reading a user's DeepSpeed JSON. `test_engine.py` and `test_optimizers.py` train with what it accepts."""

import json
import subprocess
import sys
from functools import reduce

import pytest

from longloom.errors import InputError
from longloom.trainer.deepspeed_settings import read_settings
from longloom.trainer.recipe import Recipe

# As files for Hugging Face's Trainer are written.
TRAINER_STYLE = """{
  "fp16": {"enabled": "auto", "loss_scale": 0, "initial_scale_power": 16},
  "bf16": {"enabled": "auto"},
  "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "eps": "auto"}},
  "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_max_lr": "auto", "total_num_steps": "auto"}},
  "zero_optimization": {
    "stage": 3,
    "offload_optimizer": {"device": "cpu", "pin_memory": true},
    "offload_param": {"device": "none"},
    "overlap_comm": false,
    "sub_group_size": 1e9,
    "reduce_bucket_size": "auto",
    "stage3_max_reuse_distance": 0,
    "stage3_gather_16bit_weights_on_model_save": true
  },
  "gradient_accumulation_steps": "auto",
  "gradient_clipping": "auto",
  "train_batch_size": "auto",
  "steps_per_print": 2000,
  "wall_clock_breakdown": false
}"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **keys):
        (tmp_path / "mine.json").write_text(text, encoding=encoding)
        return read_settings(Recipe(deepspeed=str(tmp_path / "mine.json"), **{"zero": 2} | keys))

    return read


def nested(key, value):
    return json.dumps(reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_what_tunes_memory_and_speed_is_kept(read, encoding):
    found = read(TRAINER_STYLE, encoding, zero=3)
    assert found == {
        "zero_optimization": {
            "offload_optimizer": {"device": "cpu", "pin_memory": True},
            "overlap_comm": False,
            "sub_group_size": 10**9,
            "stage3_max_reuse_distance": 0,
        }
    }
    assert type(found["zero_optimization"]["sub_group_size"]) is int


def test_no_file_is_no_settings():
    assert read_settings(Recipe()) == {}


@pytest.mark.parametrize(
    ("key", "value", "keys"),
    [
        ("train_batch_size", 10, {}),
        ("train_micro_batch_size_per_gpu", 5, {"workers": 2}),
        ("train_micro_batch_size_per_gpu", 2, {"micro_batch": 2}),
        ("gradient_accumulation_steps", 3, {"batch": 12, "workers": 2, "micro_batch": 2}),
        ("gradient_clipping", 1, {}),
        ("scheduler.type", "WarmupCosineLR", {"schedule": "cosine"}),
        ("scheduler.params", {"warmup_type": "linear", "cos_min_ratio": 0}, {"schedule": "cosine"}),
        ("optimizer.params.betas", [0.9, 0.999], {}),
        ("optimizer.params.lr", 3e-5, {}),
        ("bf16.enabled", True, {"precision": "bf16"}),
        ("torch_autocast", {"enabled": True, "dtype": "bfloat16"}, {"precision": "bf16"}),
        ("torch_autocast.enabled", False, {"precision": "bf16"}),
        ("fp16", {"enabled": False, "loss_scale": 128}, {}),
        ("tensorboard", {"enabled": False, "output_path": "logs"}, {}),
        ("communication_data_type", "fp32", {}),
        ("zero_force_ds_cpu_optimizer", True, {}),
        ("zero_optimization.stage", "auto", {}),
        ("zero_optimization.offload_param", None, {}),
        ("zero_optimization.zero_quantized_weights", False, {}),
        ("zero_optimization.round_robin_gradients", False, {}),
        ("zero_optimization.round_robin_gradients", True, {"zero": 3}),
        ("tensor_parallel.autotp_size", 1, {}),
    ],
)
def test_what_agrees_or_is_off_passes_and_never_reaches_deepspeed(read, key, value, keys):
    assert read(nested(key, value), **keys) == {}


@pytest.mark.parametrize(
    ("key", "value", "remedy", "keys"),
    [
        ("train_batch_size", 32, "Give 10, or use the recipe's batch", {}),
        ("train_micro_batch_size_per_gpu", 4, "recipe's micro_batch", {}),
        ("gradient_accumulation_steps", 4, "recipe's batch and micro_batch", {}),
        ("gradient_clipping", 0, "Give 1.0, or use the recipe's clip", {}),
        ("gradient_clipping", True, "recipe's clip", {}),
        ("optimizer.type", "OneBitAdam", "recipe's optimizer", {}),
        ("optimizer.type", "AdamW", 'Give "sm3"', {"optimizer": "sm3"}),
        ("optimizer.params.lr", 0.1, "recipe's lr", {}),
        ("scheduler.type", "WarmupLR", "recipe's schedule", {}),
        ("scheduler.type", "WarmupCosineLR", "recipe's schedule", {}),
        ("scheduler.params.cos_min_ratio", 0.1, "recipe's schedule", {"schedule": "cosine"}),
        ("scheduler.type", "WarmupDecayLR", "recipe's schedule", {"schedule": "quadratic-warmup"}),
        ("fp16.enabled", True, "recipe's precision", {"precision": "bf16"}),
        ("bf16.enabled", True, "recipe's precision", {"precision": "fp32"}),
        ("amp.enabled", True, "recipe's precision", {}),
        ("torch_autocast.enabled", True, "recipe's precision", {"precision": "bf16"}),
        ("communication_data_type", "fp16", "recipe's precision", {}),
        ("data_types.grad_accum_dtype", "bf16", "recipe's precision", {}),
        ("prescale_gradients", True, "Leave it out", {}),
        ("pipeline.stages", 2, "recipe's zero=3", {}),
        ("tensor_parallel.autotp_size", 2, "recipe's zero=3", {}),
        ("checkpoint.load_universal", True, "Leave it out", {}),
        ("wandb.enabled", True, "Leave it out", {}),
        ("activation_checkpointing.cpu_checkpointing", True, "recipe's activation_checkpointing=true", {}),
        ("zero_optimization.stage", 3, "Give 2, or use the recipe's zero", {}),
        ("zero_optimization.zero_quantized_gradients", True, "Leave it out", {}),
        ("zero_optimization.zero_hpz_partition_size", 8, "Give 0 or 1.", {}),
        ("zero_optimization.offload_param.device", "cpu", "recipe's zero=3", {}),
        ("zero_optimization.offload_optimizer.device", "cpu", "recipe's zero=1", {"zero": 0}),
        ("zero_optimization.offload_optimizer.device", "nvme", 'Give "cpu" or "none"', {}),
        ("zero_optimization.offload_optimizer.ratio", 0.5, "Give 1.", {}),
        ("zero_optimization.round_robin_gradients", True, "recipe's zero=3", {"zero": 1}),
        ("zero_optimization.round_robin_gradients", True, "recipe's zero=3", {"zero": 2}),
        ("zero_optimization.cpu_offload", True, "Leave it out", {}),
        ("zero_optimization", True, "Give an object", {}),
        ("zero_optimization.overlap_comm", "false", "Give true or false", {}),
        ("zero_optimization.overlap_comm", 1, "Give true or false", {}),
        ("zero_optimization.offload_optimizer.device", "gpu", 'Give "cpu" or "none"', {}),
        *(
            ("zero_optimization.reduce_bucket_size", size, "Give a whole number, at least 1", {})
            for size in (0, 1.5, "5e8", True, [1], float("nan"), float("inf"))
        ),
    ],
)
def test_a_refusal_names_the_file_the_key_and_the_remedy(read, key, value, remedy, keys):
    with pytest.raises(InputError) as refusal:
        read(nested(key, value), **keys)
    section, _, name = key.rpartition(".")  # A feature's section is shown whole.
    shown = (f"'{key}' as {json.dumps(value)}.", f"'{section}' as {json.dumps({name: value})}.")
    assert any(f"mine.json: Longloom cannot train with {what}" in str(refusal.value) for what in shown)
    assert remedy in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"zero_optimisation": {}}', "Did you mean 'zero_optimization'"),
        ('{"zero_optimization": {"overlap_com": true}}', "'zero_optimization.overlap_com' .* 'overlap_comm'"),
        ('{"overlap_comm": true}', "inside 'zero_optimization'"),
        ('{"zero_optimization.stage": 2}', "Did you mean 'zero_optimization'"),
        ('{"fp16": {"enabled": true, "enabled": false}}', "'enabled' is given twice"),
        ('{\r\n"fp16": {},\r\n// off\r\n}', "line 3: this is not JSON"),
        ("", "line 1: this is not JSON"),
        ("[" * 100_000, "this is not JSON"),
        ("[]", "holds no JSON object"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_file_is_explained(read, text, message):
    with pytest.raises(InputError, match=f"mine.json.*{message}"):
        read(text)


def test_a_missing_file_a_folder_and_an_empty_name_are_explained(tmp_path):
    for name, message in ((tmp_path / "none.json", "none.json does not exist"), (tmp_path, "is a folder")):
        with pytest.raises(InputError, match=message):
            read_settings(Recipe(deepspeed=str(name)))
    with pytest.raises(InputError, match="deepspeed is empty"):
        read_settings(Recipe(deepspeed=""))


def test_checking_loads_neither_torch_nor_deepspeed():
    check = (
        "import sys, longloom.trainer.deepspeed_settings; assert not {'torch', 'deepspeed'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
