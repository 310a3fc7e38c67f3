"""What `mlflow.pyfunc.load_model` makes of an exported model. Its `MLmodel` file names this module."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from longloom.eval.judges import load_judge
from longloom.trainer.decoding.storyteller import Storyteller
from longloom.trainer.decoding.translator import Translator
from longloom.trainer.models.card import Card, JudgeCard, StoryCard, find_model


@dataclass(frozen=True)
class _Model:
    answer: Callable[..., list[Any]]

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> list[Any]:
        """MLflow has made a data frame of one column from the texts."""
        return self.answer(model_input.iloc[:, 0].tolist(), **(params or {}))


def _load_pyfunc(path: str) -> _Model:
    card = Card.read(find_model(path))
    if isinstance(card, StoryCard):
        return _Model(Storyteller.load(path).generate)
    if isinstance(card, JudgeCard):
        judge = load_judge(path, card.aspect)
        return _Model(lambda texts: judge.scores([""] * len(texts), texts))
    translator = Translator.load(path)
    return _Model(lambda texts: [translator.translate(text) for text in texts])
