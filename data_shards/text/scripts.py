"""What differs between scripts. The patterns are for the `regex` package, which knows Unicode's."""

import regex

# The scripts that put no spaces between words: Chinese, Japanese, Thai, Lao, Khmer, Burmese and Tibetan.
UNSPACED_LETTER = r"(?:(?=\w)[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=Complex_Context}\p{Tibetan}])"
# A word with its combining marks, or one character of those scripts.
WORD = rf"{UNSPACED_LETTER}\p{{M}}*|(?:(?!{UNSPACED_LETTER})\w)+"
# Unicode's list lacks the Tibetan stop and the Greek question mark.
STOPS = r"\p{Sentence_Terminal}།\u037e"
# A mark that opens a quotation in one language closes it in another: “so”, „so“, «so», »so«.
CLOSERS = r"""\p{Pe}\p{Pf}\p{Pi}"'＂_*"""

_WIDE = r"\p{Han}\p{Hiragana}\p{Katakana}ー，。、！？：；（）《》「」『』"
_WIDE_CHARACTER = regex.compile(r"[\p{East_Asian_Width=Wide}\p{East_Asian_Width=Fullwidth}]")
# After a line of Japanese dialogue, which has no stop, the break stays unless "he said" follows.
_WRAP = regex.compile(
    rf"(?:(?<=[{_WIDE}])\r?\n(?=[{_WIDE}“”‘’…—])|(?<=[“”‘’…—])\r?\n(?=[{_WIDE}]))(?<!」\r?\n(?![とっ]))"
)
_WITHOUT_STOPS = r"[\p{Thai}\p{Lao}]"
_WRAP_WITHOUT_STOPS = regex.compile(rf"(?<={_WITHOUT_STOPS})\n(?={_WITHOUT_STOPS})")


def display_width(line: str) -> int:
    """A Chinese character takes two columns."""
    return len(line) if line.isascii() else len(line) + len(_WIDE_CHARACTER.findall(line))


def has_stops(text: str) -> bool:
    """Whether the text's script marks the end of a sentence, as Thai and Lao do not."""
    return not regex.search(_WITHOUT_STOPS, text)


def unwrap(text: str, is_hard_wrapped: bool = False) -> str:
    """Remove the line breaks that stand for no space. In Thai, one may also stand for a sentence's end."""
    if text.isascii():
        return text
    return _WRAP.sub("", _WRAP_WITHOUT_STOPS.sub("", text) if is_hard_wrapped else text)
