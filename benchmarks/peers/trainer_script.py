"""Fine-tuning with the `Trainer` of `transformers`, as a user would write it. It imports nothing of ours.

    python trainer_script.py MODEL TEXTS.jsonl MAX_TOKENS --output_dir OUT [any training argument]

It leaves the file `stepped` in OUT once it has taken a step.
"""

import json
import sys
from pathlib import Path
from typing import Any

from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    HfArgumentParser,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)


class MarkStep(TrainerCallback):
    def on_step_end(self, args: Any, *_: object, **__: object) -> None:
        Path(args.output_dir, "stepped").touch()


def main(name: str, texts: str, max_tokens: str, *options: str) -> None:
    (arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(list(options))
    has_encoder = AutoConfig.from_pretrained(name).is_encoder_decoder
    model = (AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM).from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    pad = DataCollatorForSeq2Seq(tokenizer, model)
    window = {"truncation": True, "max_length": int(max_tokens)}

    def encode(row: dict[str, str]) -> Any:
        if has_encoder:
            return tokenizer(row["prompt"], text_target=row["story"], **window)
        encoded = tokenizer(f"{row['prompt']} {row['story']}", **window)
        return {**encoded, "labels": encoded["input_ids"]}

    with Path(texts).open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    trainer = Trainer(
        model,
        arguments,
        train_dataset=rows,
        data_collator=lambda batch: pad([encode(row) for row in batch]),
        callbacks=[MarkStep()],
    )
    trainer.train()


if __name__ == "__main__":
    main(*sys.argv[1:])
