"""How a translation model decodes: the keys that a recipe sets, a model stores and a command may change."""

from dataclasses import dataclass, replace
from typing import Any, Self

from longloom.keys import key
from longloom.trainer.recipe import with_options


@dataclass(kw_only=True, repr=False)
class CommonDecoding:
    """The keys that pretrained translators have too."""

    beam: int | None = key(
        None, "The beam size. 1 is greedy. By default 4 for a pretrained model, and else 1.", ge=1, le=256
    )
    length_penalty: float | None = key(
        None, "A beam's log-probability is divided by its length to this power. By default 1.", ge=-10, le=10
    )
    context: int | None = key(
        None,
        "How many sentences before it a sentence is translated with. By default `context` for a fine-tuned "
        "model, and whole passages for one that was trained from nothing.",
        ge=0,
    )

    def changed(self, **options: Any) -> Self:
        return with_options(self, **options)

    def settings(self) -> dict[str, Any]:
        """Without the keys that are not set, it equals what every release has stored."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        """Labels of stored evaluations are made from it."""
        values = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({values})"


@dataclass(repr=False)
class Decoding(CommonDecoding):
    end_penalty: float = key(0.0, "Higher gives longer translations. Tuning replaces it in the export.")
    max_iterations: int = key(64, "The most rounds of insertion.", ge=1)

    def changed(self, **options: Any) -> Self:
        """An end penalty suits one beam size. What greedy search shrugs off makes a beam run on."""
        found = super().changed(**options)
        is_stale = (found.beam or 1) != (self.beam or 1) and options.get("end_penalty") is None
        return replace(found, end_penalty=0.0) if is_stale else found
