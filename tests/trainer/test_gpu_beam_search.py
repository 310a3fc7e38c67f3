"""Beam search on a GPU. These need a CUDA device, but neither Ray, MLflow nor any download."""

import pytest
import torch

from longloom.trainer.decoding.beam import Search, beam_search
from longloom.trainer.hardware import computing_in
from tests.plain_models import OTHERS, TRANSLATORS, error_of_beams, generated, open_plain, random_case

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")]


@pytest.mark.parametrize("kind", [*TRANSLATORS, *OTHERS])
def test_beam_search_gives_what_generate_gives_on_a_cpu(tmp_path, kind):
    body, stock = open_plain(kind, tmp_path, "cuda")
    for seed in range(4):
        requests, settings = random_case(seed, body, stock.config.is_encoder_decoder)
        expected = [generated(stock, request, settings) for request in requests]
        assert beam_search(body, requests, Search.of(settings)) == expected


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1)])
@pytest.mark.parametrize("kind", ["t5", "marian", "m2m_100", "gemma2"])
def test_every_beam_has_the_logits_of_its_own_text(tmp_path, kind, precision, tolerance):
    body, stock = open_plain(kind, tmp_path, "cuda")
    with computing_in(precision, torch.device("cuda")):
        assert error_of_beams(body, stock) < tolerance
