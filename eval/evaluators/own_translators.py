"""Evaluating Big BIRD or its left-to-right twin, and choosing its end penalty on validation data."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from longloom.eval.evaluators.request import Request
from longloom.eval.evaluators.translations import TranslationRequest
from longloom.eval.findings import Findings, digest
from longloom.storage.formats import Format
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import find_model
from longloom.trainer.registry import base_of
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import task_class
from longloom.trainer.tasks.translation.card import TranslationCard
from longloom.trainer.tasks.translation.files import check_translation
from longloom.trainer.tasks.translation.keys import TranslationKeys
from longloom.trainer.tasks.translation.translator import check_decoding, check_search

log = logging.getLogger(__name__)

_PROGRESS_FORMAT = Format("longloom-tuning-progress", 1)


@dataclass(frozen=True, kw_only=True)
class TunedRequest(TranslationRequest):
    card_class = TranslationCard

    def check_model(self) -> None:
        card, _ = check_translation(find_model(self.model))
        check_decoding(card, self.decoding)
        self.check_languages(card.languages)

    def check_tuning(self, recipe: Recipe) -> None:
        check_search(base_of(task_class(self.task)), self.decoding)
        if self._tunes(recipe):
            self._for_tuning(recipe)

    def _tunes(self, recipe: Recipe) -> bool:
        return bool(recipe.keys(TranslationKeys).tuning.end_penalties and self.corpus.splits["val"])

    def _for_tuning(self, recipe: Recipe) -> Self:
        request = replace(
            self,
            split="val",
            limit=recipe.keys(TranslationKeys).tuning.limit,
            metrics=["bleu", *self.metrics],
        )
        return request.changed({})

    def tune(self, recipe: Recipe, evaluate: Callable[[Request], Findings]) -> dict[str, float | None]:
        """Store with the model the end penalty of the best validation BLEU. A tie goes to the least."""
        keys = recipe.keys(TranslationKeys)
        penalties = sorted(set(keys.tuning.end_penalties))
        card = TranslationCard.read(self.model)
        if not self._tunes(recipe):
            log.info("The end penalty is not tuned, and stays %g.", keys.decoding.end_penalty)
            replace(card, decoding=keys.decoding, tuning=None).write(self.model)
            return {}
        request = self._for_tuning(recipe)
        asked = {"end_penalties": penalties, "settings": request.changed({"end_penalty": 0.0}).settings()}
        if card.tuning and card.tuning["asked"] == asked:
            return card.tuning["metrics"]
        # Each penalty's BLEU is stored as it is found, so that a job which is cut short goes on from there.
        run, task = RunFolder(recipe.out), {"step": self.step, **asked}
        progress = run.path / ".tuning.json"
        stored = _PROGRESS_FORMAT.read(progress) if progress.exists() else {}
        known = stored["bleu"] if stored.get("task") == task else []
        found = {}
        for penalty in penalties[len(known) :]:
            found[penalty] = evaluate(request.changed({"end_penalty": penalty}))
            if found[penalty].metrics["bleu"] is None:
                log.warning("The end penalty is not tuned. %s", found[penalty].missing["bleu"])
                replace(card, decoding=keys.decoding, tuning=None).write(self.model)
                return {}
            known.append(found[penalty].metrics["bleu"])
            _PROGRESS_FORMAT.write(progress, {"task": task, "bleu": known})
        bleu = dict(zip(penalties, known, strict=True))
        best = max(penalties, key=bleu.__getitem__)
        if best not in found:
            found[best] = evaluate(request.changed({"end_penalty": best}))
        scores = ", ".join(f"{penalty:g}: {score:.2f}" for penalty, score in bleu.items())
        log.info("The end penalty is %g. Validation BLEU by penalty: %s.", best, scores)
        if best == penalties[-1] != penalties[0]:
            log.warning(
                "That is the largest of tuning.end_penalties. Train again with larger ones to try them."
            )
        found[best].metrics["end-penalty"] = best
        found[best].store(run, f"tuned-{digest(asked)}" if card.tuning else "tuned")
        tuning = {"asked": asked, "bleu": list(bleu.values()), "metrics": found[best].metrics}
        replace(card, decoding=self.decoding.changed(end_penalty=best), tuning=tuning).write(self.model)
        progress.unlink()
        return found[best].metrics
