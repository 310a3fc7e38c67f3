"""The examples in a story model's card, which write a story without Longloom."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from longloom.plugins import is_import_path
from longloom.storage.locations import Location, read_from
from longloom.trainer.backbones.vocabulary import Frame
from longloom.trainer.recipe import Sampling
from longloom.trainer.record.adapter import PEFT_CONFIG
from longloom.trainer.record.listing import FOLDER_LINE
from longloom.trainer.rule_names import RULES, built_in_rule

_ADAPTER = "adapter"


def stock_usage(
    folder: Location, frame: Frame | None, prompt: str, sampling: Sampling, window: int
) -> Iterator[tuple[str, str]]:
    """Each a sentence and its code. BART has no frame. `prompt` is a Python literal."""
    is_causal = frame is not None and frame.decoder_only
    kind = "CausalLM" if is_causal else "Seq2SeqLM"
    if frame and frame.chat:
        reading = (
            f'messages = [{{"role": "user", "content": {prompt}}}]\n'
            "inputs = tokenizer.apply_chat_template("
            'messages, add_generation_prompt=True, return_tensors="pt")'
        )
    elif is_causal:
        reading = f'inputs = tokenizer({prompt} + "<dis>", return_tensors="pt")  # <dis> opens the story.'
    else:
        reading = f'inputs = tokenizer({prompt}, return_tensors="pt")'
    if frame and frame.shared_positions:
        window = min(window, (frame.shared_positions - frame.template_tokens) // 2)
    settings, remark = _stock_settings(sampling, window)
    options = ", ".join(f"{name}={value}" for name, value in settings.items())
    story = 'output[0, inputs["input_ids"].shape[1] :]' if is_causal else "output[0]"
    yield (
        f"With `transformers` alone{remark}:",
        f"from transformers import AutoModelFor{kind}, AutoTokenizer\n\n"
        f"{FOLDER_LINE}\n"
        "tokenizer = AutoTokenizer.from_pretrained(folder)\n"
        f"model = AutoModelFor{kind}.from_pretrained(folder)\n"
        f"{reading}\n"
        f"output = model.generate(**inputs, {options})\n"
        f"print(tokenizer.decode({story}, skip_special_tokens=True))",
    )
    if (folder / _ADAPTER / PEFT_CONFIG).exists():
        yield _peft_usage(json.loads(read_from(folder / _ADAPTER / PEFT_CONFIG)), kind)


def _stock_settings(sampling: Sampling, window: int) -> tuple[dict[str, Any], str]:
    """The arguments of `generate`, and what must be said of the decoding rules."""
    settings: dict[str, Any] = {"max_new_tokens": min(sampling.max_tokens, window)}
    if sampling.temperature:
        settings |= {"do_sample": True, "top_k": 0, "top_p": sampling.top_p}
        settings["temperature"] = sampling.temperature
    left_out = []
    for name in sampling.rules:
        is_ours = not is_import_path(name) and name.partition("=")[0] in RULES
        rule: Any = built_in_rule(name) if is_ours else None
        if not hasattr(rule, "in_transformers"):
            left_out.append(f"`{name}`")
        elif sampling.temperature or not getattr(rule, "comes_last", False):  # Greedy has nothing to cut off.
            settings |= rule.in_transformers()
    remark = f", which has no decoding rule like {' or '.join(left_out)}, and so writes without it"
    return settings, remark if left_out else ""


def _peft_usage(config: Mapping[str, Any], kind: str) -> tuple[str, str]:
    adapter = f'f"{{folder}}/{_ADAPTER}"'
    if config.get("revision"):
        opening = f"from peft import AutoPeftModelFor{kind}\nfrom transformers import GenerationConfig\n\n"
        opening += f"model = AutoPeftModelFor{kind}.from_pretrained({adapter})\n"
    else:  # Its base is not on the hub, where `peft` would look for it.
        opening = (
            "from peft import PeftModel\nfrom transformers import GenerationConfig\n\n"
            f'base = AutoModelFor{kind}.from_pretrained("BASE")  # The model that it started from.\n'
            "if base.get_input_embeddings().num_embeddings < len(tokenizer):\n"
            "    base.resize_token_embeddings(len(tokenizer))  # For the markers <sen> and <dis>.\n"
            f"model = PeftModel.from_pretrained(base, {adapter})\n"
        )
    return (
        f"The weights here have the adapter merged into them. `{_ADAPTER}/` has it alone, and `peft` "
        "puts it on the base model. These lines replace the one that loads `model`:",
        opening
        + "model.generation_config = GenerationConfig.from_pretrained(folder)  # Says where a story ends.",
    )
