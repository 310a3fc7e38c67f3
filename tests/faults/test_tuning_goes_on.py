"""Tuning that was cut short does not start from nothing."""

from dataclasses import replace

import pytest

from longloom.eval.evaluators.kinds import request_of_run
from longloom.eval.findings import Findings
from longloom.trainer.tasks.translation.card import TranslationCard
from tests.samples import begun, save_model, tiny_recipe

BLEU = {0: 1.0, 1: 2.0, 2: 5.0, 3: 4.0}


@pytest.mark.parametrize(("limit", "decoded_again"), [(4, [2, 3]), (3, [0, 1, 2, 3])])
def test_only_the_penalties_that_are_left_are_tried_unless_the_settings_changed(
    parallel, tmp_path, limit, decoded_again
):
    plan = begun(tiny_recipe(parallel, tmp_path / "run", tuning__end_penalties=list(BLEU)))
    request = request_of_run(plan, save_model(plan.task, plan.task.build_model(), plan.run.model), 1)
    tried = []

    def evaluate(asked):
        tried.append(asked.decoding.end_penalty)
        if tried == [0, 1, 2]:
            raise KeyboardInterrupt
        return Findings(1, asked.settings(), {"bleu": BLEU[asked.decoding.end_penalty]})

    with pytest.raises(KeyboardInterrupt):
        request.tune(plan.recipe, evaluate)
    figures = request.tune(
        replace(plan.recipe, plugin_keys=plan.recipe.plugin_keys | {"tuning.limit": limit}), evaluate
    )
    assert tried[3:] == decoded_again
    assert figures["bleu"] == 5 and TranslationCard.read(plan.run.model).decoding.end_penalty == 2
