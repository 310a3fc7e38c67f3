import pytest
import torch

import longloom
from longloom.errors import InputError
from tests.plugins import own_code

PROMPTS = ["Go.", "Day began.", "A much longer prompt than the others."]
ONLY_A = "tests.plugins.own_code:only_a"


@pytest.fixture(scope="module")
def model(exported):
    return longloom.load(exported, precision="fp32")


def test_a_rule_decides_what_is_written(cli, exported, model):
    assert model.generate(PROMPTS, rules=[own_code.only_a], batch=2) == ["aaaaa"] * 3
    assert cli("generate", exported, "Go.", "--rule", ONLY_A, "--json").json["texts"] == ["aaaaa"]


def test_rules_come_before_the_temperature_and_in_their_order(model):
    def doubled(logits, drafts):
        return 2 * logits

    class Greedy:
        def __call__(self, logits, drafts):
            return logits.masked_fill(logits < logits.amax(-1, keepdim=True), -torch.inf)

    assert model.generate(PROMPTS, rules=[doubled], temperature=1) == model.generate(PROMPTS, temperature=0.5)
    assert model.generate(PROMPTS, rules=[doubled, Greedy]) == model.generate(PROMPTS, temperature=0)
    assert model.generate(PROMPTS, temperature=0) != model.generate(PROMPTS, temperature=0.5)


def test_a_rule_cannot_bring_back_a_forbidden_marker(model):
    seen = []

    def marker_first(logits, drafts):
        seen.extend(draft.tokens for draft in drafts)
        logits[:, model.layout.dis] = 100
        return logits

    assert model.generate(PROMPTS, rules=[marker_first]) == model.generate(PROMPTS) and seen


class Ban:
    def __init__(self, letters):
        self.letters = letters

    def __call__(self, logits, drafts):
        logits[:, drafts[0].encode("".join(self.letters))] = -torch.inf
        return logits


def test_two_rules_of_one_class_both_apply(model):
    plain = "".join(model.generate(PROMPTS * 9, temperature=1))
    one, other = [letter for letter in "abcdefgh" if letter in plain][:2]
    written = "".join(model.generate(PROMPTS * 9, temperature=1, rules=[Ban(one), Ban(other)]))
    assert written and one not in written and other not in written


def test_each_point_of_a_sweep_is_stored_apart(corpus, tmp_path):
    keys = {"steps": 1, "cluster": "none", "evaluation.actors": 0, "tracking.enabled": False}
    run = longloom.train("tiny/hint", data=corpus, out=tmp_path / "run", progress=False, **keys)
    for letters in ({"a": 1}, {"b": 1}, {"a": 1}):
        longloom.evaluate(run, corpus, metrics=["d-1"], rules=[Ban(letters)], max_tokens=4, cluster="none")
    assert len(list((tmp_path / "run" / "evaluations").iterdir())) == 2


def nothing(logits, drafts):
    return logits - torch.inf


def forgetful(logits, drafts):
    logits[:, 0] = 0


def broken(logits, drafts):
    return logits / drafts[0].length


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (nothing, "forbids every token"),
        (Ban, "without arguments"),
        (forgetful, "must return logits"),
        (broken, r"AttributeError.*test_rules.py, line \d+"),
        ("tests.plugins.test_rules:PROMPTS", "no decoding rule"),
    ],
)
def test_a_faulty_rule_is_named(model, rule, message):
    with pytest.raises(InputError, match=message):
        model.generate("Go.", rules=[rule])
