"""A translation model's network, which is our own or a pretrained one: how it is made, stored and read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from longloom.data_shards.corpus.pieces import Pieces, Statistics
from longloom.errors import InputError
from longloom.storage.hub import WEIGHTS
from longloom.trainer.backbones.architecture import Architecture, Variant
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.files import open_tensors
from longloom.trainer.backbones.loading import (
    body_to_train,
    body_weights,
    export_dtype,
    load_body,
    skeleton_of,
)
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import CARD
from longloom.trainer.record.weights_file import WeightsFile
from longloom.trainer.tasks.translation.aligned import AlignedFromNothing
from longloom.trainer.tasks.translation.backbone_pieces import BackbonePieces
from longloom.trainer.tasks.translation.card import BIG_BIRD, ModelDesign
from longloom.trainer.tasks.translation.model import TranslationModel, model_class
from longloom.trainer.tasks.translation.pretrained import AlignedFromPretrained
from longloom.trainer.tensor_file import TensorFile, state_of

_DROPOUT = 0.1  # Transformer Base's.
_ADDED = WeightsFile("insertion", prefix="")


def make_model(
    task: str, design: ModelDesign, vocabulary: int, window: int, dropout: float = 0
) -> TranslationModel:
    """The Transformer of Vaswani et al. (2017), which drops out embeddings and residual branches only."""
    shape = Architecture.of_size(design.width, design.layers, design.heads, vocabulary, window)
    shape = replace(shape, activation_function="relu", scale_embedding=True, dropout=dropout)
    variant = Variant(
        sinusoidal=True,
        pre_norm=design.pre_norm,
        sentence_positions=design.sentence_positions,
        causal=task != BIG_BIRD,
    )
    kind = AlignedFromNothing if task == BIG_BIRD and design.aligned else model_class(task)
    return kind(EncoderDecoder(shape, variant))


@dataclass(frozen=True)
class OwnNetwork:
    task: str
    design: ModelDesign
    window: int
    folder: Path | None
    """Where its weights are, unless it is new."""

    def check(self, pieces: Pieces) -> None:
        """Raise what reading would raise, without reading the weights."""
        assert self.folder is not None
        with torch.device("meta"):
            wanted = state_of(make_model(self.task, self.design, len(pieces), self.window))
        with open_tensors(self.folder / WEIGHTS) as file:
            stored = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        if stored != {name: tensor.shape for name, tensor in wanted.items()}:
            raise InputError(
                f"{self.folder / WEIGHTS} does not fit the {CARD} and the vocabulary beside it. "
                "Restore them from a copy."
            )

    @torch.no_grad()
    def read(self, pieces: Pieces, dropout: float = 0) -> TranslationModel:
        assert self.folder is not None
        model = make_model(self.task, self.design, len(pieces), self.window, dropout)
        with open_tensors(self.folder / WEIGHTS) as file:
            for name, tensor in state_of(model).items():
                tensor.copy_(file.get_tensor(name))
        return model

    def to_train(self, pieces: Pieces, recipe: Recipe, statistics: Callable[[], Statistics]) -> Any:
        dropout = _DROPOUT if recipe.dropout is None else recipe.dropout
        if self.folder:
            return self.read(pieces, dropout)
        model = make_model(self.task, self.design, len(pieces), self.window, dropout)
        model.initialise(recipe.seed, statistics().target_counts)
        return model

    def skeleton(self, vocabulary: int) -> nn.Module:
        with torch.device("meta"):
            return make_model(self.task, self.design, vocabulary, self.window).body

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        return [TensorFile(WEIGHTS, state)]

    def describe(self, folder: Path, recipe: Recipe) -> None:
        """The card says all."""


@dataclass(frozen=True)
class PretrainedNetwork:
    """Its body is stored as `transformers` stores it, and what insertion adds in a file beside it."""

    pieces: BackbonePieces
    folder: Path
    is_trained: bool
    """False for the backbone, which lacks that file."""

    def check(self, pieces: Pieces) -> None:
        from longloom.trainer.backbones.huggingface.pretrained import check_weight_files

        check_weight_files(self.folder)
        if self.is_trained:
            _ADDED.check(self.folder)

    def read(self, pieces: Pieces) -> TranslationModel:
        return self._around(load_body(self.folder, self.pieces.shape, torch.device("cpu")))

    def to_train(self, pieces: Pieces, recipe: Recipe, statistics: Callable[[], Statistics]) -> Any:
        fresh = not self.is_trained and not recipe.pretrained
        shape = self.pieces.shape
        return self._around(
            body_to_train(self.folder, shape, seed=recipe.seed, dropout=recipe.dropout, fresh=fresh)
        )

    def skeleton(self, vocabulary: int) -> nn.Module:
        return skeleton_of(self.pieces.shape)

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        body = {name.removeprefix("body."): state[name] for name in state if name.startswith("body.")}
        added = {name: state[name] for name in state if not name.startswith(("body.", "_"))}
        return [body_weights(body, self.pieces.shape), _ADDED.of(added)]

    def describe(self, folder: Path, recipe: Recipe) -> None:
        from longloom.trainer.backbones.huggingface.loading import write_config

        write_config(folder, self.pieces.shape.config, export_dtype(recipe))

    def _around(self, body: nn.Module) -> TranslationModel:
        model = AlignedFromPretrained(body, self.pieces)
        if self.is_trained:
            added = {name: child for name, child in model.named_children() if child is not body}
            _ADDED.load(self.folder, nn.ModuleDict(added))
        return model


Network = OwnNetwork | PretrainedNetwork
