"""Statistics for an evaluation that was stored without any, as far as its samples give them cheaply."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from longloom.data_shards.errors import InputError
from longloom.eval.metrics.families import Rows
from longloom.eval.scoring import Scores, score_texts
from longloom.eval.translation_scoring import TRANSLATION_METRICS, score_translations


def recover_statistics(
    samples: Sequence[Mapping[str, Any]], metrics: Mapping[str, float], signatures: Mapping[str, str]
) -> dict[str, Rows]:
    """Only of metrics that need no model, and only where the samples give the stored score again."""
    scores = Scores({}, {}, {})
    if names := [name for name in metrics if re.fullmatch("(b|lr|d)-[0-9]+", name)]:
        references = [[story["reference"]] for story in samples]
        scores = score_texts([story["text"] for story in samples], names, references=references)
    elif names := [name for name in metrics if name in TRANSLATION_METRICS]:
        tokenizer = re.search(r"\|tok:(zh|ja|ko)", "".join(signatures.values()))
        with suppress(InputError):  # The language's tokeniser is an extra, which may be missing here.
            scores = score_translations(
                [document["translation"] for document in samples],
                [[document["target"], *document.get("references", ())] for document in samples],
                names,
                language=tokenizer[1] if tokenizer else "",
                intervals=False,
            )
    return {
        name: rows
        for name, rows in scores.statistics.items()
        if math.isclose(scores.metrics[name], metrics.get(name, math.nan))
    }
