"""A model's card, as the hub's own parser reads it and as a reader would run its examples."""

import re
import shutil
from dataclasses import replace

import pytest
import torch
import yaml
from huggingface_hub import ModelCard

import longloom
from longloom.trainer.record.card import Card
from longloom.trainer.record.model_readme import Figure, _checksum, describe_export
from longloom.trainer.tasks.task import make_task
from tests.backbones import make_backbone
from tests.chat_models import make_chat_model
from tests.judges import lively_judge
from tests.samples import lively_model, make_parallel, save_model, tiny_recipe, translation_task
from tests.translators import ENGLISH, GERMAN, make_translator

COMMIT = "1" * 40
LICENCE = "---\nlicense: other\nlicense_name: tiny-terms\nlicense_link: LICENSE\nlanguage: fr\n---\n# Tiny\n"
ORIGIN = {
    "base_model": "tiny/base",
    "license": "other",
    "license_name": "tiny-terms",
    "license_link": f"https://huggingface.co/tiny/base/blob/{COMMIT}/LICENSE",
}
FROM_THE_HUB = {"backbone": f"tiny/base@{COMMIT}", "out": "/home/ann/runs/tales"}


def exported(corpus, folder, **keys):
    keys = {"max_tokens": 64, "sampling__temperature": 0, "sampling__max_tokens": 6} | keys
    task = make_task(tiny_recipe(corpus, "unused", **keys), corpus)
    model = lively_model(task)
    model.body.output.bias.zero_()  # Only BART stores one.
    return save_model(task, model, folder)


@pytest.fixture(scope="module")
def stored(corpus, tmp_path_factory):
    return exported(corpus, tmp_path_factory.mktemp("card") / "model")


@pytest.fixture
def model(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run" / "model")


@pytest.fixture
def base_card(tmp_path, monkeypatch):
    snapshot = tmp_path / "hub" / "models--tiny--base" / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    (snapshot / "README.md").write_text(LICENCE)
    return snapshot / "README.md"


def described(folder, recipe=FROM_THE_HUB, ppl=12.3456):
    figures = [Figure("test", "ppl", ppl, "ppl|teacher:/home/ann/t|n:1"), Figure("test", "b-1", None, "Why.")]
    describe_export(folder, recipe, {}, [Figure("validation", "val_loss", 2.5), *figures])
    return ModelCard.load(folder / "README.md")


def origin_of(card):
    return {key: value for key, value in card.data.to_dict().items() if key in ORIGIN}


def results_of(card):
    return {(found.dataset_name, found.metric_type): found.metric_value for found in card.data.eval_results}


def examples_of(folder):
    return re.findall(r"```python\n(.*?)```", described(folder).text, re.DOTALL)


def test_the_hub_reads_the_base_its_licence_the_language_and_the_results(model, base_card, tmp_path):
    card = described(model)
    assert origin_of(card) == ORIGIN and card.data.get("base_model_relation") == "finetune"
    assert (card.data.language, card.data.library_name) == (["en"], "transformers")
    assert card.data.pipeline_tag == "text-generation" and "longloom" in card.data.tags
    assert results_of(card) == {("validation", "val_loss"): 2.5, ("test", "ppl"): 12.35}
    assert card.data.model_name == "tales"
    assert "/home" not in card.content and str(tmp_path) not in card.content

    base_card.unlink()  # As on another machine.
    assert origin_of(described(model)) == ORIGIN


@pytest.mark.parametrize("text", [None, "# No metadata\nlicense: mit\n", "---\nlicense: [\n---\n"])
def test_a_licence_is_never_guessed(model, base_card, text):
    base_card.write_text(text) if text else base_card.unlink()
    card = described(model)
    assert origin_of(card) == {"base_model": "tiny/base"} and "licence Longloom could not find" in card.text


def test_random_weights_and_folders_name_no_base(model, base_card):
    card = described(model, FROM_THE_HUB | {"pretrained": False})
    assert not origin_of(card) and "random weights" in card.text
    card = described(model, {"backbone": str(base_card.parent)})
    assert origin_of(card) == {"license": "other", "license_name": "tiny-terms"}


@pytest.mark.parametrize("first_has_a_card", [True, False])
def test_the_origin_is_inherited_through_init(model, stored, base_card, tmp_path, first_has_a_card):
    if first_has_a_card:
        described(model)
        base_card.unlink()
    else:
        (model.parent / "recipe.yaml").write_text(yaml.safe_dump(FROM_THE_HUB))
    for name in ("second", "third"):
        init, model = model.parent, shutil.copytree(stored, tmp_path / name / "model")
        card = described(model, {"backbone": "facebook/bart-base", "init": str(init)})
        assert origin_of(card) == ORIGIN


@pytest.mark.parametrize("tool", ["editor", "hub"])
def test_a_users_edits_to_the_metadata_stay_while_the_results_move_on(model, base_card, tool):
    card, path = described(model), model / "README.md"
    if tool == "hub":
        card.data.license, card.data.pipeline_tag, card.data.datasets = "mit", None, ["ann/tales"]
        card.save(path)
    else:
        text = path.read_text().replace("license: other\n", "license: mit  # Ours.\ndatasets: [ann/tales]\n")
        path.write_text(text.replace("pipeline_tag: text-generation\n", ""))
    for ppl in (7.0, 8.0):
        card = described(model, ppl=ppl)
        assert (card.data.license, card.data.pipeline_tag, card.data.datasets) == ("mit", None, ["ann/tales"])
        assert results_of(card)["test", "ppl"] == ppl
    assert ("license: mit  # Ours.\n" in path.read_text()) == (tool == "editor")
    assert not (model / "README.longloom.md").exists()


@pytest.mark.parametrize("above", ["", "My words.\n", "---\n{license: mit}\n---\nMy words.\n"])
def test_a_card_without_our_metadata_gains_them(model, base_card, above):
    mark, path = _checksum("Old.\n"), model / "README.md"
    path.write_text(f"{above}<!-- longloom {mark}: kept. -->\nOld.\n<!-- end of longloom {mark} -->\nMore.\n")
    card = described(model)
    assert origin_of(card) == ({"base_model": "tiny/base", "license": "mit"} if "mit" in above else ORIGIN)
    assert ("My words." in card.text) == bool(above) and card.text.endswith("More.\n")
    assert "Old." not in card.text and described(model).content == card.content


@pytest.mark.parametrize("kind", ["bart", "gpt2", "llama", "t5", "chat"])
def test_the_examples_run_and_read_what_training_reads(corpus, tmp_path, monkeypatch, capsys, kind):
    base = tmp_path / "base"
    if kind != "bart":
        make_chat_model("gemma", base) if kind == "chat" else make_backbone(kind, base)
    folder = exported(corpus, tmp_path / "model", backbone="random" if kind == "bart" else base)
    ours, stock = examples_of(folder)
    monkeypatch.chdir(folder)
    exec(ours, {})
    teller = longloom.load(folder)
    assert capsys.readouterr().out.endswith(teller.generate("Tom found a key in the garden.") + "\n")
    exec(stock, names := {})
    source, _ = teller.layout.source("Tom found a key in the garden.")
    opening = [] if kind in ("bart", "t5") else teller.layout.opening
    assert names["inputs"]["input_ids"][0].tolist() == source + opening


def test_big_bird_from_a_backbone_takes_over_its_licence(base_card, tmp_path):
    corpus = make_parallel(tmp_path, [{"source": ENGLISH[:1], "target": GERMAN[:1]}], languages=["en", "de"])
    task = translation_task(corpus, backbone=make_translator("t5", tmp_path / "backbone"))
    assert origin_of(described(save_model(task, task.build_model(), tmp_path / "model"))) == ORIGIN


def test_a_judge_and_a_translator_have_metadata_and_an_example(
    corpus, parallel, tmp_path, monkeypatch, capsys
):
    task = translation_task(parallel, decoding__max_iterations=2)
    translator = save_model(task, task.build_model(), tmp_path / "translator")
    replace(Card.read(translator), languages=["en", "pt_br"]).write(translator)
    lively_judge(corpus, tmp_path / "judge")
    data = described(translator).data
    assert (data.pipeline_tag, data.library_name, data.base_model) == ("translation", "longloom", None)
    assert data.language == ["en", "pt"]
    data = described(tmp_path / "judge").data
    assert (data.pipeline_tag, data.base_model) == ("text-classification", "tiny/base")
    for folder in (translator, tmp_path / "judge"):
        monkeypatch.chdir(folder)
        exec(*examples_of(folder), {})
    assert re.search("'label': '(human|perturbed)'", capsys.readouterr().out)


@pytest.mark.parametrize("is_on_hub", [True, False])
def test_the_example_for_peft_gives_the_merged_model(corpus, base_card, tmp_path, monkeypatch, is_on_hub):
    base = make_chat_model("gemma", base_card.parent)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    keys = {"lora": {"rank": 2}, "hint": {"similarity_weight": 0}, "steps": 2, "lr": 0.02, "max_tokens": 64}
    keys |= {"cluster": "none", "device": "cpu", "evaluation": {"actors": 0}, "tracking": {"enabled": False}}
    backbone = FROM_THE_HUB["backbone"] if is_on_hub else base
    longloom.train("tiny/hint", data=corpus, out=tmp_path / "run", backbone=backbone, **keys)
    monkeypatch.chdir(tmp_path / "run" / "model")
    card = ModelCard.load("README.md")
    assert "lora" in card.data.tags and card.data.license_name == "tiny-terms"
    assert card.data.base_model == ("tiny/base" if is_on_hub else None) and str(tmp_path) not in card.content

    _, stock, adapter = re.findall(r"```python\n(.*?)```", card.text, re.DOTALL)
    exec(stock, merged := {})
    exec(re.sub("^model = .*", adapter.replace("BASE", str(base)), stock, flags=re.MULTILINE), adapted := {})
    logits = [names["model"](**names["inputs"]).logits for names in (merged, adapted)]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)
    end = adapted["model"].get_base_model().generation_config.eos_token_id
    assert adapted["tokenizer"].convert_ids_to_tokens(end) == "<end_of_turn>"
