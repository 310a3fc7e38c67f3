"""A translation model on disk: its weights, its vocabulary, and a card that gives its shape."""

from pathlib import Path

from longloom.data_shards.corpus.pieces import Pieces
from longloom.trainer.tasks.translation.backbone_pieces import BackbonePieces
from longloom.trainer.tasks.translation.card import TranslationCard
from longloom.trainer.tasks.translation.model import TranslationModel
from longloom.trainer.tasks.translation.networks import Network, OwnNetwork, PretrainedNetwork


def check_translation(folder: Path) -> tuple[TranslationCard, Pieces]:
    """Raise what loading would raise, without reading the weights."""
    card = TranslationCard.read(folder)
    pieces = BackbonePieces(folder, card.backbone_codes) if card.backbone_codes else Pieces.read(folder)
    stored_network(folder, card, pieces).check(pieces)
    return card, pieces


def stored_network(folder: Path, card: TranslationCard, pieces: Pieces) -> Network:
    if isinstance(pieces, BackbonePieces):
        return PretrainedNetwork(pieces, folder, is_trained=True)
    assert card.design is not None
    return OwnNetwork(card.built_in, card.design, card.max_tokens, folder)


def read_model(folder: Path, card: TranslationCard, pieces: Pieces) -> TranslationModel:
    return stored_network(folder, card, pieces).read(pieces)
