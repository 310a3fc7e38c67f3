"""Text to token ids and back. Special tokens enter by id alone, so a user's `<mask>` stays text."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tokenizers import Encoding, Tokenizer, decoders, models, pre_tokenizers, processors

from longloom.errors import InputError
from longloom.storage.formats import Format
from longloom.storage.hub import CHAT_TEMPLATE
from longloom.storage.locations import Location

log = logging.getLogger(__name__)

FRAME_FORMAT = Format("longloom-frame", 2)  # Version 2 adds chat templates.
FRAME = "frame.json"
_SPECIALS = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
_UNASSIGNED = "\U0010fffd"  # A character that no vocabulary has a piece for.


@dataclass(frozen=True)
class Spacing:
    """How a text is tokenised at its place in a chat template."""

    context: str = ""
    """Stands before it and is dropped again, so that the tokenizer adds no space as at a text's start."""
    lead: str = ""
    trail: str = ""
    """The template's own white space on either side, which may join the text's tokens."""


@dataclass(frozen=True)
class ChatTurns:
    template: str
    """For `transformers`: the backbone's own, with the system message and all else that training fixed."""
    system: str | None
    prompt: Spacing
    story: Spacing


@dataclass(frozen=True)
class Frame:
    """The ids that go around a model's texts. Stored with every model but BART, whose own they are."""

    sen: int
    dis: int
    end: int
    before_prompt: list[int]
    after_prompt: list[int]
    opening: list[int]
    """The decoder's inputs before a story's first word."""
    special_tokens: dict[str, str]
    """By role, such as `eos`, for `transformers`."""
    space: str = " "
    """Before a sentence that follows other text. Empty if the tokenizer adds it, as SentencePiece does."""
    decoder_only: bool = False
    shared_positions: int | None = None
    """What a prompt and its story must fit together, if they are one sequence and that has a limit."""
    chat: ChatTurns | None = None
    """If the ids around the prompt, the opening and the end token are those of a chat template."""

    @property
    def template_tokens(self) -> int:
        return len(self.before_prompt) + len(self.after_prompt) if self.chat else 0

    def prompt_room(self, max_tokens: int) -> int:
        """The most tokens of a prompt's own. A chat template comes on top of the window.

        Half of any positions that a prompt shares with its story are kept for the story.
        """
        if self.shared_positions:
            max_tokens = min(max_tokens, (self.shared_positions - self.template_tokens) // 2)
        return max_tokens if self.chat else max_tokens - len(self.before_prompt) - len(self.after_prompt)

    def write(self, path: Path) -> None:
        content = asdict(self)
        if self.chat:
            FRAME_FORMAT.write(path, content)
        else:  # As every release has written it, since a model's identity covers this file.
            del content["chat"]
            replace(FRAME_FORMAT, version=1).write(path, content)

    @classmethod
    def read(cls, path: Location) -> "Frame":
        content = FRAME_FORMAT.read(path)
        try:
            chat = content.pop("chat", None)
            turns = chat and ChatTurns(**chat | {side: Spacing(**chat[side]) for side in ("prompt", "story")})
            return cls(**content, chat=turns)
        except (TypeError, KeyError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def _special(tokenizer: Tokenizer, role: str) -> int:
    token = tokenizer.token_to_id(_SPECIALS[role])
    if token is None:
        raise ValueError(f"it lacks {_SPECIALS[role]}")
    return token


def _bart_frame(tokenizer: Tokenizer) -> Frame:
    start, end, _, mask = (_special(tokenizer, role) for role in ("bos", "eos", "pad", "mask"))
    return Frame(mask, start, end, [start], [end], [end, start], _SPECIALS)


class Vocabulary:
    """`mask` is the id of `<sen>` and `start` that of `<dis>`, after the tokens that BART uses for them."""

    def __init__(self, tokenizer: Tokenizer, frame: Frame | None = None) -> None:
        """Without a frame, the tokenizer must be BART's."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        self._tokenizer = tokenizer
        self._is_bart = frame is None
        self.frame = frame or _bart_frame(tokenizer)
        self.start, self.end, self.mask = self.frame.dis, self.frame.end, self.frame.sen
        pad = tokenizer.token_to_id(self.frame.special_tokens.get("pad", ""))
        self.pad = self.end if pad is None else pad
        self._special = {i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        self.unknown = self._special & {piece.id for piece in tokenizer.model.tokenize(_UNASSIGNED)}
        self.warns_of_unknown = True

    @classmethod
    def read(cls, folder: Path) -> "Vocabulary":
        frame = Frame.read(folder / FRAME) if (folder / FRAME).exists() else None
        try:
            if (folder / "vocab.json").exists() and not (folder / "tokenizer.json").exists():
                pieces = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
                return cls._byte_level(pieces)
            return cls(Tokenizer.from_file(str(folder / "tokenizer.json")), frame)
        except Exception as error:  # The tokenizers library raises nothing narrower.
            raise InputError(
                f"Cannot use {folder / 'tokenizer.json'}: {error}. Save the model's tokenizer there."
            ) from None

    @classmethod
    def of_bytes(cls) -> "Vocabulary":
        """A token for each byte: for small random models, with nothing to download."""
        tokens = [*_SPECIALS.values(), *sorted(pre_tokenizers.ByteLevel.alphabet())]
        return cls._byte_level(models.BPE({token: i for i, token in enumerate(tokens)}, []))

    @classmethod
    def _byte_level(cls, pieces: models.BPE) -> "Vocabulary":
        tokenizer = Tokenizer(pieces)
        tokenizer.add_special_tokens(list(_SPECIALS.values()))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        end, start = ((_SPECIALS[role], _special(tokenizer, role)) for role in ("eos", "bos"))
        tokenizer.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
        return cls(tokenizer)

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    @property
    def name(self) -> str:
        """Its size and a digest of its tokens. Perplexities compare only within one vocabulary."""
        tokens = json.dumps(self._tokenizer.get_vocab(), sort_keys=True)
        return f"{len(self)}-{hashlib.sha256(tokens.encode()).hexdigest()[:6]}"

    def encode(self, text: str) -> list[int]:
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        return encoding.ids if self._special.isdisjoint(encoding.ids) else self._as_text(text, encoding)

    def encode_spaced(self, text: str, spacing: Spacing) -> list[int]:
        text = spacing.lead + text + spacing.trail
        context, tokens = self.encode(spacing.context), self.encode(spacing.context + text)
        return tokens[len(context) :] if tokens[: len(context)] == context else self.encode(text)

    def encode_prompt(self, text: str) -> list[int]:
        """What stands between the frame's `before_prompt` and `after_prompt`."""
        chat = self.frame.chat
        return self.encode_spaced(text.strip(), chat.prompt) if chat else self.encode(text)

    def is_control(self, token: int) -> bool:
        """Whether it is a token that no text gives."""
        return token in self._special and token not in self.unknown

    def spell(self, text: str) -> list[tuple[int, str]]:
        """Its tokens, each with the characters that it stands for."""
        return self._spelt(text, self._tokenizer.encode(text, add_special_tokens=False))

    def _spelt(self, text: str, encoding: Encoding) -> list[tuple[int, str]]:
        """A SentencePiece model has its special tokens among its pieces, and finds them in a text."""
        found: list[tuple[int, str]] = []
        for token, piece, (start, end) in zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True):
            if self.is_control(token):
                model = self._tokenizer.model
                found += [(part.id, letter) for letter in piece for part in model.tokenize(letter)]
            else:
                found.append((token, text[start:end]))
        return found

    def _as_text(self, text: str, encoding: Encoding) -> list[int]:
        spelt = self._spelt(text, encoding)
        unknown = [characters for token, characters in spelt if token in self.unknown]
        if unknown and self.warns_of_unknown:
            self.warns_of_unknown = False
            log.warning(
                "The model's vocabulary cannot spell %r. It reads such characters as unknown, and cannot "
                "write them.",
                unknown[0],
            )
        return [token for token, _ in spelt]

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), skip_special_tokens=True)

    def save(self, folder: Path, max_length: int) -> None:
        self._tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        config = {f"{role}_token": token for role, token in self.frame.special_tokens.items()}
        # A model's own class would rebuild the tokenizer from its pieces. This one takes the file as it is.
        kind = "BartTokenizer" if self._is_bart else "PreTrainedTokenizerFast"
        (folder / "tokenizer_config.json").write_text(
            json.dumps({"tokenizer_class": kind, "model_max_length": max_length, **config}, indent=1)
        )
        if not self._is_bart:
            self.frame.write(folder / FRAME)
        if self.frame.chat:
            (folder / CHAT_TEMPLATE).write_text(self.frame.chat.template, encoding="utf-8")
