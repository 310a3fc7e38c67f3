"""A contrastive test's three files, read into groups of candidate translations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from longloom.data_shards.sources.files import File, read_aligned
from longloom.errors import InputError
from longloom.eval.findings import digest_of_texts

SEPARATOR = "<SEP>"

Sentences = tuple[str, ...]


@dataclass(frozen=True)
class Group:
    """A sentence and its candidate translations, of which the first is right."""

    source_context: Sentences
    source: str
    target_context: Sentences
    candidates: Sentences

    @property
    def context(self) -> int:
        return len(self.source_context)

    def with_context(self, sentences: int) -> "Group":
        """With at most so many, the nearest."""
        first = max(0, self.context - sentences)
        return replace(
            self, source_context=self.source_context[first:], target_context=self.target_context[first:]
        )

    def pairs(self) -> list[tuple[Sentences, Sentences]]:
        """The source and the target of each candidate, each after its context."""
        source = (*self.source_context, self.source)
        return [(source, (*self.target_context, candidate)) for candidate in self.candidates]


@dataclass(frozen=True)
class ContrastiveTest:
    groups: list[Group]

    @cached_property
    def digest(self) -> str:
        """Of the text, so line ends, the encoding and the files' names play no part."""
        return digest_of_texts(group.pairs() for group in self.groups)

    @property
    def context(self) -> int:
        """The most sentences that stand before a tested one."""
        return max(group.context for group in self.groups)


def read_test(source: File, target: File, starts: File, limit: int | None = None) -> ContrastiveTest:
    """`starts` has each group's first line, from 0, and then the end. All groups are checked."""
    lines = [_sentences(source, target, *line) for line in read_aligned(source, target)]
    if not lines:
        raise InputError(f"{source} and {target} are empty. Give a line for each candidate translation.")
    groups = []
    for first, end in pairwise(_read_starts(starts, len(lines), source)):
        (sentences, right), *others = lines[first:end]
        for number, (own_source, own_target) in enumerate(others, first + 2):
            if own_source != sentences:
                raise InputError(
                    f"{source.at(number)}, differs from line {first + 1}, which begins its group. A group's "
                    f"candidates translate one source. Check {starts}, and that SOURCE comes before TARGET."
                )
            if own_target[:-1] != right[:-1]:
                raise InputError(
                    f"{target.at(number)}, has another context than line {first + 1}, which begins its "
                    f"group. Candidates may differ only after the last {SEPARATOR}."
                )
        candidates = tuple(own_target[-1] for _, own_target in lines[first:end])
        groups.append(Group(sentences[:-1], sentences[-1], right[:-1], candidates))
    # Evenly spread, because a test may be sorted by its right answers, of which a model favours some.
    size = min(limit or len(groups), len(groups))
    return ContrastiveTest([groups[number * len(groups) // size] for number in range(size)])


def _sentences(source: File, target: File, number: int, left: str, right: str) -> tuple[Sentences, Sentences]:
    sides = [[sentence.strip() for sentence in line.split(SEPARATOR)] for line in (left, right)]
    for file, sentences in zip((source, target), sides, strict=True):
        if not sentences[-1]:
            raise InputError(f"{file.at(number)}, has no sentence to test. Put it last on the line.")
    if len(sides[0]) != len(sides[1]):
        raise InputError(
            f"{source.at(number)}, has {len(sides[0]) - 1} {SEPARATOR}, and that line of {target} has "
            f"{len(sides[1]) - 1}. Put {SEPARATOR} after each sentence of context, on both sides."
        )
    # A document's first sentence has an empty context.
    sources, targets = zip(*filter(all, zip(*sides, strict=True)), strict=True)
    return sources, targets


def _read_starts(file: File, lines: int, source: File) -> Sequence[int]:
    layout = "Give each group's first line, counted from 0, and then the number of lines."
    starts: list[int] = []
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        if not line:
            continue
        if not (line.isascii() and line.isdecimal() and len(line) < 19):
            raise InputError(f"{file.at(number)}, is no line number: '{line[:40]}'. {layout}")
        start = int(line)
        if starts and start <= starts[-1]:
            raise InputError(f"{file.at(number)}, has {start} after {starts[-1]}, and must rise. {layout}")
        if starts and start == starts[-1] + 1:
            raise InputError(
                f"{file.at(number)}, ends a group of one line. A group needs the right translation, and "
                "then at least one wrong one."
            )
        starts.append(start)
    if not starts or (starts[0], starts[-1]) != (0, lines):
        covered = f"runs from {starts[0]} to {starts[-1]}" if starts else "is empty"
        raise InputError(f"{file} {covered}, and {source} has {lines} lines. {layout}")
    return starts
