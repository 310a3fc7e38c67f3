"""`bench translate`."""

import math

import pytest

from longloom.benchmarks.timing import Setup
from longloom.benchmarks.translate import CASES, OurSide, PeerSide, compare_outputs, generated_sentences
from longloom.errors import RunError
from tests.translators import ENGLISH, GERMAN, make_translator, taught_translator


def test_sides_that_write_other_things_are_not_compared():
    ours = generated_sentences(20)
    figures = compare_outputs({"ours": ours, "stock": [ours[0][:-1], *ours[1:]]}, ours, "en", "fp32")
    assert figures["same"] == 0.95 and figures["bleu"]["ours"] == pytest.approx(100)
    assert 90 < figures["bleu"]["stock"] < 99.9
    with pytest.raises(RunError, match="translations differ"):
        compare_outputs({"ours": ours, "stock": ours[::-1]}, [], "en", "bf16")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--cases=transformer", "'transformers'"),
        ("--cases=transformers --precision=int8", "no int8"),
        ("STORYTELLER", "no pretrained translator"),
        ("T5 STORIES", "Give one of parallel"),
        ("T5 --languages=de-en", "Name a corpus"),
    ],
)
def test_what_it_cannot_use_is_refused(cli, corpus, exported, tmp_path, arguments, said):
    paths = {"STORIES": corpus.path, "STORYTELLER": exported}
    paths |= {"T5": make_translator("t5", tmp_path / "t5")} if "T5" in arguments else {}
    outcome = cli("bench", "translate", *(paths.get(part, part) for part in arguments.split()))
    assert outcome.code == 2 and said in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t5", "marian", "m2m-100", "nllb"])
def test_each_peer_writes_what_we_write(tmp_path, kind):
    given = taught_translator(kind, tmp_path / kind), "en-de", Setup.of("cpu", "fp32"), 2
    ours = OurSide(*given).translate(ENGLISH[::2])
    assert ours[0] == GERMAN[0] != ours[1]
    # CTranslate2's converter assumes things of the published models that the other small ones lack.
    for case in CASES if kind == "nllb" else ["transformers"]:
        peer = PeerSide(case, *given)
        assert len(peer.tune(ENGLISH[::2], [1, 2])) >= 2
        assert peer.translate(ENGLISH[::2]) == ours


@pytest.mark.slow
def test_by_default_it_gives_both_ratios_for_t5_small(cli):
    found = cli("bench", "translate", "--sentences=3", "--steps=1", "--device=cpu", "--json").json
    assert set(found["ratios"]) == {"transformers", "ctranslate2"} and found["precision"] == "fp32"
    assert all(0 < ratio < math.inf for ratio in found["ratios"].values())
    assert found["cases"]["transformers"]["same"] == 1
