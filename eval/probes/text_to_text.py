"""An encoder-decoder of `transformers`, given a task by a prefix."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch

from longloom.cudnn import without_cudnn_attention
from longloom.trainer.backbones.files import find_backbone

_BATCH = 64
_LONGEST = 256


class TextToText:
    def __init__(self, name: str, device: torch.device) -> None:
        from longloom.trainer.backbones.huggingface.pretrained import (
            read_text_to_text,  # It imports transformers.
        )

        network, self._tokenizer = read_text_to_text(find_backbone(name))
        self._network = network.to(device)
        self._device = device
        self._special = re.compile("|".join(map(re.escape, self._tokenizer.all_special_tokens)))

    def write(self, texts: Sequence[str], report: Callable[[float], None]) -> list[str]:
        """Greedily. Empty for a text that is too long, or whose output does not end."""
        config = self._network.config
        found = [""] * len(texts)
        ids = {
            key: getattr(config, key) for key in ("decoder_start_token_id", "eos_token_id", "pad_token_id")
        }
        for indices, inputs in self._batches(texts, report):
            room = 2 * inputs["input_ids"].shape[1]
            with torch.inference_mode(), without_cudnn_attention():
                outputs = self._network.generate(
                    **inputs, **ids, max_new_tokens=room, suppress_tokens=[config.pad_token_id]
                )
            for index, tokens, read in zip(indices, outputs.tolist(), inputs["attention_mask"], strict=True):
                if config.eos_token_id in tokens[1:] and read.sum() < _LONGEST:
                    found[index] = self._tokenizer.decode(tokens, skip_special_tokens=True).strip()
        return found

    def choose(
        self, texts: Sequence[str], answer: str, other: str, report: Callable[[float], None]
    ) -> list[float]:
        """The probability of `answer` against `other`, by their first tokens."""
        tokens = [self._tokenizer.encode(word, add_special_tokens=False)[0] for word in (answer, other)]
        found = [0.0] * len(texts)
        for indices, inputs in self._batches(texts, report):
            start = inputs["input_ids"].new_full(
                (len(indices), 1), self._network.config.decoder_start_token_id
            )
            with torch.inference_mode(), without_cudnn_attention():
                logits = self._network(**inputs, decoder_input_ids=start, use_cache=False).logits
            probabilities = logits[:, 0, tokens].softmax(-1)[:, 0].tolist()
            for index, probability in zip(indices, probabilities, strict=True):
                found[index] = probability
        return found

    def _batches(
        self, texts: Sequence[str], report: Callable[[float], None]
    ) -> Iterator[tuple[list[int], dict[str, Any]]]:
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        for start in range(0, len(texts), _BATCH):
            indices = by_length[start : start + _BATCH]
            # The space keeps a user's </s> ordinary text.
            plain = [self._special.sub(lambda name: f"{name[0][0]} {name[0][1:]}", texts[i]) for i in indices]
            inputs = self._tokenizer(
                plain, padding=True, truncation=True, max_length=_LONGEST, return_tensors="pt"
            )
            yield indices, {key: inputs[key].to(self._device) for key in ("input_ids", "attention_mask")}
            report(start + len(indices))


@cache
def load_text_to_text(name: str, device: torch.device) -> TextToText:
    return TextToText(name, device)
