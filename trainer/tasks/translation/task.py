"""The translation tasks: Big BIRD, and a left-to-right Transformer on the very same batches."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.random import Generator
from torch import Tensor, nn

from longloom.data_shards.corpus import DOCUMENTS, PARALLEL, SENTENCES, Corpus, Record
from longloom.data_shards.corpus.pieces import PieceCache, Pieces
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError
from longloom.plugins import Allowed
from longloom.storage.locations import locate
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.packing import within_budget
from longloom.trainer.footprint import Footprint, measure_network
from longloom.trainer.recipe import Recipe
from longloom.trainer.registry import base_of
from longloom.trainer.tasks.distilled import Distilled
from longloom.trainer.tasks.task import TOKENS_OF_A_PAIR, Coverage, Report, Task, Workload, check_window
from longloom.trainer.tasks.translation.backbone_pieces import MARKERS, BackbonePieces
from longloom.trainer.tasks.translation.card import BIG_BIRD, ModelDesign, TranslationCard
from longloom.trainer.tasks.translation.examples import (
    Passage,
    TranslationExample,
    collate,
    insertion_example,
    left_to_right_example,
    sample_passage,
)
from longloom.trainer.tasks.translation.files import check_translation, stored_network
from longloom.trainer.tasks.translation.keys import TranslationKeys
from longloom.trainer.tasks.translation.model import (
    TranslationBatch,
    TranslationModel,
    model_class,
)
from longloom.trainer.tasks.translation.networks import Network, OwnNetwork, PretrainedNetwork
from longloom.trainer.tasks.translation.translator import Translator
from longloom.trainer.tensor_file import TensorFile

_NEEDS = "It needs pairs that have text on both sides. Check the corpus with `longloom inspect`."


class TranslationTask(Task):
    """From left to right."""

    Keys = TranslationKeys
    corpus_kinds = (PARALLEL,)
    default_metrics = ("bleu", "doc-bleu", "chrf", "length-ratio", "repeated-ngrams", "iterations")
    card_class = TranslationCard
    takes_distil = True

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        super().__init__(recipe, corpus, checkpoint)
        self._method = base_of(type(self))
        self._term = model_class(self._method).term
        self.terms = {self._term: 1.0}
        self._origin_card: TranslationCard | None = None
        self._inherited: Pieces | None = None
        self._network = self._open_network()
        self._distilled = Distilled(recipe, corpus)
        root = locate(recipe.cache) if recipe.cache else None
        self._cache = PieceCache(corpus, self._inherited or self.keys.translation.vocabulary, root)

    def _open_network(self) -> Network:
        recipe = self.recipe
        if self.origin:
            self._origin_card, self._inherited = check_translation(self.origin)
            self._check_fit(self._origin_card)
            return stored_network(self.origin, self._origin_card, self._inherited)
        if recipe.backbone == "random":
            recipe.random_model.check()
            return OwnNetwork(self._method, ModelDesign.of(recipe), recipe.max_tokens, None)
        if self._method != BIG_BIRD:
            raise InputError(
                f"The task {recipe.task} takes no backbone. Give backbone=random or init=RUN, or train a "
                "pretrained model with the recipe translate/fine-tune."
            )
        folder = find_backbone(recipe.backbone, recipe.pretrained)
        self._inherited = pieces = BackbonePieces(folder, "-".join(self.corpus.languages) or None)
        check_window(recipe, pieces.shape.max_position_embeddings - len(pieces.family.source([])))
        network = PretrainedNetwork(pieces, folder, is_trained=False)
        if recipe.pretrained:
            network.check(pieces)
            self.backbone_folder = folder
        return network

    @classmethod
    def batch_parts(cls, recipe: Recipe, corpus: Corpus) -> dict[str, int]:
        present = corpus.parts("train")
        share = recipe.keys(TranslationKeys).translation.document_share
        if len(present) == 1:
            return dict.fromkeys(present, recipe.batch)
        documents = round(share * recipe.batch)
        if 0 < share < 1 and documents in (0, recipe.batch):
            raise InputError(
                f"A batch of {recipe.batch} has no room for both documents and sentences at "
                f"translation.document_share={share}. Raise batch, or make the share 0 or 1."
            )
        return {DOCUMENTS: documents, SENTENCES: recipe.batch - documents}

    @classmethod
    def workload(cls, recipe: Recipe, record_tokens: float) -> Workload:
        keys = recipe.keys(TranslationKeys).translation
        document = min(record_tokens, recipe.max_tokens)
        sentence = min(record_tokens, TOKENS_OF_A_PAIR)
        tokens = keys.document_share * document + (1 - keys.document_share) * sentence
        return Workload(tokens, vocabulary=keys.vocabulary)

    @classmethod
    def load(cls, folder: Path, *, device: str, precision: str, plugins: Allowed) -> Translator:
        return Translator.load(folder, device=device, precision=precision, plugins=plugins)

    def fill_caches(
        self, shards: Sequence[Shard], report: Report, parallel_map: ParallelMap | None = None
    ) -> None:
        if not self.checkpoint:  # A checkpoint holds all that the cache gives.
            self._cache.fill()

    @cached_property
    def pieces(self) -> Pieces:
        return self._inherited or self._cache.pieces()

    def example(self, record: Record, random: Generator) -> TranslationExample | None:
        passage = sample_passage(record, self.pieces, self.recipe.max_tokens, random)
        return None if passage is None else self.example_of(passage, random)

    def example_of(self, passage: Passage, random: Generator) -> TranslationExample:
        return left_to_right_example(passage)

    def coverage(self, draw: Draw) -> Coverage:
        passage = sample_passage(draw.record, self.pieces, self.recipe.max_tokens, draw.random)
        if passage is None:
            return Coverage(0, unserved={self._term: _NEEDS})
        kept = sum(len(self.pieces.decode(tokens)) for tokens in (*passage.source, *passage.target))
        return (
            Coverage(passage.cut_from, max(1, passage.cut_from - kept))
            if passage.cut_from
            else Coverage(kept)
        )

    def micro_batches(self, draws: Sequence[Draw]) -> list[TranslationBatch]:
        recipe = self.recipe
        examples = filter(None, (self.example(self._distilled.record(draw), draw.random) for draw in draws))
        runs = within_budget(
            examples, lambda example: example.tokens, recipe.micro_batch_tokens, recipe.micro_batch
        )
        return [collate(run, self._term) for run in runs]

    def empty_batch(self) -> TranslationBatch:
        example = left_to_right_example(Passage([[MARKERS]], [[MARKERS]]))  # The first piece.
        nothing = replace(example, predictions=1, weights=example.weights[:0], count=0)
        return collate([replace(nothing, rows=example.rows[:0], labels=example.labels[:0])], self._term)

    @property
    def has_fixed_shapes(self) -> bool:
        return True

    def build_model(self) -> TranslationModel:
        model = self._network.to_train(self.pieces, self.recipe, self._cache.statistics)
        model.body.recompute_activations(self.recipe.activation_checkpointing)
        for weight in self._frozen(self._adapted(model)):
            weight.requires_grad_(False)
        return model

    def skeleton(self) -> nn.Module:
        size = len(self._inherited) if self._inherited else self.keys.translation.vocabulary
        return self._network.skeleton(size)

    def footprint(self) -> Footprint:
        def lengths(draw: Draw) -> tuple[int, int]:
            example = self.example(draw.record, draw.random)
            return (example.passage.source_tokens, len(example.inputs)) if example else (0, 0)

        self.fill_caches([], lambda done, total: None)  # The vocabulary, on which every size depends.
        skeleton = self._network.skeleton(len(self.pieces))
        recipe = replace(self.recipe, dropout=None)  # Its attention has none.
        network = measure_network(skeleton, recipe, frozen=self._frozen(skeleton))
        return Footprint(network, lengths, token_budget=self.recipe.micro_batch_tokens)

    def adapt(self, model: Any) -> None:
        super().adapt(self._adapted(model))

    def _adapted(self, model: Any) -> nn.Module:
        """What `skeleton` stands for."""
        return getattr(model.body, "network", model.body)

    def _frozen(self, network: Any) -> list[Tensor]:
        if self.keys.translation.train_encoder or isinstance(self._network, OwnNetwork):
            return []
        tables = network.get_decoder().embed_tokens, network.get_output_embeddings()
        return [*network.get_encoder().parameters(), *(table.weight for table in tables)]

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        return self._network.weight_files(state)

    def describe_model(self, step: int, folder: Path) -> None:
        length_ratio, most_sentences = self._lengths()
        network = self._network
        card = TranslationCard(
            **self.card_fields(step),
            design=network.design if isinstance(network, OwnNetwork) else None,
            backbone_codes="" if isinstance(network, OwnNetwork) else "-".join(network.pieces.family.codes),
            languages=self.corpus.languages,
            length_ratio=length_ratio,
            most_sentences=most_sentences,
            decoding=self.keys.decoding,
        )
        self.pieces.write(folder)
        network.describe(folder, self.recipe)
        card.write(folder)

    def _lengths(self) -> tuple[float, int]:
        """The length ratio, and the most sentences that training can put into one example."""
        if self.checkpoint and self._origin_card:
            return self._origin_card.length_ratio, self._origin_card.most_sentences
        statistics = self._cache.statistics()
        most = statistics.most_sentences if self.batch_parts(self.recipe, self.corpus).get(DOCUMENTS) else 1
        return statistics.length_ratio, most

    def _check_fit(self, card: TranslationCard) -> None:
        stored = {"task": card.task, "max_tokens": card.max_tokens}
        wanted = {"task": self.recipe.task, "max_tokens": self.recipe.max_tokens}
        if card.design:
            stored, wanted = stored | asdict(card.design), wanted | asdict(ModelDesign.of(self.recipe))
        others = [f"{key} {stored[key]}, not {wanted[key]}" for key in stored if stored[key] != wanted[key]]
        if others:
            raise InputError(f"The model in {self.origin} has {'; '.join(others)}. Make the recipe agree.")


class BigBirdTask(TranslationTask):
    def example_of(self, passage: Passage, random: Generator) -> TranslationExample:
        keys = self.keys.translation
        count = len(passage.source) if keys.weigh_sentences else 1
        return insertion_example(passage, keys.tree_temperature, random, count)

    @property
    def has_fixed_shapes(self) -> bool:
        return isinstance(self._network, OwnNetwork) and not self._network.design.aligned
