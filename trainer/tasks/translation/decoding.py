"""How a translation model decodes: the keys that a recipe sets, a model stores and a command may change."""

from dataclasses import dataclass
from typing import Any, Self

from longloom.keys import key
from longloom.trainer.recipe import with_options


@dataclass
class Decoding:
    end_penalty: float = key(0.0, "Higher gives longer translations. Tuning replaces it in the export.")
    max_iterations: int = key(64, "The most rounds of insertion.", ge=1)

    def changed(self, **options: Any) -> Self:
        return with_options(self, **options)

    def settings(self) -> dict[str, Any]:
        return dict(vars(self))
