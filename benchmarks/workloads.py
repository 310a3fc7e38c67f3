"""The texts that a benchmark feeds to both sides, and what stands in when there is no corpus or model."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from longloom.data_shards.corpus import DOCUMENTS, PARALLEL, SENTENCES, Corpus, write_corpus
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.stream import Draw, Entry
from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.errors import InputError
from longloom.trainer.backbones.architecture import BART_BASE
from longloom.trainer.backbones.bart import write_bart
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.hint.examples import StoryExample, examples_of
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.hint.task import HintLosses
from longloom.trainer.tasks.translation.card import ModelDesign
from longloom.trainer.tasks.translation.model import TranslationModel
from longloom.trainer.tasks.translation.networks import make_model

RANDOM_BART_BASE = "BART-base's shape, with random weights"
_TEACHER_WIDTH = 384
_NO_SHARD = Shard("", 0, "", 0, "")


@dataclass(frozen=True)
class SentenceLengths:
    """A log-normal fit to the BART tokens in a corpus's sentences."""

    sentences: int
    mean: float
    between_texts: float
    within_text: float


NOVELS = SentenceLengths(sentences=10, mean=2.88, between_texts=0.31, within_text=0.63)
ROC_STORIES = SentenceLengths(sentences=4, mean=2.4, between_texts=0.19, within_text=0.27)
WRITING_PROMPTS = SentenceLengths(sentences=10, mean=2.6, between_texts=0.33, within_text=0.63)

_SHAPES: dict[str, dict[str, Any]] = {
    "HuggingFaceTB/SmolLM2-135M": {
        **{"model_type": "llama", "vocab_size": 49152, "tie_word_embeddings": True},
        **{"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30},
        **{"num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 8192},
    },
    "google-t5/t5-small": {"model_type": "t5", "decoder_start_token_id": 0},  # T5's defaults are its sizes.
}


def check_corpus(corpus: Corpus, split: str, kinds: Collection[str]) -> None:
    if corpus.kind not in kinds:
        raise InputError(
            f"{corpus.path} is a corpus of the kind '{corpus.kind}'. Give one of {' or '.join(kinds)}."
        )
    if not corpus.splits[split]:
        raise InputError(f"{corpus.path} has no records in its {split} split. Give another corpus.")


def random_bart_base(folder: Path) -> Path:
    body = EncoderDecoder(BART_BASE)
    body.randomise(seed=0)
    write_bart(folder, body.state_dict(), BART_BASE, Vocabulary.of_bytes())
    return folder


def shape_alone(name: str, folder: Path, **changes: object) -> Path:
    """A backbone for `pretrained=false`: that model's sizes, and a tokenizer of bytes."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(_SHAPES[name] | changes))
    Vocabulary.of_bytes().save(folder, 8192)
    return folder


def random_translation_model(task: str, recipe: Recipe, vocabulary: int) -> TranslationModel:
    model = make_model(task, ModelDesign.of(recipe), vocabulary, recipe.max_tokens, recipe.dropout or 0)
    model.initialise(recipe.seed, [1] * vocabulary)
    return model


def generated_corpus(
    folder: Path, kind: str = "stories", records: int = 500, lengths: SentenceLengths | None = None
) -> Corpus:
    lengths = lengths or (NOVELS if kind == "books" else ROC_STORIES)
    texts = [draw.entry.record for draw in generated_draws(lengths, records, step=0)]
    return write_corpus(folder, {"train": texts[1:], "val": texts[:1]}, kind=kind, teacher=DEFAULT_TEACHER)


def generated_parallel_corpus(folder: Path) -> Corpus:
    """Documents of about 25 sentences of about 25 words, so few different ones that each is one piece."""
    random = np.random.default_rng(0)
    words = np.array(["".join(map(chr, random.integers(97, 123, 3))) for _ in range(200)])

    def record(sentences: int) -> dict[str, list[str]]:
        sizes = 1 + random.lognormal(3.1, 0.5, (sentences, 1)) * random.lognormal(0, 0.15, (sentences, 2))
        source, target = (
            [" ".join(random.choice(words, size)) for size in side] for side in sizes.astype(int).T
        )
        return {"source": source, "target": target}

    documents = [record(1 + int(random.lognormal(3, 0.7))) for _ in range(600)]
    train = {DOCUMENTS: documents[1:], SENTENCES: [record(1) for _ in range(2000)]}
    return write_corpus(folder, {"train": train, "val": {DOCUMENTS: documents[:1]}}, kind=PARALLEL)


def generated_draws(lengths: SentenceLengths, count: int, step: int) -> list[Draw]:
    """Random letters, each of which is one token of the byte vocabulary."""
    random = np.random.default_rng(step)

    def entry() -> Entry:
        mean = random.normal(lengths.mean, lengths.between_texts)
        sizes = random.lognormal(mean, lengths.within_text, 1 + lengths.sentences).round().astype(int)
        # One letter fewer, for the space before a sentence is a token here and none in BART.
        texts = ["".join(map(chr, random.integers(97, 123, max(size - 1, 1)))) for size in sizes]
        return Entry({"prompt": texts[0], "sentences": texts[1:]}, _NO_SHARD, 0)

    return [Draw(entry(), entry(), random) for _ in range(count)]


def examples(draws: list[Draw], layout: StoryLayout, losses: HintLosses) -> list[StoryExample]:
    """Random unit vectors stand in for the teacher's, whose values cost a step nothing."""

    def vectors(entry: Entry) -> np.ndarray:
        return _unit_vectors(len(entry.record["sentences"]))

    found = []
    for draw in draws:
        pair = (
            (vectors(draw.entry), vectors(draw.neighbour or draw.entry)) if losses.similarity_weight else None
        )
        found += examples_of(draw, layout, order=bool(losses.order_weight), vectors=pair)
    return found


@cache
def _unit_vectors(count: int) -> np.ndarray:
    rows = np.random.default_rng(0).standard_normal((count, _TEACHER_WIDTH), dtype=np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
