"""Putting back the numbers that a tokenizer flattens: after NFKC, 10⁶ reads as 106, and 1½ as 11⁄2."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable

import regex

_NUMBER = regex.compile(r"[\d\p{dt=Super}\p{dt=Sub}\p{dt=Fraction}\p{dt=Circle}\p{dt=Square}]+")
_LETTER = r"[\p{Lu}\p{Ll}]"
_PLAINER = {"\N{FRACTION SLASH}": "/", "\N{MINUS SIGN}": "-"}


def _flat(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


class Numbers:
    """Those of one source sentence."""

    def __init__(self, source: str, encode: Callable[[str], list[int]]) -> None:
        def as_read(number: str) -> str:
            flat = _flat(number)
            if number.isdecimal() or not any(map(str.isdecimal, flat)):
                return number
            return flat if encode(number) == encode(flat) else number

        self.source = _NUMBER.sub(lambda found: as_read(found[0]), source)
        """As the model reads it."""
        # The 2 of m² is told from a 2 that stands alone by the letter before it.
        self._alike: dict[tuple[str, bool], list[str]] = defaultdict(list)
        for found in _NUMBER.finditer(source):
            follows_letter = regex.match(f"(?<={_LETTER})", source, pos=found.start()) is not None
            self._alike[as_read(found[0]), follows_letter].append(found[0])

    def put_back(self, translation: str) -> tuple[str, list[str]]:
        """The translation with them, and those that have no sure place in it."""
        lost, given = [], translation
        for (flat, follows_letter), written in self._alike.items():
            changed = [number for number in written if number != flat and number not in given]
            if not changed:
                continue
            signs = "".join(f"[{regex.escape(sign + _PLAINER.get(sign, ''))}]" for sign in flat)
            before = f"(?<={_LETTER})" if follows_letter else rf"(?<!{_LETTER}|[\d⁄])"
            first, *rest = regex.split(rf"{before}{signs}(?![\d⁄])", translation)
            if len(rest) == len(written):
                translation = first + "".join(map(str.__add__, written, rest))
            else:  # An ordinal, as in 1º, is rightly written in the target's way.
                lost += [number for number in changed if number[-1] not in "ªº"]
        return translation, lost
