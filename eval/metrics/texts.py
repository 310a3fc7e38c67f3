"""The stories or translations that are being scored, with what several metrics share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from longloom.eval.metrics.tokens import tokenize, tokenizer_name
from longloom.eval.styles import Styled, language_setting, style_name
from longloom.trainer.recipe import Judges

if TYPE_CHECKING:
    from longloom.eval.judges import Verdict

Sentences = Sequence[str]
_Found = TypeVar("_Found")


@dataclass
class _Texts:
    _found: dict[object, Any] = field(default_factory=dict, init=False)

    def once(self, work: Callable[..., _Found], *arguments: str) -> _Found:
        """The result of work that several metrics need."""
        if (work, arguments) not in self._found:
            self._found[work, arguments] = work(self, *arguments)
        return self._found[work, arguments]


@dataclass
class Stories(_Texts):
    texts: Sequence[str]
    prompts: Sequence[str]
    styled: Styled
    """The texts, the references and the prompts in one style."""
    teacher: str
    device: str | None
    judges: Judges | None
    judged: Mapping[str, Sequence["Verdict"]] | None
    """The judges' verdicts, if they are known already."""

    @property
    def language(self) -> str:
        return self.styled.style.language

    @cached_property
    def tokens(self) -> list[list[str]]:
        return [tokenize(text, self.language) for text in self.styled.texts]

    @property
    def style_settings(self) -> str:
        return f"style:{style_name(self.styled.style)}{language_setting(self.language)}"

    @property
    def token_settings(self) -> str:
        return f"tokenizer:{tokenizer_name(self.language)}|case:kept|{self.style_settings}|prompts:no"

    @property
    def prompt_settings(self) -> str:
        return "prompts:yes" if any(prompt.strip() for prompt in self.styled.prompts) else "prompts:no"


@dataclass
class Translations(_Texts):
    documents: Sequence[Sentences]
    references: Sequence[Sequence[Sentences]]
    """`references[d][r]` is reference r of document d."""
    language: str
    sources: Sequence[Sentences] = ()
