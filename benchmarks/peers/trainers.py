"""TRL's `SFTTrainer` and the `Seq2SeqTrainer` of `transformers`, taking one step at a time."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from longloom.benchmarks.timing import Measurement
from longloom.trainer.hardware import computing_in
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.hint.examples import StoryExample

_IGNORED = -100


@dataclass(frozen=True)
class Settings:
    """What a user might try for speed. The defaults were the fastest on a CPU."""

    micro_batch: int | None = None
    padding_free: bool = False
    """`SFTTrainer` only."""
    attention: str | None = None
    """By default SDPA, but on a CPU the plain products, which were faster there."""


def trainer_name(has_encoder: bool) -> str:
    """`SFTTrainer` is a `Trainer` with another loss, so that stands in where TRL is missing."""
    return "Seq2SeqTrainer" if has_encoder else "SFTTrainer" if find_spec("trl") else "Trainer"


def _no_recomputing(arguments: type) -> str:
    """TRL has it on by default, and `transformers` has renamed it."""
    return (
        "activation_checkpointing"
        if hasattr(arguments, "activation_checkpointing")
        else "gradient_checkpointing"
    )


class StockTrainer:
    def __init__(
        self, folder: Path, recipe: Recipe, first: Sequence[StoryExample], name: str, settings: Settings
    ) -> None:
        """It has no gradient checkpointing, and has fused Adam. The `first` batch is for its dataset."""
        import transformers

        os.environ["DS_ACCELERATOR"] = recipe.device  # A trainer imports DeepSpeed, which would warn.
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        self._recipe, self._has_encoder = recipe, name == "Seq2SeqTrainer"
        self._micro_batch = settings.micro_batch or recipe.batch
        model, tokenizer = self._model(folder, settings), transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        options = {
            "output_dir": str(folder / "trainer"),
            "use_cpu": recipe.device == "cpu",
            "bf16": recipe.precision == "bf16" and recipe.weights == "fp32",  # Else autocast only costs.
            "per_device_train_batch_size": self._micro_batch,
            "gradient_accumulation_steps": -(-recipe.batch // self._micro_batch),
            _no_recomputing(transformers.TrainingArguments): False,
            "optim": "adamw_torch_fused",
            "learning_rate": recipe.lr,
            "lr_scheduler_type": "constant",
            "adam_epsilon": recipe.adam_epsilon,
            "max_grad_norm": recipe.clip,
            "max_steps": 1,
            "save_strategy": "no",
            "logging_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        rows = self._rows(first)
        if name == "SFTTrainer":
            import datasets  # type: ignore[import-untyped]
            import trl

            datasets.disable_progress_bars()
            given = trl.SFTConfig(max_length=None, padding_free=settings.padding_free, **options)
            dataset = datasets.Dataset.from_list(rows)
            self._trainer = trl.SFTTrainer(model, given, train_dataset=dataset, processing_class=tokenizer)
        else:
            pad = transformers.DataCollatorForSeq2Seq(tokenizer, model if self._has_encoder else None)
            arguments = getattr(transformers, name.replace("Trainer", "TrainingArguments"))(**options)
            self._trainer = getattr(transformers, name)(model, arguments, pad, rows)
        self._trainer.remove_callback(transformers.PrinterCallback)
        self._has_begun = False

    def _model(self, folder: Path, settings: Settings) -> Any:
        import peft
        import transformers

        recipe, lora = self._recipe, self._recipe.lora
        kind = transformers.AutoModelForSeq2SeqLM if self._has_encoder else transformers.AutoModelForCausalLM
        dtype = torch.bfloat16 if recipe.weights == "bf16" else torch.float32
        attention = settings.attention or ("eager" if recipe.device == "cpu" else "sdpa")
        model = kind.from_pretrained(folder, dtype=dtype, attn_implementation=attention)
        model.config.use_cache = False
        if not lora.rank:
            return model
        adapters = peft.LoraConfig(
            r=lora.rank, lora_alpha=lora.scale * lora.rank, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        return peft.get_peft_model(model, adapters)

    def _rows(self, examples: Sequence[StoryExample]) -> list[dict[str, list[int]]]:
        """Our own tokens, markers and all, with the loss on the story alone."""
        stories = [example.story for example in examples]
        if self._has_encoder:
            return [{"input_ids": story.source, "labels": story.labels} for story in stories]
        return [
            {
                "input_ids": [*story.source, story.inputs[0], *story.labels],
                "labels": [_IGNORED] * (len(story.source) + 1) + story.labels,
            }
            for story in stories
        ]

    def _batches(self, examples: Sequence[StoryExample]) -> tuple[list[Any], Any]:
        """And the number of their labels, if the model can divide by it."""
        rows, size, trainer = self._rows(examples), self._micro_batch, self._trainer
        batches = [trainer.data_collator(rows[start : start + size]) for start in range(0, len(rows), size)]
        return trainer.get_batch_samples(iter(batches), len(batches), trainer.args.device)

    @torch.no_grad()
    def loss_without_dropout(self, examples: Sequence[StoryExample]) -> float:
        trainer = self._trainer
        batch = trainer.data_collator(self._rows(examples))
        with computing_in(self._recipe.precision, trainer.args.device):
            on_device = trainer._prepare_inputs(batch)
            return float(trainer.compute_loss(trainer.model.eval(), on_device))

    def measure(self, work: Sequence[StoryExample]) -> Measurement:
        """The first call is the trainer's own `train`, which sets it up. Later ones are its loop's body."""
        trainer = self._trainer
        if self._has_begun:
            batches, labels = self._batches(work)
            for batch in batches:
                trainer.training_step(trainer.model, batch, labels)
            if self._recipe.clip:
                torch.nn.utils.clip_grad_norm_(trainer.model.parameters(), self._recipe.clip)
            trainer.optimizer.step()
            trainer.model.zero_grad()
        else:
            trainer.train()
            self._has_begun = True
        return Measurement(sum(len(one.story.source) + len(one.story.inputs) for one in work))
