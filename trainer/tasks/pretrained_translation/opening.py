"""Opening any translator: a run, an exported model, a name on the hub or a folder of `transformers`.

`transformers` takes seconds to import, so only a model that needs it does so.
"""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longloom.data_shards.text.languages import agree
from longloom.errors import InputError
from longloom.plugins import Allowed
from longloom.storage.hub import cached_folder, split_revision, weight_files
from longloom.storage.identity import is_folder
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.translators.codes import plain, split_pair
from longloom.trainer.record.card import CARD, Card, find_model, locate_model, no_such_model
from longloom.trainer.tasks.pretrained_translation.card import FineTunedCard
from longloom.trainer.tasks.pretrained_translation.keys import STOCK_DECODING
from longloom.trainer.tasks.translation.card import TranslationCard
from longloom.trainer.tasks.translation.translator import Translator

if TYPE_CHECKING:
    from longloom.trainer.backbones.translators.families import Family

log = logging.getLogger(__name__)

_OUR_FILES = (CARD, "recipe.yaml", "frame.json", "MLmodel", "heads.safetensors", "insertion.safetensors")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?")


def open_translator(
    model: str,
    *,
    languages: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    plugins: Allowed = (),
) -> Any:
    """A `PretrainedTranslator` or a `Translator`. One that was trained here knows its `languages`."""
    if is_pretrained(model):
        folder = find_pretrained(model)
        family, decoding = stock_family(folder, languages), STOCK_DECODING
    else:
        card = translator_card(model, languages)
        if isinstance(card, TranslationCard):
            return Translator.load(model, device=device, precision=precision, plugins=plugins)
        folder = find_model(model)
        card.with_plugins(plugins, folder)
        family, decoding = family_of(folder, card), card.decoding
    from longloom.trainer.tasks.pretrained_translation.translator import PretrainedTranslator

    return PretrainedTranslator.load(folder, family, decoding, device=device, precision=precision)


def is_pretrained(model: str) -> bool:
    """Whether it names a model on the hub or a folder of `transformers`, and not one of Longloom's."""
    if is_folder(model):
        folder = Path(model).expanduser()
        is_ours = any((folder / name).exists() for name in _OUR_FILES)
        return (folder / "config.json").exists() and not is_ours
    if not _HUB_NAME.fullmatch(model):
        return False
    # A mistyped path, such as runs/en-ed, is not sent to the hub.
    name, revision = split_revision(model)
    owner, slash, _ = name.partition("/")
    if slash and (revision or not is_folder(owner)):
        return True
    return cached_folder(model, ["config.json"]) is not None


def languages_of(model: str, languages: str | None) -> list[str]:
    """Those of `open_translator`'s result, found without its weights."""
    if not is_pretrained(model):
        return translator_card(model, languages).languages
    if languages is None:
        return stock_family(_folder(model, weights=False), None).languages
    return [plain(side) for side in split_pair(languages)]


def _folder(model: str, weights: bool = True) -> Path:
    if is_folder(model):
        return Path(model).expanduser()
    return find_backbone(model, weights, f"{no_such_model(model)} This one cannot be fetched from there.")


def find_pretrained(model: str) -> Path:
    """Its folder on this machine, which has its weights in safetensors."""
    folder = _folder(model)
    if not weight_files(folder)[0].exists():
        raise InputError(
            f"{model} has no weights in safetensors, and pickled ones (pytorch_model.bin) are never loaded, "
            "as they can run code. On the hub, a pull request of the model often adds them: name it as "
            "NAME@refs/pr/NUMBER. Or, if you trust the model, open it and its tokenizer with "
            "`from_pretrained` of transformers, call `save_pretrained` on both, and name that folder."
        )
    return folder


def stock_family(folder: Path, languages: str | None) -> "Family":
    """For a model that was not trained here, and so may not know the languages."""
    from longloom.trainer.backbones.translators.families import read_family

    family = read_family(folder, languages)
    if family.doubt and family.is_sure_of_doubt:
        raise InputError(family.doubt)
    if family.doubt:
        log.warning("%s", family.doubt)
    return family


def family_of(folder: Path, card: FineTunedCard) -> "Family":
    from longloom.trainer.backbones.translators.families import read_family

    return read_family(folder, card.codes, card.system)


def translator_card(model: str, languages: str | None = None) -> TranslationCard | FineTunedCard:
    """Of a model that was trained here. It is refused if it translates other `languages`."""
    folder = locate_model(model)
    card = Card.read(folder)
    found = card if isinstance(card, FineTunedCard) else TranslationCard.read(folder)
    if languages is not None and not speaks(found.languages, languages):
        raise InputError(
            f"The model in {folder} translates {'-'.join(found.languages)}, not {languages}. Drop "
            "--languages, or name another model."
        )
    return found


def speaks(own: list[str], languages: str) -> bool:
    """Whether a pair such as eng_Latn-de can mean a model's or a corpus's own, which may be unknown."""
    return all(map(agree, own, (plain(side) or side for side in split_pair(languages))))
