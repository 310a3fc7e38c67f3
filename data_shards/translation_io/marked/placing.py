"""Putting a sentence's markup into its translation. Whatever the model wrote, each piece is placed once.

Code goes where its stand-in is. A mark goes on the words that are most like the translation of its phrase.
Breaks, and anything that the model dropped, go about as far into the translation as they were in the source.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import regex

from longloom.data_shards.text.scripts import UNSPACED_LETTER, WORD
from longloom.data_shards.translation_io.marked.pieces import Kind, Node, Piece, Span, is_kind, leaves, plain

Placed = list[str | Piece]
Hints = Mapping[Span, Sequence[str]]
"""For a mark, what its words may have become."""

_STAND_IN = regex.compile(r"X\d+")
_WORD = regex.compile(rf"(?:{WORD})(?:(?<!{UNSPACED_LETTER})['’.,](?!{UNSPACED_LETTER})(?:{WORD}))*")
_GAP = regex.compile(rf" |(?<=[，、。]|{UNSPACED_LETTER})(?={UNSPACED_LETTER})")
_LAST_STOPS = regex.compile(r"(?r)\W*\Z")
_PAUSES = tuple(",;:.!?…–—，、。")

# A likeness is from 0 to 1. These settle ties, and decide where nothing is alike.
_DISTANCE_COST = 0.15
_LENGTH_COST = 0.1
# So that a list of hundreds of links takes no time.
_FARTHEST_WORDS = 40
# How far a break may move, as a share of the sentence, to follow a comma.
_PULL_OF_PAUSE = 0.1


def place(nodes: Sequence[Node], translation: str, hints: Hints) -> Placed:
    """`translation` has single spaces."""
    own = _stand_ins(nodes)
    seen: set[str] = set()

    def once(found: regex.Match) -> str:
        is_repeat = found[0] in own and found[0] in seen
        seen.add(found[0])
        return "" if is_repeat else found[0]

    translation = " ".join(_STAND_IN.sub(once, translation).split())
    breaks = [index for index, node in enumerate(nodes) if is_kind(node, Kind.BREAK)]
    parts = [nodes[start + 1 : end] for start, end in pairwise([-1, *breaks, len(nodes)])]
    placed: Placed = []
    for index, (part, text) in enumerate(zip(parts, _divide(parts, translation), strict=True)):
        placed += leaves([nodes[breaks[index - 1]]] if index else [])
        # Players skip a cue that has no text, and an empty line would end a paragraph.
        placed += _place(part, _without(own - _stand_ins(part), text), hints) or ["…"]
    return placed


def _stand_ins(nodes: Sequence[Node]) -> set[str]:
    return {piece.stand_in.strip() for piece in leaves(nodes) if piece.kind is Kind.CODE}


def _without(stand_ins: set[str], text: str) -> str:
    return " ".join(_STAND_IN.sub(lambda found: "" if found[0] in stand_ins else found[0], text).split())


def _divide(parts: Sequence[Sequence[Node]], text: str) -> Iterator[str]:
    sources = [plain(part).strip() for part in parts]
    sizes = list(accumulate(map(len, sources)))
    gaps, done = [found.start() for found in _GAP.finditer(text)], 0
    for index, source in enumerate(sources[:-1]):
        later = len(parts) - 2 - index
        choices = gaps[: max(1, len(gaps) - later)] or [len(text)]
        cut = _nearest(choices, text, sizes[index] / sizes[-1], source)
        yield text[done:cut]
        gaps, done = [gap for gap in gaps if gap > cut], cut
    yield text[done:]


def _nearest(gaps: Sequence[int], text: str, share: float, source_before: str) -> int:
    pull = _PULL_OF_PAUSE * (2 if source_before.rstrip().endswith(_PAUSES) else 1)
    return min(
        gaps, key=lambda gap: abs(gap / max(1, len(text)) - share) - pull * text.endswith(_PAUSES, 0, gap)
    )


@dataclass
class _Translation:
    """The text within one mark or part, and what has taken the place of stretches of it."""

    text: str
    taken: list[tuple[int, int, Placed]] = field(default_factory=list)

    def is_free(self, start: int, end: int) -> bool:
        return not any(start < other_end and other_start < end for other_start, other_end, _ in self.taken)

    def gaps(self) -> list[int]:
        return [found.start() for found in _GAP.finditer(self.text) if self.is_free(*found.span())]

    def insert(self, placed: Placed, before: str, after: str, earliest: int = 0) -> int:
        """At the place of what had this text before and after it in the source."""
        last_word = _LAST_STOPS.search(self.text).start()
        gaps = self.gaps()
        if not before.strip():
            position = 0
        elif not after.strip():
            position = len(self.text)
        elif not gaps or not _WORD.search(after):
            position = last_word if self.is_free(last_word, last_word) else len(self.text)
        else:
            position = _nearest(gaps, self.text, len(before) / len(before + after), before)
            position += before.endswith(" ") and self.text[position] == " "
        position = max(position, earliest)
        left = " " * before.endswith(" ")
        right = " " * (after.startswith(" ") and self.text[position : position + 1].isalnum())
        self.taken.append((position, position, [left, *placed, right]))
        return position

    def placed(self) -> Placed:
        merged: Placed = [""]
        done = 0
        for start, end, taken in [*sorted(self.taken, key=lambda each: each[:2]), (len(self.text), 0, [])]:
            for each in [self.text[done:start], *taken]:
                if isinstance(each, str):
                    merged[-1] = regex.sub(" +", " ", f"{merged[-1]}{each}")
                else:
                    merged += [each, ""]
            done = max(done, end)
        merged[0] = str(merged[0]).lstrip()
        merged[-1] = str(merged[-1]).rstrip()
        return _without_empty_lines([each for each in merged if each])


def _without_empty_lines(placed: Placed) -> Placed:
    kept: Placed = []
    is_empty = True
    for each in placed:
        is_wrap = isinstance(each, Piece) and each.kind is Kind.WRAP
        if not (is_wrap and is_empty):
            kept.append(each)
        is_empty = is_wrap or (is_empty and each == " ")
    while is_empty and kept and (kept[-1] == " " or isinstance(kept[-1], Piece)):
        is_empty = kept.pop() == " "
    return kept


def _place(nodes: Sequence[Node], text: str, hints: Hints) -> Placed:
    texts = [plain([node]) for node in nodes]
    source = "".join(texts)
    around = {
        node: (source[: end - len(own)], source[end:])
        for node, own, end in zip(nodes, texts, accumulate(map(len, texts)), strict=True)
        if not is_kind(node, Kind.TEXT)
    }
    own = _stand_ins(nodes)
    stand_ins = {found[0]: found.span() for found in _STAND_IN.finditer(text) if found[0] in own}
    translation = _Translation(text)
    spans = {node: context for node, context in around.items() if isinstance(node, Span)}
    windows = _find_spans(spans, text, stand_ins, hints)
    for span, (start, end) in windows.items():
        inside = _place(span.inside, text[start:end], hints)
        translation.taken.append((start, end, [span.opening, *inside, span.closing]))
    codes = {node.stand_in.strip(): node for node in around if isinstance(node, Piece)}
    for name, (start, end) in stand_ins.items():
        if translation.is_free(start, end):  # One that has left its mark is put back within that.
            translation.taken.append((start, end, [codes[name]] if name in codes else []))

    last_point = 0
    for node, (before, after) in around.items():
        if isinstance(node, Span):
            if node not in windows:
                inside = _place(node.inside, " ".join(plain([node]).split()), {})
                translation.insert([node.opening, *inside, node.closing], f"{before} ", f" {after}")
        elif node.kind is Kind.CODE and node.stand_in.strip() not in stand_ins:
            translation.insert([node], f"{before} ", f" {after}")
        elif node.kind is Kind.POINT:  # These keep their order, as time stamps must.
            last_point = translation.insert([node], before, after, last_point)
    for node, (before, _) in around.items():
        gaps = translation.gaps() if is_kind(node, Kind.WRAP) else []
        if gaps:
            gap = _nearest(gaps, text, len(before) / len(source), before)
            translation.taken.append((gap, gap + (text[gap] == " "), list(leaves([node]))))
    return translation.placed()


def _find_spans(
    spans: Mapping[Span, tuple[str, str]], text: str, stand_ins: Mapping[str, tuple[int, int]], hints: Hints
) -> dict[Span, tuple[int, int]]:
    """The best matches choose first, and no two overlap. A mark is left out if no word is left for it."""
    words = list(_WORD.finditer(text))
    matches = [
        (score, start, end, span)
        for span, (before, after) in spans.items()
        for score, start, end in _windows(span, before, after, words, stand_ins, hints.get(span, ()))
    ]
    found: dict[Span, tuple[int, int]] = {}
    for _, start, end, span in sorted(matches, key=lambda match: -match[0]):
        if span not in found and all(end <= left or right <= start for left, right in found.values()):
            found[span] = start, end
    for span, (start, end) in found.items():
        # A mark takes in as much punctuation as it had, and all of it if there was none outside.
        phrase, (before, after) = plain([span]).strip(), spans[span]
        leading = len(regex.match(r"\W*", phrase)[0]) if before.strip() else start
        trailing = len(_LAST_STOPS.search(phrase)[0]) if after.strip() else len(text)
        low = max([start - leading, 0, *(right for _, right in found.values() if right <= start)])
        high = min([end + trailing, *(left for left, _ in found.values() if left >= end)])
        found[span] = (
            start - len(regex.search(r"(?r)[^\w\s]*\Z", text[low:start])[0]),
            end + len(regex.match(r"[^\w\s]*", text[end:high])[0]),
        )
    return found


def _windows(
    span: Span,
    before: str,
    after: str,
    words: Sequence[regex.Match],
    stand_ins: Mapping[str, tuple[int, int]],
    hints: Sequence[str],
) -> Iterator[tuple[float, int, int]]:
    """Each run of words that the mark might cover: its score, its start and its end."""
    if words and not _WORD.search(before + after):
        yield 0.0, words[0].start(), words[-1].end()
        return
    phrase = plain([span])
    size = len(before + phrase + after)
    middle, share = (len(before) + len(phrase) / 2) / size, len(phrase) / size
    own = _stand_ins([span])
    # Names and numbers stay as they are, so the phrase itself is a hint too.
    wanted = [_trigrams(hint) for hint in (*hints, phrase)]
    totals = [each.total() for each in wanted]
    longest = 2 * max(len(_WORD.findall(hint)) for hint in (*hints, phrase)) + 2
    trigrams = [_trigrams(word[0]) for word in words]
    names = [set(_STAND_IN.findall(word[0])) & stand_ins.keys() for word in words]
    expected = len(words) * len(before) // size
    for first in range(max(0, expected - _FARTHEST_WORDS), min(len(words), expected + _FARTHEST_WORDS)):
        counts: Counter[str] = Counter()
        shared, held = [0] * len(wanted), 0
        for last in range(first, min(len(words), first + longest)):
            if names[last] - own:
                break
            held += len(names[last])
            for trigram in trigrams[last].elements():
                counts[trigram] += 1
                shared = [
                    known + (counts[trigram] <= each[trigram])
                    for known, each in zip(shared, wanted, strict=True)
                ]
            total = counts.total()
            likeness = max(2 * known / (total + other) for known, other in zip(shared, totals, strict=True))
            start, end, length = words[first].start(), words[last].end(), words[-1].end()
            distance = abs((start + end) / 2 / length - middle)
            stretch = (end - start) / length / share
            cost = _DISTANCE_COST * distance + _LENGTH_COST * (1 - min(stretch, 1 / stretch))
            yield held + likeness - cost, start, end


def _trigrams(text: str) -> Counter[str]:
    """Of each word's letters, so that another ending or a compound still matches in part."""
    words = [f" {word} " for word in _WORD.findall(text.casefold())]
    return Counter(word[start : start + 3] for word in words for start in range(len(word) - 2))
