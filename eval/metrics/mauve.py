"""MAUVE (Pillutla et al., 2021): how far a set of texts and the human ones cover the same ground.

The package `mauve-text` clusters the embeddings and compares the two histograms. We embed the texts, because
it would read pickled weights, and keep the model for ever.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from longloom.errors import InputError
from longloom.eval.metrics.definition import Definition, MetricRows, Needs, Scale
from longloom.eval.metrics.texts import Stories
from longloom.storage.identity import model_identity

_SEED = 25  # The package's own default.


def _fetch(model: str) -> None:
    if not find_spec("mauve"):
        raise InputError(
            "The metric 'mauve' needs the package mauve-text. Run `pip install mauve-text`, or install "
            "Longloom with its extra [mauve], or drop the metric."
        )
    from longloom.eval.metrics.last_states import check_embedder  # It imports torch.

    check_embedder(model)


def _score(human: NDArray[np.float32], written: NDArray[np.float32]) -> float:
    from mauve import compute_mauve

    return float(compute_mauve(p_features=human, q_features=written, seed=_SEED).mauve)


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    _fetch(metric.model)
    from longloom.eval.metrics.last_states import last_states

    human, written = _not_empty(list(chain(*stories.styled.references))), _not_empty(stories.styled.texts)
    rows = []
    if min(len(set(human)), len(written)) > 1:
        states = last_states([*human, *written], metric.model, stories.device)
        rows = [[_score(states[: len(human)], states[len(human) :]), 1]]
    sizes = f"texts:{len(stories.texts)}|references:{len(human)}"
    return MetricRows(
        rows,
        f"embedder:{model_identity(metric.model)}|{sizes}|seed:{_SEED}|{stories.style_settings}|prompts:no",
    )


def _not_empty(texts: Sequence[str]) -> list[str]:
    return [text for text in texts if text.strip()]


MAUVE = Definition(
    "mauve",
    "How closely the texts as a set resemble the human ones, from 0 to 1, in a language model's embeddings",
    lower_is_better=False,
    scale=Scale.SHARE,
    measure=_measure,
    needs=Needs.REFERENCES,
    why_missing="MAUVE needs two texts, and two different references, that are not empty.",
    why_no_interval="MAUVE has no interval or test: it is one figure for the whole set, from a clustering "
    "that other texts would change. A small difference may be chance.",
    model="openai-community/gpt2-large",
    fetch_model=_fetch,
    label="MAUVE",
)
