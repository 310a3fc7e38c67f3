"""A chat template as a frame: the prompt is the user's turn, and the story the assistant's.

The template is rendered once, around sample texts, and the ids on either side of them are kept. So no
prompt or story passes through Jinja, and none is searched for special tokens.
"""

import json
import re
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from longloom.errors import InputError, first_line
from longloom.storage.hub import CHAT_TEMPLATE, fetch_if_left_out
from longloom.trainer.backbones.vocabulary import ChatTurns, Frame, Spacing, Vocabulary

NO_TEMPLATE = "Give chat.template=false to train without it."
# They differ at both ends, where a tokenizer may join them to the template's own text.
_PROMPTS = ("Quiet zebras graze", "a fox ran.", '"Why?"', "12 owls, 7")
_STORY = "Jays mimic hawks"
_SYSTEM = "Vexed wombats dig"
_CONTEXTS = ("", "\n")
# What a template is told of today, by the codes of `strftime`. Llama 3's own falls back on this day.
_DAY = {"Y": "2024", "y": "24", "m": "07", "B": "July", "b": "Jul", "d": "26", "-d": "26", "A": "Friday"}
_DAY |= {"a": "Fri", "H": "00", "M": "00", "S": "00"}
_FEWEST_POSITIONS = 16  # For a prompt and its story.


def find_template(folder: Path, tokenizer: Any) -> str | None:
    """That of a tokenizer of `transformers` which was read from `folder`."""
    template = tokenizer.chat_template
    if not template and fetch_if_left_out(folder, CHAT_TEMPLATE, NO_TEMPLATE):
        template = (folder / CHAT_TEMPLATE).read_text(encoding="utf-8")
    return template.get("default") if isinstance(template, dict) else template


def in_template(folder: Path, tokenizer: Any, plain: Frame, template: str, system: str | None) -> Vocabulary:
    """`tokenizer` is that of `transformers`, with the markers, and `plain` its frame without a template."""
    _make_controls_special(tokenizer.backend_tokenizer, template)
    named = {name: token for name, token in tokenizer.special_tokens_map.items() if name in template}
    roles = plain.special_tokens | {name.removesuffix("_token"): token for name, token in named.items()}
    try:
        frame = _Trial(tokenizer, replace(plain, special_tokens=roles), template, system).frame()
    except InputError:
        raise
    except Exception as error:  # A template may raise anything.
        reason = first_line(error).rstrip(".")
        raise InputError(f"Cannot use the chat template in {folder}: {reason}. {NO_TEMPLATE}") from None
    if frame.shared_positions and frame.shared_positions - frame.template_tokens < _FEWEST_POSITIONS:
        raise InputError(
            f"The chat template in {folder} takes {frame.template_tokens} of the model's "
            f"{frame.shared_positions} positions. {'Shorten chat.system.' if system else NO_TEMPLATE}"
        )
    return Vocabulary(tokenizer.backend_tokenizer, frame)


def _make_controls_special(backend: Any, template: str) -> None:
    """Such as Qwen's `<think>`, so that no text can spell one. Added words and runs of spaces stay."""
    backend.add_special_tokens(
        [
            AddedToken(
                token.content,
                single_word=token.single_word,
                lstrip=token.lstrip,
                rstrip=token.rstrip,
                normalized=token.normalized,
                special=True,
            )
            for token in backend.get_added_tokens_decoder().values()
            if re.fullmatch("<.+>", token.content)
            or (re.fullmatch(r"\[.+\]", token.content) and token.content in template)
        ]
    )


def _settled(template: str, system: str | None, reply_begins: str = "") -> str:
    """The template with what training has fixed: the day, no reasoning, and the default system message."""
    before = []
    if "strftime_now" in template:
        day = "".join(f" | replace('%{code}', '{value}')" for code, value in _DAY.items())
        before.append("{% macro strftime_now(format) %}{{ format" + day + " }}{% endmacro %}")
    if "enable_thinking" in template:
        before.append("{% if enable_thinking is undefined %}{% set enable_thinking = false %}{% endif %}")
    if system is not None:
        message = json.dumps({"role": "system", "content": system}, ensure_ascii=False)
        before.append(
            "{% if messages[0]['role'] != 'system' %}"
            f"{{% set messages = [{message}] + messages %}}{{% endif %}}"
        )
    if reply_begins:
        ending = json.dumps(reply_begins, ensure_ascii=False)
        # Jinja drops a template's last line break, which would now stand in the middle.
        template = template.removesuffix("\n") + f"{{{{ {ending} if add_generation_prompt else '' }}}}"
    # Unlike a tag, an expression leaves the template's first spaces and line breaks as they were.
    return "".join(before) + "{{ '' }}" + template if before else template


class _Trial:
    """Finds the frame that gives the ids of `apply_chat_template`. Raises ValueError if none does."""

    def __init__(self, tokenizer: Any, plain: Frame, template: str, system: str | None) -> None:
        self._tokenizer, self._plain, self._template, self._system = tokenizer, plain, template, system
        self._vocabulary = Vocabulary(tokenizer.backend_tokenizer, plain)
        self._reply_begins = ""

    def frame(self) -> Frame:
        asked = self._render(None, _PROMPTS[0])
        answered = self._render(None, _PROMPTS[0], _STORY)
        if asked.count(_PROMPTS[0]) != 1 or answered.count(_STORY) != 1:
            raise ValueError("it does not show each turn's text once")
        if self._system is not None:
            self._check_system()
        start, _, ending = answered.partition(_STORY)
        between = start[len(asked) :] if start.startswith(asked) else ""
        space = between[len(between.rstrip(" ")) :]
        self._reply_begins = between.removesuffix(space)
        if (asked + self._reply_begins).rstrip().endswith("<think>"):  # The story is no reasoning.
            self._reply_begins += "\n</think>\n\n"

        prompt, before, after = self._around_prompt(asked.partition(_PROMPTS[0])[2])
        if not after:
            raise ValueError("nothing in it ends the user's turn")
        template = _settled(self._template, self._system, self._reply_begins)
        return replace(
            self._plain,
            end=self._end_of_turn(ending),
            before_prompt=before,
            after_prompt=after[:-1],
            opening=after[-1:],
            chat=ChatTurns(template, self._system, prompt, self._story_spacing(space)),
        )

    def _render(self, system: str | None, *turns: str) -> str:
        roles = ("user", "assistant")
        return self._tokenizer.apply_chat_template(
            [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)],
            chat_template=_settled(self._template, system, self._reply_begins),
            add_generation_prompt=len(turns) == 1,
            tokenize=False,
        )

    def _check_system(self) -> None:
        try:
            is_shown = _SYSTEM in self._render(_SYSTEM, _PROMPTS[0])
        except Exception:  # As Gemma's does.
            is_shown = False
        if not is_shown:
            raise InputError("The backbone's chat template takes no system message. Drop chat.system.")

    def _ids(self, prompt: str, reply: str = "") -> list[int]:
        """Those of `apply_chat_template`, except that a system message stays text."""
        text = self._render(self._system, prompt)
        start = end = 0
        if self._system:
            before, _, after = self._render(_SYSTEM, prompt).partition(_SYSTEM)
            start, end = len(before), len(text) - len(after)
        encoding = self._with_special_tokens(text + reply)
        ids: list[int] = []
        for token, (first, last) in zip(encoding.ids, encoding.offsets, strict=True):
            is_spelt = first < end and start < last and self._vocabulary.is_control(token)
            ids += self._vocabulary.encode_spaced(text[first:last], Spacing("\n")) if is_spelt else [token]
        return ids

    def _with_special_tokens(self, text: str) -> Any:
        backend = self._tokenizer.backend_tokenizer
        backend.encode_special_tokens = False
        encoding = backend.encode(text, add_special_tokens=False)
        backend.encode_special_tokens = True
        return encoding

    def _around_prompt(self, following: str) -> tuple[Spacing, list[int], list[int]]:
        """How a prompt is spaced, and the ids before and after it."""
        encode = self._vocabulary.encode_spaced
        wanted = {prompt: self._ids(prompt) for prompt in (*_PROMPTS, "")}
        whole = wanted[_PROMPTS[0]]
        line_breaks = following[: len(following) - len(following.lstrip("\n"))]
        fitting = []
        for trail, context, lead in product(("", line_breaks), _CONTEXTS, ("", " ")):
            spacing = Spacing(context, lead, trail)
            own = encode(_PROMPTS[0], spacing)
            for place in (place for place in range(len(whole)) if whole[place : place + len(own)] == own):
                before, after = whole[:place], whole[place + len(own) :]
                missed = [
                    text for text, ids in wanted.items() if before + encode(text, spacing) + after != ids
                ]
                if not any(missed):  # Around an empty prompt, the template's own spaces may join.
                    fitting.append(((len(missed), -len(own)), spacing, before, after))
        if not fitting:
            raise ValueError("its tokens change with the text of the prompt")
        # A space that the samples' first words do not take up, another word might. So it goes with them.
        return min(fitting, key=lambda found: found[0])[1:]

    def _story_spacing(self, space: str) -> Spacing:
        asked, answered = self._ids(_PROMPTS[0]), self._ids(_PROMPTS[0], space + _STORY)
        for context, lead in product(_CONTEXTS, (space, "")):
            if asked + self._vocabulary.encode_spaced(_STORY, Spacing(context, lead)) == answered:
                return Spacing(context, lead)
        return Spacing("\n", space)  # The template ends in a space, which is a token of its own by then.

    def _end_of_turn(self, ending: str) -> int:
        encoding = self._with_special_tokens(ending)
        for token, (start, _) in zip(encoding.ids, encoding.offsets, strict=True):
            if self._vocabulary.is_control(token) and not ending[:start].strip():
                return token
        raise ValueError("no special token ends the assistant's turn")
