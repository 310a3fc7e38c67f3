"""Which of each run's stored evaluations a comparison takes."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from longloom.errors import InputError
from longloom.eval.compare.comparability import Records, clashes
from longloom.launch.compare.reports import NamedRun
from longloom.trainer.record.card import CARD, Card
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Stored:
    name: str
    content: dict[str, Any]

    @property
    def records(self) -> Records:
        return Records.of(self.content.get("test_set", ""), self.content["settings"])

    def signatures(self, metrics: Sequence[str] | None) -> dict[str, str]:
        stored = self.content["signatures"]
        wanted = set(map(str.casefold, stored if metrics is None else metrics))
        return {name: signature for name, signature in stored.items() if name.casefold() in wanted}

    def answers_to(self, word: str) -> bool:
        return word in (self.name, self.content["label"]) or self.name.endswith(f"-{word}")

    def __str__(self) -> str:
        return f"{self.name} ({self.records})"


def choose_evaluations(
    sources: Sequence[NamedRun], split: str | None, wanted: Sequence[str], metrics: Sequence[str] | None
) -> list[NamedRun]:
    """Those of one test set that every run has: the test split if possible, and then the most records."""
    offers = [_offer(source, split, wanted) for source in sources]
    choices = []
    for anchor in offers[0]:
        matches = [[stored for stored in offer if stored.records.are(anchor.records)] for offer in offers[1:]]
        if all(matches):
            choices.append([anchor, *(max(own, key=lambda s: _fit(s, anchor, metrics)) for own in matches)])
    if not choices:
        held = [
            f"'{s.name}' has {', '.join(map(str, offer))}" for s, offer in zip(sources, offers, strict=True)
        ]
        raise InputError(
            f"The runs share no test set. {'. '.join(held)}. "
            "Run `longloom evaluate RUN CORPUS` for each, with one corpus, --split and --limit."
        )

    def merit(choice: list[_Stored]) -> tuple[int, ...]:
        fits = zip(*(_fit(stored, choice[0], metrics) for stored in choice), strict=True)
        return choice[0].records.split == "test", choice[0].records.size, *map(sum, fits)

    chosen = max(choices, key=merit)
    for source, stored, offer in zip(sources, chosen, offers, strict=True):
        if not source.evaluation:
            others = ", ".join(other.name for other in offer if other is not stored)
            log.info(
                "%r: %s%s", source.name, stored.name, others and f" (--evaluation could choose {others})"
            )
    return [replace(source, evaluation=stored.name) for source, stored in zip(sources, chosen, strict=True)]


def _fit(stored: _Stored, anchor: _Stored, metrics: Sequence[str] | None) -> tuple[int, ...]:
    """Among evaluations of the same records, the greatest is the one to set beside the anchor."""
    signatures = stored.signatures(metrics)
    label = stored.content["label"]
    return (
        -len(clashes(signatures, anchor.signatures(metrics))),
        len(signatures),
        not re.search(r"-\d+-[0-9a-f]{6}$", label),  # Such a digest marks settings that are not the model's.
        bool(label),  # A translator's own evaluation is from before its end penalty was tuned.
    )


def _offer(source: NamedRun, split: str | None, wanted: Sequence[str]) -> list[_Stored]:
    run = source.run
    stored = [_Stored(*named) for named in run.stored_evaluations()]
    remedy = "Run `longloom evaluate RUN CORPUS" + (f" --split {split}`." if split else "`.")
    if not stored:
        raise InputError(f"{run.path} is no run folder, or has no evaluation yet. {remedy}")
    named = [each for each in stored if each.name in ([source.evaluation] if source.evaluation else wanted)]
    if source.evaluation and not named:
        raise InputError(
            f"{run.evaluations} has lost {source.evaluation}.json. Run `longloom reproduce` again."
        )
    step = named[0].content["step"] if named else best_step(run, [each.content["step"] for each in stored])
    offer = [
        each
        for each in named or stored
        if each.content["step"] == step
        and split in (None, each.records.split)
        and (named or not wanted or any(map(each.answers_to, wanted)))
    ]
    if not offer:
        where = f" on the {split} split" if split else ""
        which = f" named {' or '.join(wanted)}" if wanted else ""
        raise InputError(
            f"'{source.name}' has no evaluation{where}{which} of its model (step {step}). "
            f"It has {', '.join(each.name for each in stored[-10:])}. {remedy}"
        )
    return offer


def best_step(run: RunFolder, stored_steps: Sequence[int]) -> int:
    """That of the exported model. MLflow keeps no model, so there the losses tell, as they told the loop."""
    if (run.model / CARD).exists():
        return Card.read(run.model).step
    losses = [(line["val_loss"], line["step"]) for line in run.metrics.read() if "val_loss" in line]
    if losses:
        return min(losses)[1]
    return max(stored_steps)
