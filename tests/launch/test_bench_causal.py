import math

import pytest
import torch

from longloom.benchmarks import generate
from longloom.benchmarks.generate_causal import (
    OurCausalSampler,
    PeerSettings,
    StockCausalSampler,
    random_smollm2,
    work_of,
)
from longloom.benchmarks.timing import Measurement, Setup
from longloom.errors import InputError
from longloom.trainer.backbones.loading import open_backbone
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.task import make_task
from tests.backbones import make_backbone
from tests.samples import save_model, tiny_recipe

RECORDS = [
    {"prompt": "A boy saw rain, and Day began.", "sentences": ["Ann ran.", "The cat ate figs."]},
    {"prompt": "Day began.", "sentences": ["Bo fell."]},
    {"prompt": "", "sentences": ["We went home.", "Bo sang.", "We sang."]},
    {"prompt": "Day began.", "sentences": ["Bo fell.", "Ann ran."]},
]
NEARLY_GREEDY = Sampling(top_p=1e-6)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return make_backbone("llama", tmp_path_factory.mktemp("llama"))


def test_both_sides_write_the_same_tokens_up_to_each_references_length(backbone):
    vocabulary, setup = open_backbone(backbone)[1], Setup.of("cpu", "fp32")
    work = work_of(RECORDS, vocabulary, NEARLY_GREEDY)
    lengths = [len(vocabulary.encode(" ".join(record["sentences"]))) for record in RECORDS]
    ours, stock = (side(backbone, setup, NEARLY_GREEDY, 3) for side in (OurCausalSampler, StockCausalSampler))
    assert ours.loss(work) == pytest.approx(stock.loss(work), rel=1e-5)
    written = ours.write(work)
    assert list(map(len, written)) == lengths and stock.write(work) == written
    stock.settings = PeerSettings(2, "static")
    assert stock.write(work) == written
    assert ours.measure(work).amount == stock.measure(work).amount == sum(lengths)


def test_neither_side_stops_at_the_end_token(backbone):
    vocabulary, setup = open_backbone(backbone)[1], Setup.of("cpu", "fp32")
    ours, stock = (side(backbone, setup, Sampling(), 3) for side in (OurCausalSampler, StockCausalSampler))
    stock._model.lm_head.bias = torch.nn.Parameter(torch.zeros(stock._model.lm_head.out_features))
    for bias in (ours._body.output.bias, stock._model.lm_head.bias.data):
        bias[vocabulary.end] += 100
    work = [([5, 6], [7] * 4)]
    assert stock.write(work) == [[vocabulary.end] * 4] and len(ours.write(work)[0]) == 4


@pytest.mark.parametrize("best", [PeerSettings(2), PeerSettings(4, "static"), PeerSettings(9)])
def test_the_peer_keeps_its_fastest_settings(backbone, best):
    stock = StockCausalSampler(backbone, Setup.of("cpu", "fp32"), Sampling(), 4)
    stock.measure = lambda work: Measurement(
        1e9 ** ((stock.settings.batch == best.batch) + (stock.settings.cache == best.cache))
    )
    assert len(stock.tune([None] * 9)) == 4 and stock.settings == best


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--cases=causal --compile", "Drop --compile"),
        ("--cases=causal --precision=int8", "does not compute in int8"),
        ("T5 --cases=causal", "no decoder-only model"),
        ("T5", "no Longloom model"),
    ],
)
def test_what_the_case_cannot_use_is_refused(cli, tmp_path, arguments, said):
    given = [make_backbone("t5", tmp_path) if part == "T5" else part for part in arguments.split()]
    outcome = cli("bench", "generate", *given)
    assert outcome.code == 2 and said in outcome.err


def test_without_the_hub_the_other_cases_run_and_this_one_is_named(cli, corpus, exported, monkeypatch):
    def unreachable(name):
        raise InputError(f"{name} cannot be fetched.")

    monkeypatch.setattr(generate, "find_backbone", unreachable)
    monkeypatch.setattr(generate, "_bench_bart", lambda *_: {"ratio": 1})
    found = cli("bench", "generate", exported, corpus.path, "--precision=fp32", "--json").json
    assert set(found["ratios"]) == {"transformers", "ctranslate2"}
    assert found["skipped"] == {"causal": "HuggingFaceTB/SmolLM2-135M cannot be fetched."}


@pytest.mark.slow
def test_the_random_model_is_as_large_as_smollm2(tmp_path):
    stock = StockCausalSampler(random_smollm2(tmp_path), Setup.of("cpu", "fp32"), Sampling(), 1)
    assert stock._model.num_parameters() == 134_515_008


@pytest.mark.slow
def test_a_trained_decoder_is_timed_in_this_case_alone(cli, corpus, tmp_path):
    recipe = tiny_recipe(corpus, "unused", backbone=make_backbone("llama", tmp_path / "llama"), max_tokens=64)
    task = make_task(recipe, corpus)
    model = save_model(task, task.build_model(), tmp_path / "model")
    found = cli(
        "bench", "generate", model, corpus.path, "--prompts=5", "--batch=2", "--steps=2", "--json"
    ).json
    assert 0 < found["ratios"]["causal"] < math.inf and len(found["cases"]["causal"]["peer_settings"]) == 4
    assert set(found["skipped"]) == {"transformers", "ctranslate2"}
