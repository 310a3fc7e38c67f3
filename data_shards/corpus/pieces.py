"""The joint SentencePiece vocabulary of a parallel corpus, learnt from its training split alone."""

import hashlib
import io
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.storage.formats import CACHE_REMEDY, Format, make_cache_folder, replacing
from longloom.storage.locations import Location

log = logging.getLogger(__name__)

PIECES = "sentencepiece.model"
UNKNOWN, SEPARATOR, END, END_OF_SLOT = range(4)

_FACTS = Format("longloom-vocabulary", 1)
_MOST_PAIRS = 1_000_000
_LONGEST_SENTENCE_BYTES = 1 << 14
_THREADS = 4  # Fixed, because the result depends on it.
# Byte pieces can spell these, and one of them would break a file of aligned lines.
_BREAKS_AND_CONTROLS = re.compile(r"[\x00-\x20\x7f\x85\u2028\u2029]+")


def on_one_line(text: str) -> str:
    return _BREAKS_AND_CONTROLS.sub(" ", text).strip()


class Pieces:
    """Text never encodes to a marker, and bytes stand in for unknown characters, so nothing is lost."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = SentencePieceProcessor()
        self._processor.load_from_serialized_proto(model)

    @classmethod
    def read(cls, folder: Location) -> "Pieces":
        try:
            return cls((folder / PIECES).read_bytes())
        except (OSError, RuntimeError):
            raise InputError(f"{folder / PIECES} is missing or damaged. Restore it from a copy.") from None

    def write(self, folder: Location) -> None:
        with replacing(folder / PIECES) as scratch:
            scratch.write_bytes(self._model)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._model).hexdigest()[:16]

    def __len__(self) -> int:
        return int(self._processor.vocab_size())

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text)

    def encode_target(self, text: str) -> list[int]:
        """A pretrained translator may cut its two languages differently."""
        return self.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        return on_one_line(self._processor.decode(list(ids)))

    def translation(self, ids: Sequence[int], source: str) -> tuple[str, list[str]]:
        """Its text, and the characters that it lacks because the vocabulary cannot spell them."""
        return self.decode(ids), []

    def spelling(self, token: int) -> str:
        """The piece, with a space before it if it starts a word."""
        return str(self._processor.id_to_piece(token)).replace("▁", " ")


@dataclass(frozen=True)
class Statistics:
    """Of the training pairs that a vocabulary was learnt from."""

    length_ratio: float
    """Target tokens over source tokens."""
    most_sentences: int
    target_counts: list[int]
    """How often the targets hold each piece."""


class PieceCache:
    """A vocabulary with its statistics on a corpus. It is given, or learnt at a given size."""

    def __init__(self, corpus: Corpus, wanted: int | Pieces, root: Location | None = None) -> None:
        self._corpus = corpus
        self._wanted = wanted
        key = wanted if isinstance(wanted, int) else wanted.fingerprint
        name = f"vocabulary-v{_FACTS.version}-{corpus.fingerprint}-{key}"
        self._folder = (root or corpus.path / "cache") / name
        self._facts = self._folder / "vocabulary.json"

    def fill(self) -> None:
        if not self._facts.exists():
            self._learn()
        if isinstance(self._wanted, int):
            size = len(self.pieces())
            if size < self._wanted:
                log.info("The training text supports %d pieces of the %d asked for.", size, self._wanted)

    def pieces(self) -> Pieces:
        if not self._facts.exists():
            raise InputError(f"A worker cannot reach the vocabulary in {self._folder}. " + CACHE_REMEDY)
        return Pieces.read(self._folder)

    def statistics(self) -> Statistics:
        return Statistics(**_FACTS.read(self._facts))

    def _learn(self) -> None:
        make_cache_folder(self._folder, "the vocabulary")
        pairs, most_sentences = sample_pairs(self._corpus, _MOST_PAIRS)
        pieces = self._wanted
        if isinstance(pieces, int):
            log.info("Learning a vocabulary of %d pieces from %d training pairs.", pieces, len(pairs))
            pieces = learn_pieces([text for pair in pairs for text in pair], pieces)
            pieces.write(self._folder)
        source_tokens = sum(len(pieces.encode(source)) for source, _ in pairs)
        counts = Counter(token for _, target in pairs for token in pieces.encode_target(target))
        ratio = counts.total() / max(source_tokens, 1)
        _FACTS.write(
            self._facts, asdict(Statistics(ratio, most_sentences, [counts[i] for i in range(len(pieces))]))
        )


def sample_pairs(corpus: Corpus, most: int) -> tuple[list[tuple[str, str]], int]:
    """The training pairs, and the most that one record has.

    Beyond `most`, every n-th pair is taken, so that each kind of data has its share.
    """
    kept: list[tuple[str, str]] = []
    stride = 1
    seen = 0
    longest = 1
    for record in corpus.records("train"):
        longest = max(longest, len(record["source"]))
        for pair in zip(record["source"], record["target"], strict=True):
            if seen % stride == 0:
                kept.append(pair)
            seen += 1
            if len(kept) > most:
                kept = kept[::2]
                stride *= 2
    return kept, longest


def learn_pieces(texts: Sequence[str], size: int) -> Pieces:
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="unigram",
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="identity",  # The default would rewrite the users' text, as ² to 2.
            unk_id=UNKNOWN,
            bos_id=SEPARATOR,
            eos_id=END,
            control_symbols=["<end-of-slot>"],
            max_sentence_length=_LONGEST_SENTENCE_BYTES,
            num_threads=_THREADS,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
        if needed:
            raise InputError(
                f"translation.vocabulary is {size}, and the corpus's characters alone need {needed[1]}. "
                "Raise it."
            ) from None
        raise InputError(
            f"No vocabulary can be learnt from the training split ({error}). "
            "Check its text with `longloom inspect`."
        ) from None
    return Pieces(model.getvalue())
