"""What `mlflow.pyfunc.load_model` makes of an exported model. Its `MLmodel` file names this module."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from longloom.errors import InputError
from longloom.eval.judges import load_judge
from longloom.plugins import is_import_path
from longloom.trainer.record.card import Card, find_model
from longloom.trainer.record.mlflow_model import STORY_PARAMETERS, TRANSLATION_PARAMETERS
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.storyteller import Storyteller
from longloom.trainer.tasks.judge.card import JudgeCard
from longloom.trainer.tasks.pretrained_translation.opening import open_translator


@dataclass(frozen=True)
class _Model:
    answer: Callable[..., list[Any]]
    parameters: Collection[str] = ()

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> list[Any]:
        """MLflow has made a data frame of one column from the texts, and None of what was not given."""
        given = {name: value for name, value in (params or {}).items() if value is not None}
        refused = [name for name in given if name not in self.parameters]
        if refused:
            raise InputError(
                f"This model takes no {', '.join(refused)}. "
                f"Its parameters are: {', '.join(self.parameters) or 'none'}."
            )
        return self.answer(model_input.iloc[:, 0].tolist(), **given)


def _stories(teller: Storyteller, prompts: list[str], **options: Any) -> list[Any]:
    """One result for each prompt: a story, or with `n` a list of them."""
    if is_import_path(options.get("rules", "")):  # Whoever calls a server must not make it import code.
        raise InputError("Through MLflow, rules can name only Longloom's own, such as top-k=50.")
    texts, n = teller.generate(prompts, **options), options.get("n")
    return [texts[start : start + n] for start in range(0, len(texts), n)] if n else list(texts)


def _load_pyfunc(path: str) -> _Model:
    folder = find_model(path)
    card = Card.read(folder).with_plugins((), folder)  # MLflow has no way for a user to name a plug-in.
    if isinstance(card, StoryCard):
        return _Model(partial(_stories, Storyteller.load(path)), STORY_PARAMETERS)
    if isinstance(card, JudgeCard):
        judge = load_judge(path, card.aspect)
        return _Model(lambda texts: judge.scores([""] * len(texts), texts))
    translator = open_translator(path)

    def translate(texts: list[str], **options: Any) -> list[str]:
        return [translator.translate(text, **options) for text in texts]

    return _Model(translate, TRANSLATION_PARAMETERS)
