"""What `mlflow models serve` does with a request's parameters, through the function that it answers with."""

import inspect
import json

import mlflow.pyfunc
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server

import longloom
from tests.processes import ROOT
from tests.samples import begun, lively_model, save_model, tiny_recipe

TEXTS = ["one red cat", "two old hats"]


def answer(folder, **params):
    model = mlflow.pyfunc.load_model(str(folder))
    request = json.dumps({"inputs": TEXTS, "params": params})
    reply = scoring_server.invocations(request, "application/json", model, model.metadata.get_input_schema())
    return json.loads(reply.response)["predictions"]


@pytest.fixture(autouse=True)
def _in_fp32(monkeypatch):
    """MLflow loads a model at the automatic precision, which is bf16 on processors that have it."""
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)


def exported_run(corpus, folder, **keys):
    plan = begun(tiny_recipe(corpus, folder, **keys))
    save_model(plan.task, lively_model(plan.task), plan.run.model)
    plan.run.describe_model()
    return plan.run.model


@pytest.fixture(scope="module")
def translator(parallel, tmp_path_factory):
    return exported_run(parallel, tmp_path_factory.mktemp("translator"), decoding__max_iterations=2)


@pytest.fixture(scope="module")
def storyteller(corpus, tmp_path_factory):
    return exported_run(corpus, tmp_path_factory.mktemp("storyteller"), sampling__max_tokens=12)


def test_a_served_translator_follows_the_end_penalty(translator):
    assert answer(translator, end_penalty=-99) == ["", ""]
    settings = {"end_penalty": 99, "max_iterations": 1, "batch_tokens": 8}
    expected = [longloom.load(translator).translate(text, **settings) for text in TEXTS]
    assert all(expected) and answer(translator, **settings) == expected


def test_a_served_story_model_follows_its_parameters(storyteller):
    settings = {"seed": 3, "top_p": 0.5, "temperature": 2, "max_tokens": 9, "batch": 1, "raw": True}
    assert answer(storyteller, **settings) == longloom.load(storyteller).generate(TEXTS, **settings)
    assert answer(storyteller) == longloom.load(storyteller).generate(TEXTS)


def test_the_signature_has_every_option_of_the_model(storyteller, translator):
    for folder, method in ((storyteller, "write"), (translator, "translate_documents")):
        parameters = inspect.signature(getattr(longloom.load(folder), method)).parameters.values()
        code = {"report", "rules", "on_text"}
        options = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} - code
        named = mlflow.pyfunc.load_model(str(folder)).metadata.get_params_schema().params
        assert options <= {parameter.name for parameter in named}


def test_a_parameter_of_the_other_kind_of_model_is_refused(storyteller, translator):
    for folder, name in ((storyteller, "end_penalty"), (translator, "temperature")):
        with pytest.raises(MlflowException) as refusal:
            answer(folder, **{name: 4})
        assert refusal.value.get_http_status_code() == 400
        assert f"takes no {name}" in refusal.value.serialize_as_json()


def test_a_released_story_model_follows_the_parameters_that_it_names():
    folder, settings = ROOT / "tests/released/0.1.0/run/model", {"seed": 5, "max_tokens": 6}
    assert answer(folder, **settings) == longloom.load(folder).generate(TEXTS, **settings) != answer(folder)
