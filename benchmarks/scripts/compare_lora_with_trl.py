"""Bits per byte on held-out stories after 100 steps of LoRA, here and in TRL's `SFTTrainer`.

    python benchmarks/scripts/compare_lora_with_trl.py CORPUS [BACKBONE]

Both train on the same batches with the same settings, and stock `transformers` scores both in fp32.
"""

import math
import sys
import tempfile
from pathlib import Path

import datasets
import peft
import torch
import transformers
import trl
from torch.nn import functional as F

import longloom
from longloom.trainer.recipe_files import stored_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import training_stream

STEPS, BATCH, RANK, RATE, HELD_OUT = 100, 8, 16, 2e-4, 300
corpus = longloom.Corpus(sys.argv[1])
backbone = sys.argv[2] if sys.argv[2:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = transformers.AutoTokenizer.from_pretrained(backbone)
held_out = list(corpus.records("val", HELD_OUT))
size = sum(len(" ".join(record["sentences"]).encode()) for record in held_out)


def as_example(record):
    story = " ".join(record["sentences"])
    if not tokenizer.chat_template:
        return {"prompt": record["prompt"], "completion": f" {story}"}
    user, assistant = {"role": "user", "content": record["prompt"]}, {"role": "assistant", "content": story}
    return {"prompt": [user], "completion": [assistant]}


def stock_tokens(record):
    """Those before the story, and the story's with its end token."""
    example, end = as_example(record), [tokenizer.eos_token_id]
    if not tokenizer.chat_template:
        return tokenizer(example["prompt"]).input_ids, tokenizer(example["completion"]).input_ids + end
    before = tokenizer.apply_chat_template(example["prompt"], add_generation_prompt=True)["input_ids"]
    return before, tokenizer(example["completion"][0]["content"]).input_ids + end


@torch.no_grad()
def bits_per_byte(model, texts, left_out=()):
    total = 0.0
    for before, story in texts:
        logits = model.eval()(input_ids=torch.tensor([before + story[:-1]])).logits[0, -len(story) :]
        losses = F.cross_entropy(logits.float(), torch.tensor(story), reduction="none")
        total += sum(
            loss for loss, label in zip(losses.tolist(), story, strict=True) if label not in left_out
        )
    return total / math.log(2) / size


def opened(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


with tempfile.TemporaryDirectory() as scratch:
    run = RunFolder(Path(scratch, "ours"))
    keys = {"backbone": backbone, "steps": STEPS, "batch": BATCH, "lr": RATE, "adam_epsilon": 1e-8}
    quiet = {"cluster": "none", "evaluation": {"actors": 0}, "tracking": {"enabled": False}}
    longloom.train(
        "hint/roc", data=corpus, out=run.path, lora={"rank": RANK}, validation_limit=8, **keys, **quiet
    )
    layout, recipe = longloom.load(run.path).layout, stored_recipe(run)
    stories = [layout.story(record["prompt"], record["sentences"]) for record in held_out]
    marked = [(story.source + layout.opening, story.labels[len(layout.opening) - 1 :]) for story in stories]
    figures = {
        "Longloom, as `bpb` counts": bits_per_byte(opened(run.model), marked, (layout.sen, layout.dis)),
        "Longloom, paying for its markers too": bits_per_byte(opened(run.model), marked),
    }

    stream = training_stream(recipe, corpus)
    records = [draw.record for step in range(1, STEPS + 1) for draw in stream.draws(step)]
    settings = trl.SFTConfig(
        scratch,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        learning_rate=RATE,
        train_sampling_strategy="sequential",
        bf16=recipe.precision == "bf16",
        use_cpu=True,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = trl.SFTTrainer(
        opened(backbone),
        settings,
        train_dataset=datasets.Dataset.from_list([as_example(record) for record in records]),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(
            r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"
        ),
    )
    trainer.train()
    plain = [stock_tokens(record) for record in held_out]
    merged = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).merge_and_unload()
    figures |= {
        "TRL": bits_per_byte(merged.float(), plain),
        "Untrained": bits_per_byte(opened(backbone), plain),
    }

for name, figure in figures.items():
    print(f"{name:40} {figure:.4f}")
