"""A user's metrics travel to Ray's actors, and come back into the run's record and MLflow."""

import pytest

import longloom
from longloom.launch.tracking.store import library

pytestmark = pytest.mark.slow


def test_metrics_defined_in_place_score_alike_on_an_actor(shared_ray, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{tmp_path}/mlflow.db")
    least = 3

    def long_enough(sample):
        return len(sample.text) > least

    class Growth(longloom.Metric):
        lower_is_better = True

        def statistics(self, sample):
            return len(sample.text), len(sample.prompt)

        def score(self, totals, texts):
            return totals[0] / totals[1]

    def broken(sample):
        return sample.story

    run = longloom.train("tiny/hint", data=corpus, out=tmp_path / "run", steps=2, workers=1, cluster="none")
    options = {"metrics": [long_enough, Growth()], "max_tokens": 12}
    here = longloom.evaluate(run, corpus, cluster="none", **options)
    there = longloom.evaluate(run, corpus, actors=1, **options)
    written, asked = (sum(len(sample[key]) for sample in there.samples) for key in ("text", "prompt"))
    assert there.metrics["Growth"] == pytest.approx(written / asked)
    assert (there.metrics, there.intervals, there.signatures) == (
        here.metrics,
        here.intervals,
        here.signatures,
    )
    assert longloom.compare(run, metrics=[Growth]).scores["run"]["Growth"]["value"] == there.metrics["Growth"]

    client = library().MlflowClient(store)
    (logged,) = client.search_runs([each.experiment_id for each in client.search_experiments()])
    sent = {key.rpartition("/")[2]: value for key, value in logged.data.metrics.items()}
    assert there.metrics.items() <= sent.items()

    with pytest.raises(longloom.InputError, match=r"'broken' failed on text 1 .*on_actors.py, line \d+"):
        longloom.evaluate(run, corpus, metrics=[broken], max_tokens=12, actors=1)
