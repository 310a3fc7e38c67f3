"""What a fine-tuned translator remembers beside its weights."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from longloom.storage.locations import Location
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import Card
from longloom.trainer.record.listing import FOLDER_LINE, Listing
from longloom.trainer.tasks.pretrained_translation.keys import STOCK_DECODING, FineTuneKeys
from longloom.trainer.tasks.translation.card import translation_usage
from longloom.trainer.tasks.translation.decoding import CommonDecoding


@dataclass(frozen=True, kw_only=True)
class FineTunedCard(Card):
    languages: list[str]
    codes: str
    """The languages as the model names them, such as eng_Latn-deu_Latn."""
    prompt: str
    """What stands before a source."""
    is_chat: bool
    system: str | None
    """A chat model's system message."""
    context: int
    """The most sentences of context in training."""
    decoding: CommonDecoding

    purpose = "translation by a fine-tuned model (`longloom translate`)"

    def with_settings_of(self, recipe: Recipe) -> Self:
        return replace(
            super().with_settings_of(recipe), decoding=recipe.keys(FineTuneKeys).settled_decoding()
        )

    def limits(self) -> Iterator[str]:
        yield from super().limits()
        yield f"It was trained with up to {self.context} sentence(s) of context."
        yield "Its translations may leave out, add or repeat words."

    def listing(self, folder: Location) -> Listing:
        usage = [translation_usage(self), ("With `transformers`, a sentence at a time:", self._stock_usage())]
        return Listing("translation", "transformers", self.languages, usage=usage, has_backbone=True)

    def _stock_usage(self) -> str:
        model = "AutoModelForCausalLM" if self.is_chat else "AutoModelForSeq2SeqLM"
        inputs, start = f'tokenizer({json.dumps(self.prompt + "...")}, return_tensors="pt")', ""
        if self.is_chat:
            turns = [("system", self.system), ("user", self.prompt + "...")]
            messages = json.dumps(
                [{"role": role, "content": text} for role, text in turns if text is not None]
            )
            inputs = (
                f'tokenizer.apply_chat_template({messages}, add_generation_prompt=True, return_tensors="pt")'
            )
            start = ', inputs["input_ids"].shape[1] :'
        return (
            f"from transformers import {model}, AutoTokenizer\n\n{FOLDER_LINE}\n"
            f"model, tokenizer = {model}.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)\n"
            f"inputs = {inputs}\n"
            f"tokens = model.generate(**inputs, num_beams={self.decoding.beam}, max_new_tokens=50)\n"
            f"print(tokenizer.decode(tokens[0{start}], skip_special_tokens=True))"
        )

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        card = super().from_json(content)
        return replace(card, decoding=STOCK_DECODING.changed(**vars(card.decoding)))  # Checks the bounds.
