"""Negatives that repeat themselves: a phrase, a sentence, or a sentence's meaning in other words."""

import re
from collections.abc import Sequence

import numpy as np

from longloom.data_shards.text.clauses import Sentence, capitalised, forms, inflected, moved_inside
from longloom.data_shards.text.languages import ENGLISH, is_english
from longloom.data_shards.text.names import COMMON_FEMALE, COMMON_MALE, FEMALE, MALE
from longloom.data_shards.text.perturbations import repeated_sentence
from longloom.data_shards.text.substitutions import Perturbed, phrase_spans

_SYNONYMS = """happy glad pleased delighted, excited thrilled, sad unhappy upset, angry mad furious,
    scared afraid frightened, nervous anxious worried, tired exhausted, surprised shocked amazed, sick ill,
    big large huge, small little tiny, great wonderful fantastic, terrible awful horrible, delicious tasty,
    beautiful lovely pretty, hard difficult, very really extremely, quickly rapidly, finally eventually,
    suddenly abruptly, always constantly, often frequently, bought purchased, buy purchase, began started,
    loved adored, hated disliked, wanted wished, decided chose resolved, found discovered, rushed hurried,
    saw noticed spotted, realized understood, went headed, fixed repaired, yelled shouted screamed,
    cried wept, talked spoke, finished completed, needed required, grabbed seized, threw tossed, closed shut,
    stayed remained, store shop, mom mother, dad father, kids children, kid child, house home, car vehicle,
    movie film, test exam, gift present, money cash, friends buddies, friend buddy, trip journey,
    road street, picture photo, doctor physician"""
_GROUPS = [group.split() for group in _SYNONYMS.split(",")]
_ALIKE = {word: [other for other in group if other != word] for group in _GROUPS for word in group}
_OPENERS = ("then", "so", "and", "now", "indeed", "in fact", "after all", "once more")
_NEGATIONS = ("not", "n't", "never")
_PREPOSITIONS = ("at", "in", "on", "for", "with", "from", "during", "after", "before", "because")
_LEAST_WORDS = 4


def repeated(
    kind: str, prompt: str, sentences: Sequence[str], random: np.random.Generator, language: str = ENGLISH
) -> Perturbed | None:
    """`kind` is copy, paraphrase or echo. The sentences stay as many, or their number would give it away."""
    if kind != "copy" and not is_english(language):
        return None
    for place in random.permutation(len(sentences)).tolist():
        if kind == "echo":
            new = _echoed(sentences[place], [prompt, *sentences[:place]], random)
        else:
            new = repeated_sentence(prompt, sentences[:place], random)
        if new and kind == "paraphrase":
            new = reworded(new, " ".join([prompt, *sentences[:place]]), random)
        if new and new != sentences[place]:
            return Perturbed(kind, [*sentences[:place], new, *sentences[place + 1 :]])
    return None


def _echoed(text: str, earlier: Sequence[str], random: np.random.Generator) -> str | None:
    """With one of its phrases twice, or ending as an earlier sentence does."""
    own = list(phrase_spans([text]))
    endings = [
        text[: span.start] + ending
        for span in own
        for other in phrase_spans(earlier)
        if other.role == span.role and span.start and other.start
        if len((ending := earlier[other.sentence][other.start :]).split()) > _LEAST_WORDS
    ]
    twice = [f"{text[: span.end]} and {span.text}{text[span.end :]}" for span in own]
    return _one_of(endings if endings and random.random() < 0.7 else twice, random)


def reworded(text: str, context: str, random: np.random.Generator) -> str | None:
    """An English sentence after up to three edits that keep its meaning. `context` has the people's names."""
    edits = [_with_synonyms, _shortened, _with_other_verb, _with_opener, _with_other_subject]
    changed, left = text, int(random.integers(1, 4))
    for index in random.permutation(len(edits)).tolist():
        sentence = Sentence(changed)
        new = edits[index](sentence, context, random) if sentence.is_statement and sentence.words else None
        if new and left:
            changed, left = new, left - 1
    return None if changed == text else changed


def _one_of(choices: Sequence[str], random: np.random.Generator) -> str | None:
    return choices[int(random.integers(len(choices)))] if choices else None


def _with_synonyms(sentence: Sentence, context: str, random: np.random.Generator) -> str | None:
    changed = sentence
    for at, word in enumerate(sentence.words):
        other = _one_of(_ALIKE.get(word, ()), random)
        if other:
            changed = Sentence(changed.replaced(at, at + 1, other))
    return None if changed is sentence else changed.text


def _shortened(sentence: Sentence, context: str, random: np.random.Generator) -> str | None:
    """Without an adverb, without what is fronted, or without its last phrase."""
    words, tags, choices = sentence.words, sentence.tags, []
    for at in range(1, len(words) - 1):
        if tags[at] == "a" and words[at] not in _NEGATIONS and tags[at - 1] not in "d,":
            choices.append(sentence.replaced(at, at + 1, ""))
        elif words[at] in (*_PREPOSITIONS, "and") and at >= _LEAST_WORDS and tags[at - 1] in "nzm":
            choices.append(sentence.part(0, at) + sentence.stop)
        elif words[at] == "," and sentence.clause(at + 1):
            rest = sentence.part(at + 1) + sentence.stop
            choices.append(capitalised(rest) if sentence.text[0].isupper() else rest)
    return _one_of(choices, random)


def _with_other_verb(sentence: Sentence, context: str, random: np.random.Generator) -> str | None:
    """She went: she had gone, or she was going."""
    clause = sentence.clause()
    lemma = forms(sentence.words[clause[1]], "VERB").get("VBD") if clause else None
    if not clause or not lemma or sentence.tags[clause[1]] != "v":
        return None
    is_plural = sentence.words[0] in ("we", "you", "they") or "&" in sentence.tags[: clause[0]]
    frames = (("had", "VBN"), ("were" if is_plural else "was", "VBG"), ("did", "VB"))
    helper, tag = frames[random.integers(len(frames))]
    verb = inflected(lemma, tag)
    return verb and sentence.replaced(clause[1], clause[1] + 1, f"{helper} {verb}")


def _with_opener(sentence: Sentence, context: str, random: np.random.Generator) -> str | None:
    if not sentence.clause():
        return None
    opener = _OPENERS[random.integers(len(_OPENERS))]
    is_cased = not re.sub(r"\[[A-Z]+\]", "", sentence.text).islower()
    return f"{capitalised(opener) if is_cased else opener} {moved_inside(sentence.text)}"


def _with_other_subject(sentence: Sentence, context: str, random: np.random.Generator) -> str | None:
    """A pronoun for a name, or the reverse."""
    first = sentence.part(0, 1)
    for pronoun, names in (("he", {MALE, *COMMON_MALE}), ("she", {FEMALE, *COMMON_FEMALE})):
        if first in names and sentence.clause() and sentence.tags[1] not in "'&":
            return sentence.replaced(0, 1, pronoun)
        if first.lower() == pronoun:
            name = next((word for word in re.findall(r"\[?\w+\]?", context) if word in names), None)
            return name and sentence.replaced(0, 1, name)
    return None
