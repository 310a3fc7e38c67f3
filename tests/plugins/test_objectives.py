import pytest
import torch
from safetensors.torch import load_file

import longloom
from longloom.data_shards.corpus import write_corpus
from longloom.errors import InputError
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.objective import RecipeObjectives
from longloom.trainer.tasks.task import make_task, training_stream
from tests.plugins import own_code
from tests.samples import losses, stories, tiny_recipe
from tests.training import killed_after, train_all

PLAIN = {"hint.order_weight": 0, "hint.similarity_weight": 0}
PROBE = "tests.plugins.own_code:ParityProbe"


def first_batch(recipe_name, corpus, objective, **keys):
    """The model, a batch, and the model's sums on it."""
    recipe = load_recipe(recipe_name, keys={"objectives": [objective], "dropout": 0, "batch": 6, **keys})
    task = make_task(recipe, corpus)
    task.fill_caches([], lambda done, total: None)
    model, objectives = task.build_model(), RecipeObjectives(task)
    objectives.add_to(model)
    [batch] = task.micro_batches(training_stream(recipe, corpus).draws(1))
    objectives.count(batch)
    assert model(task.empty_batch()).keys() == model(batch).keys()
    return model, batch, model(batch)


@pytest.fixture
def labelled(tmp_path):
    records = [story | {"acceptable": number % 2 == 0} for number, story in enumerate(stories(8))]
    return write_corpus(tmp_path, {"train": records, "val": [], "test": []}, kind="acceptability")


@pytest.mark.parametrize(
    ("recipe", "kind", "keys", "term"),
    [
        ("tiny/hint", "corpus", {}, "loss_lm"),
        ("tiny/hint", "corpus", {"task": "multi-task", **PLAIN}, "loss_lm"),
        ("tiny/hint", "corpus", {"task": "denoising", **PLAIN}, "loss_lm"),
        ("tiny/hint", "corpus", {"task": "plan-and-write", **PLAIN}, "loss_lm"),
        ("tiny/hint", "corpus", {"task": own_code.Backwards}, "loss_lm"),
        ("tiny/hint", "corpus", {"task": own_code.NextByte}, "loss_bytes"),
        ("tiny/judge", "corpus", {}, "loss_judge"),
        ("tiny/judge", "labelled", {"task": "grammar"}, "loss_judge"),
        ("tiny/big-bird", "parallel", {"task": "left-to-right"}, "loss_lm"),
    ],
)
def test_cross_entropy_as_an_objective_is_the_tasks_own_loss(request, recipe, kind, keys, term):
    model, batch, sums = first_batch(recipe, request.getfixturevalue(kind), own_code.cross_entropy, **keys)
    assert batch.counts["loss_cross_entropy"] == batch.counts[term] > 0
    assert sums["loss_cross_entropy"].item() == pytest.approx(sums[term].item(), rel=1e-5)
    weight = next(parameter for parameter in model.parameters() if parameter.requires_grad)
    ours, theirs = (
        torch.autograd.grad(model(batch)[name], weight)[0] for name in (term, "loss_cross_entropy")
    )
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=1e-3)


def test_an_insertion_slots_label_is_the_token_that_it_is_taught_most(parallel):
    seen = []

    def watch(predictions):
        seen.append(predictions)
        return predictions.states.sum(-1)

    _, batch, _ = first_batch("tiny/big-bird", parallel, watch)
    predictions, targets = seen[-1], batch.targets
    assert len(predictions.labels) == batch.counts["loss_watch"] == len(batch.rows)
    assert len(targets.rows) > len(batch.rows)
    for slot, label in enumerate(predictions.labels):
        own = targets.rows == slot
        assert label in targets.labels[own][targets.weights[own] == targets.weights[own].max()]
    assert predictions.texts.bincount().tolist() == [length - 1 for length in batch.target.lengths]


def test_its_weights_are_sharded_and_resumed_like_the_models(shared_ray, corpus, tmp_path):
    keys = {"objectives": PROBE, "parity_probe__weight": 0.5, "dropout": 0, "batch": 3}
    keys |= {"steps": 4, "checkpoint_every": 2, "micro_batch": 1}
    train_all([tiny_recipe(corpus, tmp_path / "whole", **keys)], 1, tmp_path)
    killed_after(tmp_path / "whole", tmp_path / "resumed", 2)
    names = ("sharded", "resumed")
    train_all(
        [tiny_recipe(corpus, tmp_path / name, zero=3, workers=2, **keys) for name in names], 2, tmp_path
    )

    def probe(name, step):
        return load_file(tmp_path / name / f"checkpoints/step-{step:08d}/objective-parity_probe.safetensors")

    for name in names:
        for term in ("loss", "loss_parity_probe", "val_loss_parity_probe"):
            assert losses(tmp_path / name, term) == pytest.approx(losses(tmp_path / "whole", term), rel=1e-4)
        torch.testing.assert_close(probe(name, 4), probe("whole", 4), atol=1e-4, rtol=1e-3)
    assert not torch.equal(probe("whole", 2)["probe.weight"], probe("whole", 4)["probe.weight"])
    weights = {"loss_lm": 1, "loss_order": 0.1, "loss_similarity": 0.1, "loss_parity_probe": 0.5}
    total = sum(weight * losses(tmp_path / "whole", term).get(1, 0) for term, weight in weights.items())
    assert losses(tmp_path / "whole")[1] == pytest.approx(total)
    assert isinstance(longloom.load(tmp_path / "whole").generate("Go."), str)  # Without the objective's code.


def test_a_mean_is_refused_as_it_would_be_divided_twice(corpus):
    def mean(predictions):
        return predictions.logits.mean()

    class PerText(longloom.Objective):
        def forward(self, predictions):
            return torch.ones(len(predictions.texts.unique())).sum()

        def count(self, batch):
            return 6

    with pytest.raises(InputError, match="one loss for each prediction"):
        first_batch("tiny/hint", corpus, mean)
    _, batch, sums = first_batch("tiny/hint", corpus, PerText)
    assert sums["loss_per_text"] == batch.counts["loss_per_text"] == 6


class Weightless(longloom.Objective):
    class Keys:
        size: int = 1


class Lm(longloom.Objective):
    pass


class Sampling(longloom.Objective):
    pass


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"objectives": "probe"}, "my.module:name"),
        ({"objectives": "tests.plugins.own_code:ParityProb"}, "Did you mean 'ParityProbe'"),
        ({"objectives": "no_such_module:Loss"}, "there is no module no_such_module"),
        ({"objectives": "mine/loss.py:Loss"}, "no import path"),
        ({"objectives": own_code.NextByte}, "is no objective"),
        ({"objectives": [lambda predictions: 0]}, "with `def`"),
        ({"objectives": Weightless}, "lack `weight`"),
        ({"objectives": Lm}, "is taken"),
        ({"objectives": [PROBE, PROBE]}, "is taken"),
        ({"objectives": Sampling}, "Every recipe has the key 'sampling'"),
        ({"objectives": PROBE, "parity_probe": {"entrpy": 1}}, "Did you mean 'parity_probe.entropy'"),
        ({"objectives": PROBE, "parity_probe.weight": -1}, "at least 0"),
    ],
)
def test_a_mistake_is_named_before_any_work(corpus, keys, message):
    with pytest.raises(InputError, match=message):
        RecipeObjectives(make_task(load_recipe("tiny/hint", keys=keys), corpus))
