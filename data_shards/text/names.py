"""Delexicalisation: first names become [MALE], [FEMALE] or [NEUTRAL]."""

import re
from collections.abc import Iterable, Sequence

MALE = "[MALE]"
FEMALE = "[FEMALE]"
NEUTRAL = "[NEUTRAL]"
PLACEHOLDER = re.compile(r"(\[(?:MALE|FEMALE|NEUTRAL)\])")
DEFAULT_NAMES = {MALE: "John", FEMALE: "Mary", NEUTRAL: "Alex"}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_EITHER = _words("Alex Casey Charlie Chris Dana Jamie Jesse Jordan Kelly Kim Lee Morgan Pat Robin Sam Taylor")
COMMON_MALE = _EITHER | _words(
    """Aaron Adam Ahmed Alan Albert Andrew Andy Anthony Arthur Ben Benjamin Bill Billy Bob Bobby Brad Brandon
    Brian Bruce Carl Carlos Charles Dan Daniel Danny Dave David Dennis Don Doug Ed Edward Eric Ethan Frank
    Fred Gary George Greg Harry Henry Ian Jack Jacob Jake James Jason Jeff Jerry Jim Jimmy Joe John Johnny
    Jose Joseph Josh Juan Justin Keith Ken Kevin Kyle Larry Leo Liam Luke Mark Martin Matt Matthew Max Michael
    Mike Nathan Neil Nick Noah Oliver Omar Oscar Patrick Paul Pete Peter Phil Ralph Ray Richard Rick Rob
    Robert Roger Ron Ryan Scott Sean Simon Stephen Steve Steven Ted Thomas Tim Timmy Todd Tom Tommy Tony Tyler
    Victor Walter Will William Zach"""
)
COMMON_FEMALE = _EITHER | _words(
    """Abby Alice Allie Amanda Amber Amy Angela Ann Anna Anne Ashley Ava Barbara Becky Beth Betty Brenda Carla
    Carol Carrie Catherine Chloe Cindy Claire Clara Diana Donna Dorothy Elizabeth Ella Ellen Emily Emma Erica
    Eva Fatima Gina Grace Hannah Heather Helen Holly Hope Isabella Jane Janet Jen Jenna Jennifer Jenny Jessica
    Jill Joan Judy Julia Julie Karen Kate Kathy Katie Kayla Laura Lauren Lily Linda Lisa Liz Lucy Maggie
    Margaret Maria Martha Mary May Megan Melissa Mia Michelle Molly Nancy Natalie Nina Nora Olivia Patricia
    Rachel Rebecca Rita Rose Ruth Sally Samantha Sandra Sara Sarah Sophia Sophie Stacy Sue Susan Tara Tina
    Wendy Zoe"""
)

# Name lists hold these too, and at the start of a sentence a capital does not tell them from names.
_ALSO_WORDS = _words(
    """amber angel april art august autumn bear bill bird blue bob brandy brook buck bud buddy bunny candy
    carol case chance cherry chip chuck clay cliff cookie crystal daisy dawn deny dot drew duke earl easter
    else eve faith fan fancy fern forest fortune frank gale gay gene ginger glad glory grace grant guy happy
    harmony hazel heaven holly honey honor hope hunt hunter iris ivy jack job joy judge june king kitty lane
    liberty lily love lucky major mark marry max may melody mercy merry miles misty nick olive page pat
    patience pearl penny pet pierce pray prince queen rainbow ray red rich rob rock rod rose row ruby rusty
    sandy say see shell sky skip son spring star storm sue summer sun sunny sunshine tab town trip violet
    wait way web will win winter wolf wood"""
)
_MONTHS = _words("january april may june august")
_NEVER_NAMES = _words(
    "monday tuesday wednesday thursday friday saturday sunday christmas easter french god i"
)

_WORD = re.compile(r"(?<![\w\[])[^\W\d_]+(?:-[^\W\d_]+)*(?!\w|['’]t\b)")
_SENTENCE_START = re.compile(r"""(?:^|[.?!:]["”’']*\s+|["“‘`(]|\s')\s*$""")
_ACTS_AS_PERSON = re.compile(
    r" ?['’]s\b| (?:[a-z]+(?:ed|ly)|and|was|is|had|has|did|does|could|would|never|always|went|got|took|made"
    r"|saw|said|felt|found|bought|came|ran|sat|met|knew|thought|told|left|lost|won|woke|ate|drove|gave|put"
    r"|kept|began|fell|wrote|spent|grew|heard|loves|likes|wants|works|lives|needs|goes)(?:n['’]t)?\b"
)
_BEFORE_SURNAME_OR_PLACE = re.compile(
    r"\b(?:(?:Mr|Mrs|Ms|Dr|St|Mt)\.?|New|San|Santa|Los|Las|Lake|Fort|[Tt]he|Christmas|Year['’]?s) $"
)
_BEFORE_MONTH = re.compile(r"\b(?:in|of|last|next|this|every|since|until|early|late|mid|\d+\w*)[ -]$", re.I)


class NameLists:
    def __init__(self, male: Iterable[str], female: Iterable[str]) -> None:
        self._placeholders = dict.fromkeys(male, MALE)
        for name in set(female):
            self._placeholders[name] = NEUTRAL if name in self._placeholders else FEMALE

    def replace(self, texts: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
        """One story's texts with placeholders, and each (placeholder, name) in the order of reading."""
        listed = [word for text in texts for word in _WORD.finditer(text) if word[0] in self._placeholders]
        people = {word[0] for word in listed if _is_name(word, known=False)}
        replaced = []

        def substitute(word: re.Match[str]) -> str:
            if word[0] not in people or not _is_name(word, known=True):
                return word[0]
            replaced.append((self._placeholders[word[0]], word[0]))
            return self._placeholders[word[0]]

        return [_WORD.sub(substitute, text) for text in texts], replaced


def _is_name(word: re.Match[str], known: bool) -> bool:
    """Whether a listed word names a person here. `known`: it does so somewhere in the same story."""
    lower = word[0].lower()
    before = word.string[max(0, word.start() - 12) : word.start()]
    after = word.string[word.end() : word.end() + 24]
    if lower in _NEVER_NAMES or _BEFORE_SURNAME_OR_PLACE.search(before):
        return False
    if lower in _MONTHS and (re.match(r" \d", after) or (not known and _BEFORE_MONTH.search(before))):
        return False
    if lower in _ALSO_WORDS and _SENTENCE_START.search(before):
        asks = lower in ("will", "may", "hope") and re.match(r" (?:I|you|he|she|it|we|they|the)\b", after)
        return not asks and (known or bool(_ACTS_AS_PERSON.match(after)))
    return True
