"""From marked text to the sentences that a model is given, which hold no markup."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count, groupby

from longloom.data_shards.text.scripts import unwrap
from longloom.data_shards.text.sentences import split_for_translation
from longloom.data_shards.translation_io.marked.pieces import (
    Kind,
    Node,
    Span,
    Writer,
    extent,
    has_letters,
    is_kind,
    leaves,
    plain,
)


@dataclass(eq=False)
class Sentence:
    nodes: list[Node]
    writer: Writer

    def __post_init__(self) -> None:
        # Models copy a name such as X1 and build the sentence around it, where they would translate code.
        text = plain(self.nodes)
        names = (name for name in map("X{}".format, count(1)) if name not in text)
        pieces = list(leaves(self.nodes))
        for index, piece in enumerate(pieces):
            if piece.kind is Kind.CODE:
                before_digit = plain(pieces[index + 1 : index + 3])[:1].isdigit()
                piece.stand_in = next(names) + " " * before_digit

    @cached_property
    def start(self) -> int:
        return extent(self.nodes[0])[0]

    @cached_property
    def end(self) -> int:
        return extent(self.nodes[-1])[1]

    @cached_property
    def segment(self) -> str:
        return segment(self.nodes)


def segment(nodes: Sequence[Node]) -> str:
    """A line break between Chinese characters stands for no space."""
    lines = ("\n" if piece.kind in (Kind.WRAP, Kind.BREAK) else plain([piece]) for piece in leaves(nodes))
    return " ".join(unwrap("".join(lines)).split())


def find_sentences(nodes: Sequence[Node], language: str) -> Iterator[list[Node]]:
    """Each with its marks whole. A mark that holds several sentences stays outside them all."""
    for is_wall, group in groupby(nodes, lambda node: is_kind(node, Kind.WALL)):
        run = list(group)
        if is_wall or not has_letters(run):
            continue
        ends = set(accumulate(map(_size, split_for_translation(segment(run), language))))
        sentence: list[Node] = []
        size = 0
        for node in run:
            before, size = size, size + _size(plain([node]))
            if isinstance(node, Span) and (
                not ends.isdisjoint(range(before + 1, size))
                or any(piece.kind is Kind.BREAK for piece in leaves([node]))
            ):
                yield from _trimmed(sentence)
                yield from find_sentences(node.inside, language)
                sentence = []
                continue
            sentence.append(node)
            if size > before and size in ends:
                yield from _trimmed(sentence)
                sentence = []
        yield from _trimmed(sentence)


def _size(text: str) -> int:
    return sum(map(len, text.split()))


def _trimmed(nodes: list[Node]) -> Iterator[list[Node]]:
    """Without the markup at its edges. Marks with no words between them, as in a menu, are each alone."""
    if not has_letters(nodes):
        return
    filled = [index for index, node in enumerate(nodes) if plain([node]).strip()]
    nodes = nodes[filled[0] : filled[-1] + 1]
    spans = [node for node in nodes if isinstance(node, Span)]
    others = [node for node in nodes if not isinstance(node, Span)]
    if (
        any(plain([node]).isalnum() or is_kind(node, Kind.WRAP, Kind.BREAK) for node in others)
        or any(plain([span]).lstrip()[:1].islower() for span in spans[1:])
        or not spans
    ):
        yield nodes
    else:
        for span in spans:
            yield from _trimmed(span.inside)
