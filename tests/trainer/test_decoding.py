from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import longloom
from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.decoding.cache import CachedDecoder, Encoded, with_fewest_moves
from longloom.trainer.decoding.nucleus import sample_nucleus
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint import storyteller
from longloom.trainer.tasks.hint.sampling import sample_stories
from longloom.trainer.tasks.task import make_task
from tests.samples import lively_model, make_corpus, save_model, stories, tiny_recipe

PROMPTS = ["One.", "A second, longer prompt.", "Three!", "One.", "Five?"]


def sorted_nucleus(logits, top_p, temperature):
    kept, mass, p = {}, 0.0, (logits.double() / temperature).softmax(-1).tolist()
    for token in sorted(range(len(p)), key=lambda token: -p[token]):
        if mass < top_p:
            kept[token] = p[token]
            mass += p[token]
    return {token: value / mass for token, value in kept.items()}


def draw(logits, top_p, temperature, count):
    return sample_nucleus(logits.expand(count, -1), top_p, temperature, [np.random.default_rng(0)] * count)


@pytest.mark.parametrize(("top_p", "temperature"), [(0.9, 0.7), (0.3, 1.5), (1.0, 2.0)])
def test_samples_follow_the_distribution_that_sorting_gives(top_p, temperature):
    logits = torch.randn(30, generator=torch.Generator().manual_seed(1))
    expected = sorted_nucleus(logits, top_p, temperature)
    counts = torch.bincount(draw(logits, top_p, temperature, 20_000), minlength=30)
    assert set(counts.nonzero()[:, 0].tolist()) == set(expected)
    assert chisquare(counts[list(expected)], [20_000 * p for p in expected.values()]).pvalue > 0.001


def test_the_token_that_crosses_p_is_inside():
    logits = torch.tensor([0.05, 0.5, 0.15, 0.3]).log()
    assert set(draw(logits, 0.6, 1.0, 500).tolist()) == {1, 3}
    assert set(draw(logits, 0.81, 1.0, 500).tolist()) == {1, 2, 3}
    assert set(draw(logits, 0.9, 0.0, 5).tolist()) == {1}


@given(st.integers(0, 999), st.floats(1e-6, 1), st.floats(1e-3, 5))
def test_no_sample_is_outside_the_nucleus(seed, top_p, temperature):
    logits = 3 * torch.randn(50, generator=torch.Generator().manual_seed(seed))
    logits[0] = -torch.inf
    assert set(draw(logits, top_p, temperature, 20).tolist()) <= set(
        sorted_nucleus(logits, top_p, temperature)
    ) - {0}


@pytest.mark.parametrize("vocabulary", [255, 256, 257, 3000])
def test_a_draw_is_where_the_running_sum_passes_the_random_number(vocabulary):
    logits = 2 * torch.randn(vocabulary, generator=torch.Generator().manual_seed(0))
    logits[:3] = logits[-3:] = logits[250:600] = -torch.inf
    shares = [0.0, 1 - 2**-53, *np.random.default_rng(0).random(200)]
    randoms = [SimpleNamespace(random=lambda share=share: share) for share in shares]
    sums = logits.double().softmax(-1).cumsum(-1).numpy()
    expected = np.searchsorted(sums, np.array(shares) * sums[-1], side="right")
    assert sample_nucleus(logits.expand(len(shares), -1), 1.0, 1.0, randoms).tolist() == expected.tolist()


@given(st.sets(st.integers(0, 12)))
def test_only_rows_beyond_the_new_end_move(staying):
    order = with_fewest_moves(sorted(staying))
    assert sorted(order) == sorted(staying)
    assert all(row == place or row >= len(order) for place, row in enumerate(order))


@torch.no_grad()
def test_the_cache_gives_the_full_passs_states_as_it_grows_and_rows_leave(task):
    body, sources = lively_model(task).body, [[5, 6, 7], [8], [9, 10]]
    targets = torch.randint(200, (3, 70), generator=torch.Generator().manual_seed(0))
    expected = body(Packed.of(sources), Packed.of(targets.tolist())).view(3, 70, -1)
    decoder, rows = CachedDecoder(body, Packed.of(sources)), [0, 1, 2]
    for position in range(70):
        if position == 40:
            decoder.keep(torch.tensor(rows := [1, 2]))
        states = decoder.advance(targets[rows, position])
        torch.testing.assert_close(states, expected[rows, position], atol=1e-4, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("source", [[4], [11, 12, 13, 14, 15]])
def test_a_row_that_starts_again_sees_nothing_of_its_past_and_disturbs_no_other(task, source):
    body, first = lively_model(task).body, [[5, 6, 7], [8, 9]]
    targets = torch.randint(200, (2, 70), generator=torch.Generator().manual_seed(0))
    decoder = CachedDecoder(body, Packed.of(first))
    decoder.feed(targets[:, :40])
    decoder.restart([0], Encoded.of(body, Packed.of([[3, 3], source])), [1])
    states = torch.stack([decoder.advance(column) for column in targets[:, 40:].T], 1)
    expected = body(Packed.of([source, first[1]]), Packed.of([targets[0, 40:], targets[1]]))
    torch.testing.assert_close(states[0], expected[:30], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(states[1], expected[-30:], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_batch_stays_full_while_stories_wait(exported):
    teller, rows, reports = longloom.load(exported, precision="fp32"), [], []
    prompts = [f"{'Go. ' * (number % 7)}{number}" for number in range(30)]
    alone = teller.write(prompts, batch=1, max_tokens=40)
    teller.model.body.decoder.register_forward_pre_hook(lambda module, given: rows.append(len(given[0])))
    assert teller.write(prompts, batch=4, max_tokens=40, report=reports.append) == alone
    assert rows == sorted(rows, reverse=True) and rows[0] == 4 and reports == list(range(1, 31))
    assert len({len(story.text) for story in alone}) > 5


def test_only_an_empty_cache_is_fed_several_tokens(exported, monkeypatch):
    feed, widths = CachedDecoder.feed, []
    monkeypatch.setattr(
        CachedDecoder, "feed", lambda self, ids: widths.append(ids.shape[1]) or feed(self, ids)
    )
    stories = longloom.load(exported, precision="fp32").write(PROMPTS * 3, batch=1, max_tokens=40)
    assert any(len(story.sentences) > 1 for story in stories) and set(widths[1:]) == {1}


@torch.no_grad()
def test_dis_follows_sen_and_nothing_else(exported):
    teller = longloom.load(exported, precision="fp32")
    layout, randoms = teller.layout, [np.random.default_rng(seed) for seed in range(16)]
    written = sample_stories(teller.model.body, layout, [[5, 6]] * 16, Sampling(max_tokens=60), randoms)
    pairs = [pair for tokens in written for pair in pairwise([None, *tokens])]
    assert sum(before == layout.sen for before, _ in pairs) > 10
    assert all((before == layout.sen) == (after == layout.dis) for before, after in pairs)
    assert all(layout.vocabulary.end not in tokens[:-1] for tokens in written)
    assert len({len(tokens) for tokens in written}) > 3


def test_a_story_depends_on_the_seed_and_its_index_and_not_on_the_batch(exported):
    teller = longloom.load(exported, precision="fp32")
    together = teller.generate(PROMPTS)
    assert together == teller.generate(PROMPTS, batch=1) == teller.generate(PROMPTS, batch=2)
    assert teller.generate(PROMPTS[0]) == together[0] != together[3]
    assert together != teller.generate(PROMPTS, seed=1)
    assert teller.generate([]) == []


def test_a_repeated_trigram_can_be_generated_and_the_limit_is_reported(exported, caplog):
    teller = longloom.load(exported)
    teller.model.body.output.bias[teller.layout.vocabulary.encode("a")] += 100
    assert teller.generate("Go." * 400, max_tokens=13) == "a" * 12
    assert "1 of 1 stories were stopped" in caplog.text and "1 of 1 prompts were cut" in caplog.text


def test_a_user_types_and_reads_ordinary_prose(tmp_path, monkeypatch):
    style = Conventions(lower_case=True, placeholders=True, spaced_punctuation=True)
    styled = make_corpus(tmp_path / "corpus", stories(2), conventions=style)
    task = make_task(tiny_recipe(styled, "unused"), styled)
    teller, seen = longloom.load(save_model(task, task.build_model(), tmp_path / "model")), []

    def echo(body, layout, sources, sampling, *more):
        seen.append(layout.vocabulary.decode(sources[0]))
        return [layout.story("", ["then [MALE] did n't sing ."]).labels[1:]]

    monkeypatch.setattr(storyteller, "sample_stories", echo)
    assert teller.generate(" Tom  wasn't\u00a0happy.\n") == "Then Tom didn't sing."
    assert teller.generate("As is.", raw=True) == "then [MALE] did n't sing ."
    assert seen == ["[MALE] was n't happy .", "As is."]


@pytest.mark.parametrize("options", [{"top_p": 0}, {"temperature": -1}, {"seed": -1}, {"batch": 0}])
def test_bad_settings_are_refused_by_name(exported, options):
    with pytest.raises(InputError, match=next(iter(options))):
        longloom.load(exported).generate("Go.", **options)
