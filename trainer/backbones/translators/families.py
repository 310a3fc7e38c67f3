"""T5, Marian, mBART, M2M-100, NLLB and chat models: what each reads, and what its translation starts with."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from tokenizers import AddedToken

from longloom.data_shards.text.languages import base_language, parse_language
from longloom.errors import InputError
from longloom.storage.hub import TOKENIZER_FILES
from longloom.trainer.backbones.huggingface.chat_template import find_template, in_template
from longloom.trainer.backbones.huggingface.pretrained import read_generative_config, read_tokenizer, refusing
from longloom.trainer.backbones.translators.codes import english_name, own_code, plain, split_pair
from longloom.trainer.backbones.translators.numbers import Numbers
from longloom.trainer.backbones.translators.spelling import (
    UNSPELT,
    SentencePieceSpelling,
    Spelling,
    TokenizerSpelling,
)
from longloom.trainer.backbones.vocabulary import Frame, Vocabulary

log = logging.getLogger(__name__)

A_TRANSLATOR = "a T5, Marian, mBART, M2M-100, NLLB or chat model, such as google-t5/t5-small"
_TOKENIZER_SETTINGS = "tokenizer_config.json"
_USUAL_POSITIONS = 512  # T5 has no limit, but was trained on no more.
_AFTER_AN_UMLAUT = (
    *("ffentl", "ffn", "gypt", "hnlich", "kolog", "konom", "kosys", "lter", "ltest", "mter", "nder", "ngste"),
    *("pfel", "rger", "rmste", "rtlich", "rzt", "sterreich", "stlich", "thiop", "ußer"),
)

Pair = tuple[str, str]


class Family:
    """All that is particular to one kind of translator, for one pair of languages. It holds no weights."""

    name: ClassVar[str]
    source_spelling: Spelling
    target_spelling: Spelling
    codes: Pair
    """The languages, as this model names them."""
    before: list[int]
    after: list[int]
    """The ids around a source."""
    opening: list[int]
    """The decoder's inputs before a translation's first word."""
    end: int
    prompt = ""
    """What a user of `transformers` must put before a source."""
    doubt = ""
    """Why the model, unless it is trained for them, may not know these languages."""
    is_sure_of_doubt: ClassVar[bool] = False
    _stems: tuple[str, ...] = ()
    """What follows the first letter of common words, if the vocabulary lacks that letter."""

    def __init__(self, folder: Path, config: Any, pair: Pair | None, system: str | None) -> None:
        self.config = config
        self.positions: int = getattr(config, "max_position_embeddings", _USUAL_POSITIONS)
        """Of each side or, without an encoder, of both together."""
        self._read(folder, pair, system)
        self.files = {
            name: (folder / name).read_bytes() for name in TOKENIZER_FILES if (folder / name).exists()
        }
        """The tokenizer's, as an export holds them."""
        if self.tokenizer_settings():
            settings = _settings(folder) | self.tokenizer_settings()
            self.files[_TOKENIZER_SETTINGS] = json.dumps(settings, indent=1).encode()

    def _read(self, folder: Path, pair: Pair | None, system: str | None) -> None:
        raise NotImplementedError

    @property
    def languages(self) -> list[str]:
        """As Longloom names them. One that is not known is empty."""
        return [plain(code) for code in self.codes]

    def source(self, sentences: Sequence[str]) -> list[int]:
        return [*self.before, *self.source_spelling.encode(" ".join(sentences)), *self.after]

    def target(self, sentence: str, follows: bool = False) -> list[int]:
        return self.target_spelling.encode(sentence, follows)

    def prefix(self, sentences: Sequence[str]) -> list[int]:
        """The decoder's inputs before the translation that follows these."""
        own = (self.target(sentence, follows=place > 0) for place, sentence in enumerate(sentences))
        return [*self.opening, *(token for tokens in own for token in tokens)]

    def translation(self, tokens: Sequence[int], source: str) -> tuple[str, list[str]]:
        """Its text, and the characters that it lacks because the vocabulary cannot spell them."""
        numbers = Numbers(source, self.source_spelling.encode)
        gaps = self.source_spelling.gaps(numbers.source)
        text, left = self.target_spelling.decode_filling(tokens, gaps, self._stems)
        text, lost = numbers.put_back(self._mended(text))
        # A sign that only flattening made, such as the slash of ½, is counted with its number.
        lost += [own for _, own, *_ in left if own in source or own not in numbers.source]
        unspelt = [UNSPELT] * (text.count(UNSPELT) - source.count(UNSPELT))
        return text, [*lost, *unspelt]

    def _mended(self, translation: str) -> str:
        return translation

    def room(self, source: Sequence[int], prefix: Sequence[int]) -> int:
        """The positions that these leave for a translation and its end token."""
        if not self.config.is_encoder_decoder:
            return self.positions - len(source) - len(prefix)
        return self.positions - len(prefix) if len(source) <= self.positions else 0

    def banned(self, rows: int) -> list[int]:
        """Those of an output layer's rows that no translation holds."""
        spelling = self.target_spelling
        return [token for token in range(rows) if spelling.piece(token) is None and token != self.end]

    def tokenizer_settings(self) -> dict[str, Any]:
        """Those by which stock `transformers` takes these languages without being told."""
        return {}

    def generation_settings(self) -> dict[str, Any]:
        """The same for its `generate`."""
        ids = {"eos_token_id": self.end, "decoder_start_token_id": self.opening[0]}
        return ids | ({"forced_bos_token_id": self.opening[1]} if self.opening[1:] else {})

    def _needed(self, pair: Pair | None) -> Pair:
        if pair is None:
            raise InputError(
                f"A {self.name} model must be told its languages. Add such as --languages en-de."
            )
        return pair

    def _use_tokenizer(self, tokenizer: Any, codes: Sequence[str] = ()) -> None:
        backend = tokenizer.backend_tokenizer
        backend.add_special_tokens([AddedToken(code, normalized=False, special=True) for code in codes])
        self.end = tokenizer.eos_token_id
        spelling = TokenizerSpelling(backend, Vocabulary(backend, _bare_frame(self.end)))
        self.source_spelling = self.target_spelling = spelling


class T5(Family):
    name = "T5"

    def _read(self, folder: Path, pair: Pair | None, system: str | None) -> None:
        source, target = (parse_language(side, "--languages") for side in self._needed(pair))
        self._use_tokenizer(read_tokenizer(folder))
        self.codes = source, target
        self._stems = _AFTER_AN_UMLAUT if base_language(target) == "de" else ()
        self.prompt = f"translate {english_name(source)} to {english_name(target)}: "
        self.before, self.after = self.source_spelling.encode(self.prompt.strip()), [self.end]
        self.opening = [getattr(self.config, "decoder_start_token_id", None) or 0]
        tasks = json.loads((folder / "config.json").read_bytes()).get("task_specific_params") or {}
        known = ["-".join(found) for found in re.findall(r"translation_(\w+)_to_(\w+)", " ".join(tasks))]
        asked = "-".join(map(base_language, self.codes))
        if asked not in known:
            listed = f"only {', '.join(known)}" if known else "no pair of languages"
            self.doubt = (
                f"This T5 model lists {listed}. Unless it has also been taught {asked}, what it writes is no "
                "translation. Name a model for that pair, or train this one with translate/fine-tune."
            )

    def _mended(self, translation: str) -> str:
        """T5 has no Ä and no Ö, and starts such words with its unknown token. The next letters tell which."""
        if self.languages[1] != "de":
            return translation
        translation = re.sub(rf"(?<!\w){UNSPELT}(?=l(?!t)|[dfkzA-Z]|rt|se|st(?:er|[lr]))", "Ö", translation)
        return re.sub(rf"(?<!\w){UNSPELT}(?=[a-z])", "Ä", translation)


class Marian(Family):
    """One pair of languages or, where a source starts with such as `>>fra<<`, several."""

    name = "Marian"
    is_sure_of_doubt = True

    def _read(self, folder: Path, pair: Pair | None, system: str | None) -> None:
        settings = _settings(folder)
        target_table = "target_vocab.json" if settings.get("separate_vocabs") else "vocab.json"
        self.source_spelling = source = SentencePieceSpelling(folder / "source.spm", folder / "vocab.json")
        self.target_spelling = target = SentencePieceSpelling(folder / "target.spm", folder / target_table)
        own = str(settings.get("source_lang") or ""), str(settings.get("target_lang") or "")
        marks = [piece[2:-2] for piece in source.table if re.fullmatch(">>.+<<", piece)]
        if pair is None and not all(map(plain, own)):
            raise InputError("This Marian model names no single pair. Add such as --languages en-de.")
        first, second = pair or own
        for given, fixed in ((first, own[0]), (second, "" if marks else own[1])):
            if plain(fixed) and plain(given) != plain(fixed):
                self.doubt = (
                    f"This Marian model translates {'-'.join(own)}, not {first}-{second}. "
                    "Name a model for that pair."
                )
        self.codes = (
            plain(first) or parse_language(first, "--languages"),
            own_code(second, marks) if marks else plain(second) or parse_language(second, "--languages"),
        )
        self.prompt = f">>{self.codes[1]}<< " if marks else ""
        self.before = [source.table[self.prompt.strip()]] if marks else []
        self.after, self.end = [source.table["</s>"]], target.table["</s>"]
        self.opening = [self.config.decoder_start_token_id]

    def tokenizer_settings(self) -> dict[str, Any]:
        return {"source_lang": self.codes[0], "target_lang": self.codes[1]}


class _Multilingual(Family):
    """A token for each language. The source's opens the source, and the target's the translation."""

    def _read(self, folder: Path, pair: Pair | None, system: str | None) -> None:
        tokenizer = read_tokenizer(folder)
        ids = self._read_codes(folder, tokenizer)
        first, second = self._needed(pair)
        self.codes = own_code(first, ids), own_code(second, ids)
        source, target = (ids[code] for code in self.codes)
        is_last = self._puts_code_last(tokenizer, list(ids))
        self.before, self.after = ([], [self.end, source]) if is_last else ([source], [self.end])
        self.opening = self._opening(target, is_last)

    def _read_codes(self, folder: Path, tokenizer: Any) -> dict[str, int]:
        """Each code's id. It also settles the spelling."""
        raise NotImplementedError

    def _codes_like(self, pattern: str, tokenizer: Any) -> dict[str, int]:
        ids = {code: token for code, token in tokenizer.get_vocab().items() if re.fullmatch(pattern, code)}
        if not ids:
            raise ValueError("its tokenizer has no language codes")
        self._use_tokenizer(tokenizer, sorted(ids))
        return ids

    def _puts_code_last(self, tokenizer: Any, codes: list[str]) -> bool:
        return False

    def _opening(self, target: int, is_code_last: bool) -> list[int]:
        return [self.end, target]

    def tokenizer_settings(self) -> dict[str, Any]:
        return {"src_lang": self.codes[0], "tgt_lang": self.codes[1]}


class MBart(_Multilingual):
    """The first mBART, of 25 languages, puts a source's code last. mBART-50 puts it first."""

    name = "mBART"

    def _read_codes(self, folder: Path, tokenizer: Any) -> dict[str, int]:
        return self._codes_like("[a-z]{2}_[A-Z]{2}", tokenizer)

    def _puts_code_last(self, tokenizer: Any, codes: list[str]) -> bool:
        return "af_ZA" not in codes  # The first of the languages that mBART-50 adds.

    def _opening(self, target: int, is_code_last: bool) -> list[int]:
        return [target] if is_code_last else [self.end, target]


class M2M100(_Multilingual):
    name = "M2M-100"

    def _read_codes(self, folder: Path, tokenizer: Any) -> dict[str, int]:
        spelling = SentencePieceSpelling(folder / "sentencepiece.bpe.model", folder / "vocab.json")
        self.source_spelling = self.target_spelling = spelling
        self.end = spelling.table["</s>"]
        return dict(tokenizer.lang_code_to_id)


class Nllb(_Multilingual):
    name = "NLLB"

    def _read_codes(self, folder: Path, tokenizer: Any) -> dict[str, int]:
        return self._codes_like("[a-z]{3}_[A-Z][a-z]{3}", tokenizer)

    def _puts_code_last(self, tokenizer: Any, codes: list[str]) -> bool:
        return bool(getattr(tokenizer, "legacy_behaviour", False))


class ChatModel(Family):
    """The request and the source are the user's turn, and the translation is the assistant's."""

    name = "chat"

    def _read(self, folder: Path, pair: Pair | None, system: str | None) -> None:
        tokenizer = read_tokenizer(folder)
        template = find_template(folder, tokenizer)
        if not template:
            raise ValueError("it has no chat template, so it cannot be asked for a translation")
        source, target = (parse_language(side, "--languages") for side in self._needed(pair))
        self.codes = source, target
        variety = f" ({target.replace('_', '-')})" if "_" in target else ""
        self.prompt = (
            f"Translate from {english_name(source)} into {english_name(target)}{variety}. "
            "Reply with the translation only.\n\n"
        )
        bare = replace(_bare_frame(tokenizer.eos_token_id or 0), decoder_only=True)
        self._vocabulary = in_template(folder, tokenizer, bare, template, system)
        frame = self._vocabulary.frame
        self.before, self.after = frame.before_prompt, frame.after_prompt
        self.opening, self.end = frame.opening, frame.end
        assert frame.chat is not None
        self._turns = frame.chat
        self.source_spelling = TokenizerSpelling(tokenizer.backend_tokenizer, self._vocabulary)
        self.target_spelling = self.source_spelling
        text = self.config.get_text_config(decoder=True)
        self.positions = getattr(text, "max_position_embeddings", 2 * _USUAL_POSITIONS)

    def source(self, sentences: Sequence[str]) -> list[int]:
        return [*self.before, *self._vocabulary.encode_prompt(self.prompt + " ".join(sentences)), *self.after]

    def target(self, sentence: str, follows: bool = False) -> list[int]:
        if follows:
            return super().target(sentence, follows)
        return self._vocabulary.encode_spaced(sentence, self._turns.story)

    def generation_settings(self) -> dict[str, Any]:
        return {"eos_token_id": self.end}


def read_family(folder: Path, languages: str | None, system: str | None = None) -> Family:
    """`languages` is such as en-de, in plain codes or the model's own. `system` is a chat model's message."""
    pair = None if languages is None else split_pair(languages)
    with refusing(folder, A_TRANSLATOR):
        config = read_generative_config(folder / "config.json")
        family = _family_class(folder, config)(folder, config, pair, system)
        if family.target_spelling.decode(family.target("a")) != "a" and not family.target_spelling.gaps("a"):
            raise ValueError("its tokenizer is missing or empty")
    return family


def _family_class(folder: Path, config: Any) -> type[Family]:
    if not config.is_encoder_decoder:
        return ChatModel
    if config.model_type == "m2m_100":  # NLLB has the same network, and another tokenizer.
        return M2M100 if (folder / "vocab.json").exists() else Nllb
    known = {"t5": T5, "mt5": T5, "marian": Marian, "mbart": MBart}
    if config.model_type not in known:
        raise ValueError(f"a '{config.model_type}' model is no translator")
    return known[config.model_type]


def _settings(folder: Path) -> dict[str, Any]:
    file = folder / _TOKENIZER_SETTINGS
    return json.loads(file.read_bytes()) if file.exists() else {}


def _bare_frame(end: int) -> Frame:
    """A translator has no markers."""
    return Frame(sen=end, dis=end, end=end, before_prompt=[], after_prompt=[], opening=[], special_tokens={})
