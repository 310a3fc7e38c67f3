import pytest
import torch

from longloom.configs import bundled_recipes
from longloom.errors import InputError
from longloom.trainer.hardware import choose_precision
from longloom.trainer.optimizers import learning_rate
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe, save_recipe
from longloom.trainer.recipe_keys import known_keys
from longloom.trainer.tasks.hint.task import HintKeys


def from_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    return load_recipe(tmp_path / "mine.yaml")


def test_bundled_recipes_carry_the_papers_settings():
    post, roc, wp = (load_recipe(f"hint/{name}") for name in ("post-train", "roc", "wp"))
    assert (post.steps, post.batch, roc.batch, wp.batch) == (100_000, 5, 10, 4)
    assert post.plugin_keys == {
        **{"hint.order_weight": 0.1, "hint.similarity_weight": 0.1, "hint.margin": 0.1},
        **{"hint.head_rate": 1, "hint.heads_read": "markers", "hint.unshuffled_weight": 1},
        "hint.negatives": ["repeat", "shuffle", "substitute"],
    }
    for recipe in (post, roc, wp):
        assert (recipe.lr, recipe.adam_epsilon, recipe.clip, recipe.max_tokens) == (3e-5, 1e-6, 1.0, 512)
        assert (recipe.sampling.top_p, recipe.sampling.temperature) == (0.9, 0.7)
    assert roc.keys(HintKeys).hint.terms == {"loss_lm": 1}
    assert {"lr-5", "sr-10"} <= set(wp.evaluation.metrics)


@pytest.mark.parametrize("name", sorted(bundled_recipes()))
@pytest.mark.parametrize("path", ["a/${x}", "007", "\\${y}: é", "no", "1e3"])
def test_a_stored_recipe_reads_back_the_same(name, path, tmp_path):
    recipe = load_recipe(name, [f"out={path}"])
    save_recipe(recipe, tmp_path / "recipe.yaml")
    assert recipe.out == path and load_recipe(tmp_path / "recipe.yaml") == recipe


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_recipe_extends_a_bundled_one(tmp_path, encoding):
    text = "lr: 3e-5\r\nextends: tiny/hint\r\nhint:\r\n  margin: 0.5\r\nsampling:\r\n"
    text += "steps: 010\r\ntracking.enabled: no"
    recipe = from_text(tmp_path, text, encoding)
    assert (recipe.lr, recipe.steps, recipe.tracking.enabled) == (0.00003, 10, False)
    assert (recipe.values()["hint.margin"], recipe.values()["hint.order_weight"]) == (0.5, 0.1)


@pytest.mark.parametrize("value", ["ppl,d-4", "[ppl, d-4]"])
def test_a_list_on_the_command_line(value):
    assert load_recipe("hint/roc", [f"evaluation.metrics={value}"]).evaluation.metrics == ["ppl", "d-4"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stpes=3", "Did you mean 'steps'"),
        ("top_p=0.5", "'sampling.top_p'"),
        ("steps", "key=value"),
        ("steps=many", "'steps' cannot be 'many'"),
        ("batch=null", "'batch' cannot be None"),
        ("batch=0", "at least 1"),
        ("zero=4", "at most 3"),
        ("lr=nan", "finite"),
        ("precision=fp16", "auto, fp32, bf16"),
        ("format_version=4", "Upgrade"),
    ],
)
def test_a_bad_override_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("hint/roc", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nhint:\n  margn: 1", "line 3.*'hint.margin'"),
        ("seed: 1\nseed: 2", "line 2.*twice"),
        ("seed: [1", "not YAML"),
        ("- seed", "no recipe"),
        ("seed: [1, 2]", "'seed' cannot be"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: hint/rok", "hint/roc"),
        ("hint: {margin: {a: 1}}", "nested too deeply"),
        ("hint: &a {margin: *a}", "aliases included"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text)


def test_the_schedule_warms_up_and_decays_linearly():
    assert [learning_rate(Recipe(lr=4, steps=4), step) for step in (1, 2, 3, 4)] == [4, 3, 2, 1]
    assert [learning_rate(Recipe(lr=4, steps=4, warmup=2), step) for step in (1, 2, 3, 4)] == [2, 4, 4, 2]


@pytest.mark.parametrize(("abilities", "chosen"), [({"avx2": True}, "fp32"), ({"amx_bf16": True}, "bf16")])
def test_bf16_is_chosen_only_where_the_processor_has_it(monkeypatch, abilities, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: abilities)
    assert choose_precision("auto", torch.device("cpu")) == chosen


def test_every_key_is_described():
    assert [name for name, key in known_keys().items() if not key.description] == []
