"""The examples in a story model's card, which write a story without Longloom."""

from collections.abc import Iterator

from longloom.storage.locations import Location
from longloom.trainer.backbones.vocabulary import Frame
from longloom.trainer.recipe import Sampling
from longloom.trainer.record.listing import FOLDER_LINE

ADAPTER = "adapter"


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
    options = f"max_new_tokens={min(sampling.max_tokens, window)}"
    if sampling.temperature:
        options += f", do_sample=True, top_k=0, top_p={sampling.top_p}, temperature={sampling.temperature}"
    story = 'output[0, inputs["input_ids"].shape[1] :]' if is_causal else "output[0]"
    yield (
        "With `transformers` alone:",
        f"from transformers import AutoModelFor{kind}, AutoTokenizer\n\n"
        f"{FOLDER_LINE}\n"
        "tokenizer = AutoTokenizer.from_pretrained(folder)\n"
        f"model = AutoModelFor{kind}.from_pretrained(folder)\n"
        f"{reading}\n"
        f"output = model.generate(**inputs, {options})\n"
        f"print(tokenizer.decode({story}, skip_special_tokens=True))",
    )
    if (folder / ADAPTER / "adapter_config.json").exists():
        yield (
            f"The weights here have the adapter merged into them. `{ADAPTER}/` has it alone, and `peft` "
            "puts it on the base model. These lines replace the one that loads `model`:",
            f"from peft import AutoPeftModelFor{kind}\n"
            "from transformers import GenerationConfig\n\n"
            f'model = AutoPeftModelFor{kind}.from_pretrained(f"{{folder}}/{ADAPTER}")\n'
            "model.generation_config = GenerationConfig.from_pretrained(folder)  # Says where a story ends.",
        )
