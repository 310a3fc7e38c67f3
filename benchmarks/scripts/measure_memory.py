"""The peak memory of each of a run's workers on a random Llama, as it starts and then as it resumes.

    python benchmarks/scripts/measure_memory.py CORPUS 400m|1b WORKERS [KEY=VALUE ...]

The Llama is stored in bf16, as published ones are, with SmolLM2's tokenizer. `torchrun` starts the workers.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch
import transformers

from longloom.benchmarks.timing import resident_peak
from longloom.trainer.backbones.files import find_backbone

SHAPES = {
    "400m": {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 23, "vocab_size": 49152},
    "1b": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256},
}
KEYS = "checkpoint_every=2 keep_checkpoints=1 validation_limit=4 evaluation.actors=0 tracking.enabled=false"


def save_llama(size: str, folder: Path) -> None:
    heads = {"num_attention_heads": SHAPES[size]["hidden_size"] // 64, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(**SHAPES[size], **heads, tie_word_embeddings=True)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    for file in find_backbone("HuggingFaceTB/SmolLM2-135M", weights=False).glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)
    print(f"{model.num_parameters():,} weights", flush=True)


def peaks(command: list[str]) -> list[float]:
    """Of each process, in GB of resident memory, the largest first."""
    job, found = psutil.Popen(command, stdout=subprocess.DEVNULL), {}
    while job.poll() is None:
        with suppress(psutil.Error, OSError):
            for process in (job, *job.children(recursive=True)):
                found[process.pid] = max(found.get(process.pid, 0), resident_peak(process.pid) / 1e9)
        time.sleep(0.1)
    if job.returncode:
        sys.exit(job.returncode)
    return sorted(found.values(), reverse=True)


corpus, size, workers, *keys = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    save_llama(size, Path(scratch, "llama"))
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={workers}"]
    places = [f"data={corpus}", f"backbone={scratch}/llama", f"out={scratch}/run"]
    train = [*launcher, "-m", "longloom", "train", "hint/roc", *places, *KEYS.split(), *keys]
    for name, steps in (("Starting", 2), ("Resuming", 3)):
        found = peaks([*train, f"steps={steps}"])[: int(workers)]
        print(f"{name}, in GB:", *(f"{peak:.2f}" for peak in found), flush=True)
