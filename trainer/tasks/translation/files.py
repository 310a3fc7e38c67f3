"""A translation model on disk: its weights, its vocabulary, and a card that gives its shape."""

from pathlib import Path

import torch

from longloom.data_shards.corpus.pieces import Pieces
from longloom.errors import InputError
from longloom.storage.hub import WEIGHTS
from longloom.trainer.backbones.files import open_tensors
from longloom.trainer.record.card import CARD
from longloom.trainer.tasks.translation.card import TranslationCard
from longloom.trainer.tasks.translation.model import TranslationModel, make_model
from longloom.trainer.tensor_file import state_of


def check_translation(folder: Path) -> tuple[TranslationCard, Pieces]:
    """Raise what loading would raise, without reading the weights."""
    card, pieces = TranslationCard.read(folder), Pieces.read(folder)
    with torch.device("meta"):
        wanted = state_of(make_model(card.built_in, card.design, len(pieces), card.max_tokens))
    with open_tensors(folder / WEIGHTS) as file:
        stored = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    if stored != {name: tensor.shape for name, tensor in wanted.items()}:
        raise InputError(
            f"{folder / WEIGHTS} does not fit the {CARD} and the vocabulary beside it. "
            "Restore them from a copy."
        )
    return card, pieces


def read_model(folder: Path, card: TranslationCard, pieces: Pieces) -> TranslationModel:
    model = make_model(card.built_in, card.design, len(pieces), card.max_tokens)
    load_weights(model, folder)
    return model


@torch.no_grad()
def load_weights(model: TranslationModel, folder: Path) -> None:
    with open_tensors(folder / WEIGHTS) as file:
        for name, tensor in state_of(model).items():
            tensor.copy_(file.get_tensor(name))
