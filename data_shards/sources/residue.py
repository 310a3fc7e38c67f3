"""What other programs leave in a text: subword pieces, special tokens, escapes and a wrong decoding."""

import html
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.text.size import text_size

_FIRST_TEXTS = 1000
_THEN_EVERY = 101
_ENTITY = r"&(?:#\d{1,7}|#x[0-9a-fA-F]{1,6}|[a-zA-Z]\w{1,9});"
_BACKSLASHED = r"(?:\\r)?\\n|(?:\\u[0-9a-fA-F]{4})+"
_LANGUAGE_TAG = r"(?:[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}|__[a-z]{2,3}__) ?"  # NLLB, mBART and M2M-100.
_SPECIAL_TOKEN = (
    rf"<\|(?!im_start|start_header_id)\w+\|>|^(?:<(?:pad|/?s|bos)> ?)+(?:{_LANGUAGE_TAG})?"
    r"|(?<!>)(?<!> )(?: ?<(?:pad|/s|eos)>)++$|(?<=[.!?\"”])(?: <(?:/?s|eos)>)++(?= )"
)
_CHAT_TEMPLATE = r"<\|(?:im_start|start_header_id)\|>|<start_of_turn>|\[/INST\]|### (?:Assistant|Response):"
_REASONING = r"^\s*<think>[\s\S]*?(?:</think>\s*|\Z)"
_MARKED_WORDS = r"^▁|\s▁|(?: Ġ\w+){2}"  # A Maltese word may start with Ġ.
_AS_WINDOWS_1252 = bytes(range(0x80, 0xC0)).decode("cp1252", "ignore") + "\x80-\x9f"


def _join_marked_words(text: str) -> str:
    return re.sub("[▁Ġ]", " ", text.replace(" ", "")).strip() if re.search(_MARKED_WORDS, text) else text


def _unescape(found: re.Match[str]) -> str:
    if not found[0].startswith("\\u"):
        return "\n"
    return bytes.fromhex(found[0].replace("\\u", "")).decode("utf-16-be", "replace").replace("\0", "")


def _removing(pattern: str) -> Callable[[str], str]:
    return lambda text: re.sub(pattern, "", text)


class Sign(NamedTuple):
    check: str
    what: str
    pattern: str
    undo: Callable[[str], str] | None
    share: float = 0.1
    fewest: int = 2
    """It counts in a file once it is in this share of the texts, and in so many or in all."""
    remedy: str = "Check --encoding, or save the data again, as JSON Lines"
    """Where it cannot be undone."""


_SIGNS = (
    Sign("pieces", "a chat template", _CHAT_TEMPLATE, None, remedy="Save prompts and answers as two columns"),
    Sign("pieces", "a model's reasoning", r"^\s*<think>", _removing(_REASONING)),
    Sign("pieces", "subword pieces (BPE's @@)", r"\S@@ \S", _removing("@@(?: |$)")),
    Sign("pieces", "subword pieces (▁ or Ġ before words)", _MARKED_WORDS, _join_marked_words),
    Sign("pieces", "subword pieces (WordPiece's ##)", r"\w ##\w", _removing(r"(?<=\w) ##(?=\w)")),
    Sign("pieces", "a model's special tokens", _SPECIAL_TOKEN, _removing(_SPECIAL_TOKEN)),
    Sign(
        "escapes",
        "a tokeniser's escapes",
        r" @[-,.]@ ",
        lambda text: re.sub(" @([-,.])@ ", r"\1", text),
        0.02,
    ),
    Sign(
        "escapes",
        "XML's escapes",
        _ENTITY,
        lambda text: re.sub(_ENTITY, lambda m: html.unescape(m[0]), text),
        0.05,
        3,
    ),
    Sign("escapes", "backslash escapes", _BACKSLASHED, lambda text: re.sub(_BACKSLASHED, _unescape, text)),
    Sign(
        "mojibake",
        "UTF-8 that was once read as another encoding",
        f"Ã[{_AS_WINDOWS_1252}]|â€|[ÐÑäåæç][{_AS_WINDOWS_1252}]{{2}}|(?:[ÐÑ][{_AS_WINDOWS_1252}]){{2}}",
        None,
        0.05,
    ),
    Sign("escapes", "lists that were written out as text", r"""^\[\{?['"].*['"}]\]$""", None, 0.5),
    Sign("mojibake", "the escapes of ISO 2022", r"\x1b\$", None, 0.05),
)
_ANY_SIGN = re.compile("|".join(sign.pattern for sign in _SIGNS))


class Residue:
    """Looks at a file's texts as they pass, and undoes the signs if the user asked for that."""

    def __init__(self, file: File, ledger: Ledger, tolerated: str = "") -> None:
        """What matches `tolerated` is not counted."""
        self._file = file
        self._ledger = ledger
        self._tolerated = tolerated
        self._passed = self._seen = 0
        self._counts = Counter[Sign]()
        self._examples: dict[Sign, str] = {}

    def clean(self, text: str) -> str:
        if self._file.reading.undo:
            text = self._undone(text)
        self._passed += 1
        if self._passed <= _FIRST_TEXTS or self._passed % _THEN_EVERY == 0:
            self._look_at(text[:10_000])
        return text

    def check(self) -> None:
        """Call it after the last text."""
        for sign in _SIGNS:
            count = self._counts[sign]
            if count and count >= max(sign.share * self._seen, min(sign.fewest, self._seen)):
                remedy = "Give --undo to have them undone" if sign.undo else sign.remedy
                self._file.reading.stop_unless_allowed(
                    sign.check,
                    f"{self._file} holds {sign.what} in {count / self._seen:.0%} of its texts, as in "
                    f"{self._examples[sign]!r}. They would count as text. {remedy}.",
                )

    def _look_at(self, text: str) -> None:
        self._seen += bool(text)
        text = re.sub(self._tolerated, "", text) if self._tolerated else text
        if _ANY_SIGN.search(text):
            for sign in _SIGNS:
                found = re.search(sign.pattern, text)
                if found:
                    self._counts[sign] += 1
                    self._examples.setdefault(sign, text[max(0, found.start() - 20) : found.start() + 30])
        if self._passed == _FIRST_TEXTS:
            self.check()

    def _undone(self, text: str) -> str:
        undone = text
        for sign in _SIGNS:
            undone = sign.undo(undone) if sign.undo else undone
        if undone != text:
            self._ledger.changed["texts_undone"] += 1
            self._ledger.left_out["undone"] += text_size(text) - text_size(undone)
        return undone
