"""The recipe keys of fine-tuning a translator, and how a pretrained one decodes unless told otherwise."""

from dataclasses import dataclass, replace

from longloom.keys import key
from longloom.trainer.tasks.translation.decoding import CommonDecoding

STOCK_DECODING = CommonDecoding(beam=4, length_penalty=1.0, context=0)
"""Chosen on validation data: see docs/translating.md."""


@dataclass
class FineTuneKeys:
    context: int = key(1, "Each sentence is trained with 0 to so many of the sentences before it.", ge=0)
    languages: str | None = key(
        None, "Such as `eng_Latn-zho_Hans`, where the corpus's do not settle the model's codes."
    )
    decoding: CommonDecoding = key(CommonDecoding, free=True)

    def settled_decoding(self) -> CommonDecoding:
        return replace(STOCK_DECODING, context=self.context).changed(**vars(self.decoding))
