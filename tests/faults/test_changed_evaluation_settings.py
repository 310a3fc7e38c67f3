"""A finished run that is repeated with other settings reports the figures of those settings."""

from types import SimpleNamespace

from longloom.eval.findings import Findings
from longloom.launch.follower import Follower
from longloom.trainer.record.checkpoint import Progress
from tests.samples import begun, tiny_recipe


def test_the_best_checkpoint_is_evaluated_once_for_each_temperature(corpus, tmp_path):
    plan, asked = begun(tiny_recipe(corpus, tmp_path)), []
    plan.run.checkpoints.commit(Progress(20, 20), lambda folder: None)

    def evaluate(request, report):
        asked.append(request.sampling.temperature)
        return Findings(request.step, request.settings(), {"d-4": request.sampling.temperature})

    for temperature in (0.7, 0.0, 0.0, 0.7):
        plan.recipe.sampling.temperature = temperature
        found = Follower(plan, SimpleNamespace(evaluate=evaluate)).finish()
        assert found.metrics == {"d-4": temperature}
    assert asked == [0.7, 0.0]
