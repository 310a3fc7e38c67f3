import math
import pickle
import sys
from typing import ClassVar

import pytest
import torch
from mlflow import MlflowClient

import longloom
from longloom.code_digest import code_digest
from longloom.errors import InputError
from longloom.plugins import Plugin
from longloom.trainer.recipe_files import load_recipe
from tests.plugins import own_code
from tests.samples import losses, make_corpus, tiny_recipe
from tests.training import killed_after, train_all

MODULE = "tests.plugins.own_code"
QUICK = {"steps": 4, "checkpoint_every": 2, "dropout": 0, "device": "cpu", "threads": 1}
HERE = {**QUICK, "cluster": "none", "tracking.enabled": False, "sampling.max_tokens": 12, "progress": False}


def test_an_own_network_trains_alike_on_two_sharded_workers_and_resumes(shared_ray, corpus, tmp_path):
    # With a batch of 3, one worker fills up with a batch that must count for nothing.
    keys = {**QUICK, "task": f"{MODULE}:NextByte", "width": 6, "batch": 3, "micro_batch": 1, "lr": 0.1}
    train_all([tiny_recipe(corpus, tmp_path / "whole", **keys)], 1, tmp_path)
    killed_after(tmp_path / "whole", tmp_path / "resumed", 2)
    names = ("sharded", "resumed")
    train_all(
        [tiny_recipe(corpus, tmp_path / name, zero=3, workers=2, **keys) for name in names], 2, tmp_path
    )
    whole = longloom.load(tmp_path / "whole", plugins=[MODULE])
    assert whole.embedding.weight.shape == (256, 6)
    for name in names:
        for term in ("loss", "val_loss"):
            assert losses(tmp_path / name, term) == pytest.approx(losses(tmp_path / "whole", term), rel=1e-4)
        other = longloom.load(tmp_path / name, plugins=[own_code])
        torch.testing.assert_close(other.state_dict(), whole.state_dict(), atol=1e-4, rtol=1e-3)


def test_an_own_network_gets_intervals_and_paired_tests(corpus, tmp_path):
    runs = {
        name: longloom.train(
            "tiny/hint", task=own_code.NextByte, data=corpus, out=tmp_path / name, lr=lr, **HERE
        )
        for name, lr in (("slow", 1e-4), ("fast", 0.3))
    }
    found = {
        name: longloom.evaluate(run, corpus, cluster="none", precision="fp32") for name, run in runs.items()
    }

    model = longloom.load(runs["fast"], plugins=[own_code.NextByte])
    log_p = model.output(model.embedding.weight).log_softmax(-1).tolist()
    texts = [" ".join(record["sentences"]).encode() for record in corpus.records("test")]
    each = [-log_p[text[i]][text[i + 1]] for text in texts for i in range(len(text) - 1)]
    by_hand = math.fsum(each) / len(each)
    assert found["fast"].metrics == {"held_out_loss_bytes": pytest.approx(by_hand, rel=1e-5)}
    low, high = found["fast"].intervals["held_out_loss_bytes"]
    assert low < by_hand < high

    compared = longloom.compare(runs).to_json()
    assert compared["scores"]["fast"]["held_out_loss_bytes"]["p"] < 0.01
    with pytest.raises(InputError, match="writes no text"):
        longloom.evaluate(runs["fast"], corpus, metrics=["b-1"], cluster="none")


def test_a_text_task_is_the_story_task_on_its_own_texts(corpus, tmp_path):
    """Its order is fixed by the shards' sizes, so a corpus of the changed records gives the same batches."""

    def changed(split):
        return [record | {"sentences": record["sentences"][::-1][:3]} for record in corpus.records(split)]

    twin = make_corpus(tmp_path / "twin", *map(changed, ("train", "val", "test")), shard_size=6)
    plain = {"hint.order_weight": 0, "hint.similarity_weight": 0, "evaluation.metrics": "ppl,b-1"}
    theirs = longloom.train("tiny/hint", data=twin, out=tmp_path / "twin-run", **plain, **HERE)
    ours = longloom.train(
        "tiny/hint", task=own_code.Backwards, sentences=3, data=corpus, out=tmp_path / "run", **HERE
    )
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "twin-run"), rel=1e-6)
    assert ours.metrics["ppl"] == pytest.approx(theirs.metrics["ppl"]) and ours.metrics["letters"] > 0
    found = longloom.evaluate(tmp_path / "run", corpus, plugins=[own_code.Backwards], cluster="none")
    assert list(found.metrics) == ["ppl", "b-1", "letters"]
    assert [sample["reference"] for sample in found.samples] == [
        " ".join(record["sentences"]) for record in twin.records("test")
    ]
    assert "order_weight" not in (tmp_path / "run" / "recipe.yaml").read_text()


def test_all_four_kinds_reach_ray_and_mlflow_from_a_notebook(shared_ray, corpus, tmp_path, monkeypatch):
    """Code in a function cannot be imported, just as a notebook's cannot."""

    class Shouting(longloom.TextTask):
        class Keys:
            mark: str = longloom.key("!")

        @staticmethod
        def texts(record, keys):
            return record["prompt"], " ".join(record["sentences"]).upper() + keys.mark

    def small_states(predictions):
        return predictions.states.square().mean(-1)

    def five_letters(logits, drafts):
        return own_code.only_a(logits, drafts)

    def letters(sample):
        return len(sample.text)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    code = {"task": Shouting, "objectives": [small_states], "sampling": {"rules": [five_letters]}}
    run = longloom.train(
        "tiny/hint", data=corpus, out=tmp_path / "run", evaluation={"metrics": [letters]}, **code, **QUICK
    )
    assert run.metrics["letters"] == 5
    logged = MlflowClient().get_run(run.mlflow_run).data
    assert logged.metrics["letters"] == 5 and logged.metrics["loss_small_states"] > 0
    assert logged.params["task"].endswith(":Shouting") and logged.params["small_states.weight"] == "1.0"


def test_a_resumed_run_may_change_only_its_free_keys(corpus, tmp_path):
    keys = {
        **HERE,
        "task": own_code.NextByte,
        "data": corpus,
        "out": tmp_path / "run",
        "evaluation.actors": 0,
    }
    longloom.train("tiny/hint", **keys)
    with pytest.raises(InputError, match="width was 8 and is now 9"):
        longloom.train("tiny/hint", **keys, width=9)
    assert longloom.train("tiny/hint", **keys | {"steps": 5}, note="again").step == 5


def test_edited_code_is_another_experiment_unless_it_is_signed(corpus, tmp_path):
    def defined(scale, **attributes):
        def forward(self, predictions):
            return scale * predictions.states.square().sum(-1)

        return type(
            "Small", (longloom.Objective,), {"forward": forward, "__module__": __name__, **attributes}
        )

    keys = {**HERE, "data": corpus, "out": tmp_path / "run", "evaluation.actors": 0, "steps": 1}
    for _ in range(2):  # As when a notebook's cell is run again.
        longloom.train("tiny/hint", objectives=[defined(1)], **keys)
    with pytest.raises(InputError, match="trained with other code") as refusal:
        longloom.train("tiny/hint", objectives=[defined(2)], **keys)
    signed = defined(2, signature=str(refusal.value).split('"')[1])
    assert longloom.train("tiny/hint", objectives=[signed], **keys | {"steps": 2}).step == 2


def test_a_tasks_digest_covers_its_network_and_its_weights(monkeypatch):
    digests = {code_digest(own_code.NextByte)}
    monkeypatch.setattr(own_code.NextByte, "terms", {"loss_bytes": 2.0})
    digests.add(code_digest(own_code.NextByte))
    monkeypatch.setattr(own_code.Bigram, "forward", lambda self, batch: {})
    assert len(digests | {code_digest(own_code.NextByte)}) == 3


def test_an_own_network_is_evaluated_with_the_recipe_that_trained_it(corpus, tmp_path):
    seen = set()

    class Watching(own_code.NextByte):
        def batch(self, draws):
            seen.add(
                (self.recipe.seed, self.recipe.backbone, self.recipe.random_model.width, self.keys.width)
            )
            return super().batch(draws)

    keys = {"seed": 7, "backbone": str(tmp_path), "random_model": {"width": 4}, "width": 3}
    run = longloom.train("tiny/hint", task=Watching, data=corpus, out=tmp_path / "run", **keys, **HERE)
    longloom.evaluate(run, corpus, cluster="none")
    assert seen == {(7, str(tmp_path), 4, 3)}
    assert str(tmp_path) not in (tmp_path / "run/model/longloom.json").read_text()


def test_text_tasks_compare_whatever_they_read_and_take_a_parallel_corpus(parallel, tmp_path):
    class Translate(longloom.TextTask):
        corpus_kinds = ("parallel",)
        default_metrics = ("ppl", "b-1")

        class Keys:
            words: int = 1

        @staticmethod
        def texts(record, keys):
            return " ".join(record["source"][0].split()[: keys.words]), record["target"][:1]

    runs = {
        f"{n} words": longloom.train(
            "tiny/hint", task=Translate, words=n, data=parallel, out=tmp_path / str(n), **HERE
        )
        for n in (1, 5)
    }
    assert longloom.compare(runs, split="val").scores["5 words"]["ppl"]["p"] is not None


def test_workers_refuse_a_file_that_was_edited_since_its_import(tmp_path, monkeypatch):
    (tmp_path / "edited.py").write_text("def loss(predictions):\n    return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    sent = pickle.dumps(Plugin("edited:loss"))
    del sys.modules["edited"]
    assert pickle.loads(sent).load()(None) == 1
    del sys.modules["edited"]
    (tmp_path / "edited.py").write_text("def loss(predictions):\n    return 1000\n")
    with pytest.raises(InputError, match="reload the module"):
        pickle.loads(sent).load()
    del sys.modules["edited"]


class WithSelf(own_code.NextByte):
    def new_model(self, keys):
        return own_code.Bigram(2)


class Untyped(longloom.TextTask):
    class Keys:
        size = 8


class WithDicts(own_code.NextByte):
    def batch(self, draws):
        return {}


class Clashing(longloom.Task):
    class Keys:
        batch: int = 1


class NoDefault(longloom.Task):
    class Keys:
        size: int


class Miscounted(own_code.NextByte):
    terms: ClassVar = {"loss_letters": 1.0}


class Wordless(longloom.TextTask):
    @staticmethod
    def texts(record, keys):
        return record["title"], ""


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task": "hnit"}, "Did you mean 'hint'"),
        ({"task": own_code.letters}, "is no task"),
        ({"task": Clashing}, "Every recipe has the key 'batch'"),
        ({"task": NoDefault}, "size of NoDefault.Keys has no default"),
        ({"task": own_code.NextByte, "widht": 3}, "Did you mean 'width'"),
        ({"task": own_code.NextByte, "width": "wide"}, "'width' cannot be 'wide'"),
        ({"task": WithSelf}, "@staticmethod above `new_model`"),
        ({"task": Untyped}, "give `size` a type"),
        ({"task": WithDicts}, "must be a dataclass"),
        ({"evaluation.metrics": "no_such_module:f", "evaluation.actors": 0}, "there is no module"),
        ({"seed": ["https://bob:SECRET@localhost/a?sig=SECRET"]}, r"cannot be \['https://localhost/a'\]"),
        ({"task": Miscounted}, "no count for the term loss_letters"),
        ({"task": Wordless}, r"Wordless.texts failed: KeyError: 'title' \(.*test_tasks.py, line \d+"),
    ],
)
def test_a_mistake_is_named(corpus, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        longloom.train("tiny/hint", data=corpus, out=tmp_path / "run", **HERE, **keys)


def test_another_tasks_key_is_taken_with_a_warning(caplog):
    recipe = load_recipe("tiny/hint", ["translation.vocabulary=500"])
    assert recipe.task == "hint" and "translation.vocabulary has no effect on the task hint" in caplog.text
