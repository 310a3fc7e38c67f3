"""A study's tasks, and the key that alone says who wrote what."""

import random
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from longloom.data_shards.prepare.pool import text_key
from longloom.data_shards.text.languages import chosen_language
from longloom.data_shards.text.sentences import join_sentences, split_sentences
from longloom.errors import InputError
from longloom.eval.findings import digest_of_texts
from longloom.eval.human.one_style import in_one_style
from longloom.storage.formats import Format
from longloom.storage.locations import Location

KEY_FORMAT = Format("longloom-human-key", 1)
QUESTIONS = ("fluency", "coherence")
ERRORS = ("repetition", "unrelated", "order", "other")
HUMAN, NEGATIVE = "human", "negative"


@dataclass(frozen=True)
class TextPair:
    prompt: str
    texts: list[str]
    writers: list[str]
    """Of text A and of text B: two systems, or in a control `human` and `negative`."""


@dataclass(frozen=True)
class RatingTask:
    id: str
    record: int
    pairs: list[TextPair]
    control: int
    """Which of the two pairs is the control."""

    @property
    def compared(self) -> TextPair:
        return self.pairs[1 - self.control]


@dataclass(frozen=True)
class HumanStudy:
    id: str
    seed: int
    raters: int
    systems: dict[str, dict[str, Any]]
    """The first meets each of the others.

    One that came from a run folder has its `run`, `step` and `evaluation`, and a digest of its `texts`.
    """
    tasks: list[RatingTask]

    def write(self, path: Location) -> None:
        KEY_FORMAT.write(path, asdict(self))

    @classmethod
    def read(cls, path: Location) -> "HumanStudy":
        content = KEY_FORMAT.read(path)
        try:
            tasks = [
                RatingTask(**task | {"pairs": [TextPair(**pair) for pair in task["pairs"]]})
                for task in content.pop("tasks")
            ]
            return cls(**content, tasks=tasks)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def draw_study(
    prompts: Sequence[str],
    references: Sequence[str],
    texts: Mapping[str, Sequence[str]],
    origins: Mapping[str, dict[str, Any]],
    *,
    pairs: int | None,
    raters: int,
    seed: int | None,
) -> HumanStudy:
    """No text is shown twice, or the one that recurs would be the first system's.

    So each comparison has prompts of its own. Where the references are a system, the controls have too.
    """
    first, *others = texts
    language = chosen_language(None, references)
    prompts, references, *shown = in_one_style([prompts, references, *texts.values()], language)
    written = dict(zip(texts, shown, strict=True))
    human = [text_key(text) for text in references]
    has_golden = any(2 * sum(map(bytes.__eq__, map(text_key, own), human)) > len(own) for own in shown)
    needed = len(others) * (1 + has_golden)
    usable = list({prompt: i for i, prompt in reversed(list(enumerate(prompts))) if references[i]}.values())
    count = pairs or min(200, len(usable) // needed)
    if count * needed > len(usable) or count < 2:
        raise InputError(
            f"{max(count, 2)} pairs for each comparison take {max(count, 2) * needed} different prompts, and "
            f"there are {len(usable)}. Evaluate the systems on more records, or give fewer --pairs."
        )
    seed = secrets.randbits(63) if seed is None else seed
    # With the content, or two studies of one seed would share their ids and take each other's ratings.
    chance = random.Random(digest_of_texts([seed, pairs, prompts, references, written]))
    drawn = chance.sample(usable, count * needed)
    records, controls = drawn[: count * len(others)], drawn[-count * len(others) :]
    ids = iter(chance.sample(range(16**8), len(records)))
    tasks = []
    for n, (record, control) in enumerate(zip(records, controls, strict=True)):
        rival = others[n % len(others)]
        turn = n // len(others)
        # In turns, so that each system is text A in half of its pairs. The tasks are then shuffled.
        writers = [first, rival][:: 1 if turn % 2 else -1]
        compared = TextPair(prompts[record], [written[name][record] for name in writers], writers)
        negative = _negative(references[controls[n - 1]], chance, language)
        check = TextPair(prompts[control], [references[control], negative], [HUMAN, NEGATIVE])
        if chance.random() < 0.5:
            check = replace(check, texts=check.texts[::-1], writers=check.writers[::-1])
        place = chance.randrange(2)
        tasks.append(
            RatingTask(f"t{next(ids):08x}", record, [compared, check] if place else [check, compared], place)
        )
    chance.shuffle(tasks)
    return HumanStudy(
        f"{chance.getrandbits(48):012x}", seed, raters, {name: origins.get(name, {}) for name in texts}, tasks
    )


def _negative(other: str, chance: random.Random, language: str) -> str:
    """Another prompt's story, shuffled and with a sentence twice, so that any careful rater finds a fault."""
    sentences = split_sentences(other, language)
    chance.shuffle(sentences)
    kept = sentences[:-1] or sentences
    place = chance.randrange(len(kept))
    return join_sentences([*kept[: place + 1], *kept[place:]], language)
