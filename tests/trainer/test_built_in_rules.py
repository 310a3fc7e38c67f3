"""Longloom's own decoding rules, against the logits processors of `transformers` and by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import longloom
from longloom.errors import InputError
from longloom.trainer.decoding.rules import Rules
from longloom.trainer.decoding.rules.draft import Draft, Surroundings
from longloom.trainer.recipe import Sampling
from longloom.trainer.record.mlflow_model import mlflow_description
from longloom.trainer.rule_names import built_in_rule
from longloom.trainer.tasks.hint.usage import stock_usage
from longloom.trainer.tasks.task import make_task
from tests.samples import lively_model, save_model, tiny_recipe

WORDS = ["he", "was", "happy", "she", "went", "to", "the", "store", "and", "skate", "did", "n"]
SEN, DIS, END = range(3)


def make_tokenizer(pre_tokenizer, decoder):
    """Each of WORDS is one token. Any other word, and a placeholder, is several."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoder
    trainer = trainers.BpeTrainer(
        special_tokens=["<sen>", "<dis>", "</s>"],
        initial_alphabet=list("abcdefghijklmnopqrstuvwxyzMALEFNUTR[]'"),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" ".join([word, *WORDS, ". ! ["]) for word in WORDS], trainer)
    return tokenizer


BYTE_LEVEL = make_tokenizer(pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel())
SENTENCE_PIECE = make_tokenizer(pre_tokenizers.Metaspace(), decoders.Metaspace())
every_tokenizer = pytest.mark.parametrize("tokenizer", [BYTE_LEVEL, SENTENCE_PIECE], ids=["bytes", "pieces"])


def draft_of(tokens, tokenizer=BYTE_LEVEL, prompt="", temperature=1.0):
    shared = Surroundings(list, torch.device("cpu"), temperature)
    return Draft(
        tokens, [], SEN, END, tokenizer.decode, lambda text: tokenizer.encode(text).ids, prompt, shared
    )


def tokens_of(story, tokenizer):
    """| stands for the markers."""
    first, *others = [tokenizer.encode(part).ids for part in story.split("|")]
    return first + [token for part in others for token in (SEN, DIS, *part)]


def changed_by(rule, story, tokenizer, prompt=""):
    logits = torch.ones(1, tokenizer.get_vocab_size())
    logits = Rules([rule]).apply(logits, [draft_of(tokens_of(story, tokenizer), tokenizer, prompt)])
    return {tokenizer.decode([token], False).strip() for token in (logits[0] != 1).nonzero()[:, 0].tolist()}


@pytest.mark.parametrize(
    ("rules", "before", "after"),
    [
        (["top-k=5"], [], [transformers.TopKLogitsWarper(5)]),
        (["min-p=0.1"], [], [transformers.MinPLogitsWarper(0.1)]),
        (["repetition-penalty=1.2"], [transformers.RepetitionPenaltyLogitsProcessor(1.2)], []),
        *(
            ([f"no-repeat-ngram={n}"], [transformers.NoRepeatNGramLogitsProcessor(n)], [])
            for n in (1, 2, 3, 4)
        ),
        (
            ["top-k=3", "no-repeat-ngram=2"],
            [transformers.NoRepeatNGramLogitsProcessor(2)],
            [transformers.TopKLogitsWarper(3)],
        ),
    ],
)
@pytest.mark.parametrize("temperature", [0.7, 1.5])
def test_on_words_of_one_token_a_rule_is_that_of_transformers(rules, before, after, temperature):
    random, words = np.random.default_rng(0), BYTE_LEVEL.encode(" he was happy").ids
    stories = torch.tensor(random.choice(words, (16, 20)))
    logits = torch.tensor(random.normal(0, 2, (16, BYTE_LEVEL.get_vocab_size())), dtype=torch.float32)
    stock = transformers.LogitsProcessorList(
        [*before, transformers.TemperatureLogitsWarper(temperature), *after]
    )
    expected = stock(stories, logits.clone())
    assert not torch.allclose(expected, logits / temperature)
    drafts = [draft_of(story, temperature=temperature) for story in stories.tolist()]
    torch.testing.assert_close(Rules(rules).apply(logits, drafts) / temperature, expected)


@every_tokenizer
@pytest.mark.parametrize(
    ("story", "banned"),
    [
        ("he was happy .| he was", {"happy"}),  # A story's first word has no space before it.
        ("she was happy .| he went .| he", {"went"}),
        ("she went to the store .| he did the store", set()),  # A sentence may always end.
        ("he went .| she went .", {"she"}),  # So may its markers come.
        ("he went ! ! !", {"!"}),
        ("[MALE] was happy .| [MALE] was", {"happy"}),
        ("[MALE] was happy .| [FEMALE] was", set()),
        ("she went to [MALE] and went to", {"["}),
        *((f"to the [MALE] and to the {part}", set()) for part in ("[", "[M", "[MAL", "[MALE")),
        ("to the skateboard and to the skate", set()),
        ("he did n't and she did n", set()),
        ("the skateboard was and the skateboard", {"was"}),
    ],
)
def test_the_ban_is_on_whole_words(tokenizer, story, banned):
    assert changed_by("no-repeat-ngram=3", story, tokenizer) == banned


@every_tokenizer
def test_the_bans_parameters(tokenizer):
    def banned(parameters, story):
        return changed_by(
            f"no-repeat-ngram=3{parameters}", story, tokenizer, prompt="she went to the store ."
        )

    assert banned("", "he went to") == {"the"} and banned("/prompt=false", "he went to") == set()
    assert banned("/punctuation=false", "he did .| he was .| he") == set()
    assert banned("/punctuation=false", "he was happy .| he was") == {"happy"}


@pytest.mark.parametrize(
    ("repeating", "other"),
    [
        ("他去了商店。她去了商", "他去了商店。她到了商"),
        ("他去了商店，去了商", "他去了商店，去了唱"),
        ("да 1 я 2 да 1 я", "да 1 я 2 но 1 я"),
    ],
)
def test_the_ban_knows_characters_that_take_several_tokens(repeating, other):
    def banned_at(text):
        """The places where a text's own token is forbidden, counted from its end."""
        tokens, rule = [3 + byte for byte in text.encode()], built_in_rule("no-repeat-ngram=3")
        drafts = [replace(draft, tokens=tokens[:end]) for end in range(len(tokens))]
        logits = rule(torch.zeros(len(tokens), 259), drafts)
        return [len(tokens) - place for place, token in enumerate(tokens) if logits[place, token].isinf()]

    draft = replace(
        draft_of([]),
        decode=lambda ids: bytes(own - 3 for own in ids if own >= 3).decode(errors="replace"),
        encode=lambda text: [3 + byte for byte in text.encode()],
    )
    assert banned_at(repeating) == [1] and banned_at(other) == []


@every_tokenizer
def test_the_penalty_spares_markers_punctuation_placeholders_and_the_prompt(tokenizer):
    story = "[MALE] was happy .| [FEMALE] went !|"
    assert changed_by("repetition-penalty", story, tokenizer, "the store") == {"was", "happy", "went"}


def faults_by(rule, prompt, *stories):
    """Each story is a list of sentences."""
    shared = Surroundings(list, torch.device("cpu"), 1.0)
    return built_in_rule(rule).review([Draft(s, [], SEN, END, str, list, prompt, shared) for s in stories])


@pytest.mark.parametrize(
    ("rule", "sentences", "fault"),
    [
        ("novelty", ["He bought some milk there."], 0),
        ("novelty", ["He bought milk, milk, MILK!"], 2),
        ("novelty", ["He bought milk.", "TOM bought the milk."], 5),
        ("novelty", ["Later his two old friends went to the store."], 1),
        ("novelty/n=3", ["Later his two old friends went to the store."], 2),
        ("novelty=0", ["It was very cold, and it was very cold."], 1),
        ("novelty=0", ["He ran home.", "She sang.", "So he ran home, she sang."], 0),
        ("novelty=0", ["Tom went to the store.", "He left."], 0),
        ("novelty=3/n=1", ["他去了商店。", "她也去了。"], 2),
        ("novelty", ["太郎は勉強しました。", "花子も公園を散歩しました。"], 0),
    ],
)
def test_novelty_counts_the_new_words_that_a_sentence_lacks_and_the_ngrams_that_it_repeats(
    rule, sentences, fault
):
    assert faults_by(rule, "Tom went to the store.", sentences) == [fault]


def test_a_story_whose_sentences_novelty_accepts_repeats_no_ngram_of_a_sentence():
    random = np.random.default_rng(0)
    stories = [[" ".join(random.choice(WORDS[:4], 5)) for _ in range(4)] for _ in range(200)]
    verdicts = []
    for story in stories:
        triples = [tuple(own.split()[i : i + 3]) for own in story for i in range(3)]
        faults = faults_by("novelty=0/n=3", story[0], *(story[1:end] for end in (2, 3, 4)))
        assert sum(faults) == 9 - len(set(triples) - set(triples[:3]))
        verdicts.append(any(faults))
    assert any(verdicts) and not all(verdicts)


def test_a_rule_is_recorded_with_all_its_parameters():
    sampling = Sampling().changed(rules="top-k, min-p=.20,no-repeat-ngram/prompt=no")
    assert sampling.settings()["rules"] == [
        "top-k=50",
        "min-p=0.2",
        "no-repeat-ngram=3/prompt=false/punctuation=true",
    ]
    assert sampling.changed(rules=sampling.rules) == sampling
    assert sampling.changed(rules=["top-k,min-p=0.2", sampling.rules[2]]) == sampling


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("top_k=5", "Did you mean 'top-k'"),
        ("top-k=0", "top-k=0: k is 0, and must be at least 1"),
        ("top-k=many", "cannot be 'many'"),
        ("min-p=2", "at most 1"),
        ("repetition-penalty=nan", "finite"),
        ("no-repeat-ngram=3/size=2", "'size' is none of its parameters.*no-repeat-ngram=3/prompt=true"),
    ],
)
def test_a_bad_rule_is_explained(corpus, rule, message):
    with pytest.raises(InputError, match=message):
        Sampling().changed(rules=[rule])
    with pytest.raises(InputError, match=message):
        tiny_recipe(corpus, "unused", **{"sampling.rules": f"[{rule}]"})


def test_a_recipes_rules_are_the_models_and_need_no_plugin(cli, corpus, tmp_path):
    import mlflow.pyfunc

    task = make_task(
        tiny_recipe(corpus, "unused", **{"sampling.rules": "[top-k=1, repetition-penalty]"}), corpus
    )
    folder = save_model(task, lively_model(task), tmp_path / "model")
    (folder / "MLmodel").write_text(json.dumps(mlflow_description()))
    stored = json.loads((folder / "longloom.json").read_text())["sampling"]["rules"]
    assert stored == ["top-k=1", "repetition-penalty=1.2"]
    model, served = longloom.load(folder), mlflow.pyfunc.load_model(str(folder))
    greedy = model.generate("Go.", temperature=0, rules=["repetition-penalty=1.2"], max_tokens=12)
    assert cli("generate", folder, "Go.", "--max-tokens", "12", "--json").json["texts"] == [greedy]
    assert served.predict(["Go."], params={"max_tokens": 12}) == [greedy]
    assert served.predict(["Go."], params={"max_tokens": 12, "rules": "top-k=9,min-p=0.01"}) != [greedy]
    with pytest.raises(InputError, match="only Longloom's own"):
        served.predict(["Go."], params={"rules": "tests.plugins.own_code:only_a"})


def test_the_cards_example_passes_on_the_rules_that_transformers_has(exported, capsys):
    sampling = Sampling(max_tokens=8, rules=["top-k=7", "min-p=0.1", "repetition-penalty=1.3", "mine:rule"])
    [(sentence, code)] = stock_usage(exported, None, '"Go."', sampling, 64)
    assert "no decoding rule like `repetition-penalty=1.3` or `mine:rule`" in sentence
    assert "top_k=7, top_p=0.9, temperature=0.7, min_p=0.1)" in code
    lines = [
        f"folder = {str(exported)!r}" if line.startswith("folder =") else line for line in code.split("\n")
    ]
    exec("\n".join(lines))
    assert capsys.readouterr().out
