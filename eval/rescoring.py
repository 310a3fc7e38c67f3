"""What an older evaluation lacks or has wrong, as far as its stored rows and samples give it cheaply."""

import math
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from longloom.data_shards.text.languages import ENGLISH
from longloom.errors import InputError
from longloom.eval.metrics.families import Rows, measured_texts
from longloom.eval.metrics.lexical_repetition import ORDER
from longloom.eval.metrics.tally import add_rows
from longloom.eval.metrics.tokens import tokenize
from longloom.eval.scoring import Scores, score_texts
from longloom.eval.styles import style_of
from longloom.eval.translation_scoring import TRANSLATION_METRICS, score_translations
from longloom.trainer.recipe import ASPECTS

if TYPE_CHECKING:
    from longloom.eval.findings import Findings

_CHANCE = {"similarity-r": 0.0, "order-auc": 0.5}


def recover_scores(stored: "Findings") -> Scores:
    """For an evaluation without statistics: the metrics that need no model, where the samples give the
    stored score again."""
    found, recovered = _score_samples(stored), Scores({}, {}, {})
    for name, value in found.metrics.items():
        own, rows = stored.metrics.get(name), found.statistics.get(name, [])
        if own is None:
            continue
        candidates = [value or 0.0]
        if rows and name.startswith("lr-"):  # Version 1 divided by all the texts.
            candidates.append(add_rows(rows)[0] / len(rows))
        if any(math.isclose(candidate, own) for candidate in candidates):
            recovered.measure(name, rows, _settings(stored, name))
    return recovered


def _score_samples(stored: "Findings") -> Scores:
    samples = stored.samples
    if names := [name for name in stored.metrics if re.fullmatch("(b|lr|d)-[0-9]+", name)]:
        texts, references = ([story[key] for story in samples] for key in ("text", "reference"))
        # They were scored as they stood, and as English.
        style = style_of(references)
        return score_texts(
            texts, names, references=[[own] for own in references], language=ENGLISH, written_in=style
        )
    if names := [name for name in stored.metrics if name in TRANSLATION_METRICS]:
        tokenizer = re.search(r"\|tok:(zh|ja|ko)", "".join(stored.signatures.values()))
        with suppress(InputError):  # The language's tokeniser is an extra, which may be missing here.
            return score_translations(
                [document["translation"] for document in samples],
                [[document["target"], *document.get("references", ())] for document in samples],
                names,
                language=tokenizer[1] if tokenizer else "en",
                intervals=False,
            )
    return Scores({}, {}, {})


def upgrade_scores(stored: "Findings") -> Scores:
    """The scores of version 1 that change. It gave 0 or 0.5 to whatever it could not measure."""
    changed = Scores({}, {}, {})
    for name in stored.signatures:
        rows = _measured_rows(stored, name)
        if rows is not None and (rows != stored.statistics.get(name) or not measured_texts(name, rows)):
            changed.measure(name, rows, _settings(stored, name))
    return changed


def _measured_rows(stored: "Findings", name: str) -> Rows | None:
    """A metric's rows, with no weight on the texts that it cannot measure. None if they are not known."""
    rows, counts = stored.statistics.get(name), stored.counts
    if name in _CHANCE and stored.metrics[name] == _CHANCE[name]:
        # A head that does tell pairs apart may score chance too, but hardly on every text.
        return rows if any(value != _CHANCE[name] for value, _ in rows or ()) else []
    if name.startswith("sr-") and counts.get("under_two_sentences", -1) == counts.get("texts"):
        return []
    if name.startswith("lr-"):
        short, least = counts.get("under_four_tokens"), ORDER
    elif name in ASPECTS:
        short, least = counts.get("empty"), 1
    else:
        return rows
    if short and short == counts.get("texts"):
        return []
    if not short or not rows or len(rows) != len(stored.samples):
        return rows
    pairs = zip(rows, stored.samples, strict=True)
    return [row if len(tokenize(story["text"])) >= least else [0, 0] for row, story in pairs]


def _settings(stored: "Findings", name: str) -> str:
    return stored.signatures.get(name, "").partition("|")[2]
