"""The teacher: a sentence-transformers model that says how alike two sentences are."""

import logging
import os
import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.text.languages import is_english
from longloom.errors import InputError, first_line
from longloom.storage.hub import TEACHER_FILES, cached_folder, quietly, split_revision, why_not_fetched
from longloom.storage.identity import (
    folder_identity,
    is_folder,
    is_folder_identity,
    model_identity,
    refuse_address,
)
from longloom.storage.locations import Location

log = logging.getLogger(__name__)

DEFAULT_TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_TEACHER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MOST_CHARACTERS_IN_A_TOKEN = 100
_NAME_ON_THE_HUB = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")


def default_teacher(language: str) -> str:
    return DEFAULT_TEACHER if is_english(language) else MULTILINGUAL_TEACHER


def teacher_entries(teacher: str, corpus: Location) -> dict[str, str]:
    """How a corpus's manifest names its teacher. A folder is found from the corpus, by a relative path."""
    refuse_address(teacher, "--teacher")
    if not is_folder(teacher):
        if not _NAME_ON_THE_HUB.fullmatch(teacher):
            raise InputError("--teacher names no folder, and is no name on the hub. Check it.")
        return {"teacher": teacher}
    folder = Path(teacher).expanduser().resolve()
    entries = {"teacher": folder_identity(folder)}
    # A path that climbs to the root would spell out the absolute one.
    if isinstance(corpus, Path) and corpus.resolve().parts[:2] == folder.parts[:2]:
        return entries | {"teacher_folder": os.path.relpath(folder, corpus.resolve())}
    log.info("The corpus does not store where its teacher is. Give teacher=%s to `train`.", teacher)
    return entries


class Teacher:
    def __init__(self, name: str, device: str | None = None) -> None:
        from sentence_transformers import SentenceTransformer

        if is_folder_identity(name):
            raise InputError(
                f"The teacher is the folder '{name}', which is no longer where it was, or has changed. "
                "Name it with --teacher; for `train` with teacher=, and for `probe` with --encoder."
            )
        source, revision = (str(Path(name).expanduser()), None) if is_folder(name) else split_revision(name)
        load = partial(SentenceTransformer, source, device=device, revision=revision)
        safely = {"use_safetensors": True}
        try:
            with quietly():
                try:
                    # A cached teacher must not cost a request to the hub, where peft would seek an adapter.
                    local: dict[str, Any] = {"local_files_only": True}
                    self._model = load(model_kwargs=safely | {"adapter_kwargs": local}, **local)
                except (OSError, ValueError):
                    self._model = load(model_kwargs=safely)
        except Exception as error:  # The hub's client, transformers and safetensors share no base class.
            reason = first_line(error) if is_folder(name) else why_not_fetched(name, error)
            raise InputError(
                f"Cannot load the teacher '{name}': {reason} It must be a sentence-transformers model with "
                "safetensors weights."
            ) from None

    def embed(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """Unit vectors, [sentences, width], so that a dot product is a cosine."""
        vectors = self._encode(sentences, normalize_embeddings=True)
        return np.asarray(vectors, dtype=np.float32)

    def tokens(self, sentences: Sequence[str]) -> list[list[str]]:
        with quietly():
            return [self._model.tokenizer.tokenize(sentence) for sentence in sentences]

    def embed_words(self, sentences: Sequence[str]) -> list[tuple[list[str], NDArray[np.float32]]]:
        """Each sentence's tokens that hold a letter or a digit, and their unit vectors in its context."""
        tokenizer = self._model.tokenizer
        special = set(tokenizer.all_special_tokens) - {tokenizer.unk_token}
        found = []
        for output in self._encode(sentences, output_value=None):
            tokens = tokenizer.convert_ids_to_tokens(output["input_ids"].tolist())
            rows = [i for i, t in enumerate(tokens) if t not in special and any(map(str.isalnum, t))]
            vectors = output["token_embeddings"][rows].float().cpu().numpy()
            found.append(([tokens[row] for row in rows], vectors / np.linalg.norm(vectors, axis=1)[:, None]))
        return found

    def _encode(self, sentences: Sequence[str], **options: Any) -> Any:
        from longloom.cudnn import without_cudnn_attention  # It brings torch with it.

        # The teacher reads only so many tokens, but would tokenise all of a sentence first.
        reach = (self._model.max_seq_length or 0) * _MOST_CHARACTERS_IN_A_TOKEN or None
        with quietly(), without_cudnn_attention():
            return self._model.encode(
                [text[:reach] for text in sentences], show_progress_bar=False, **options
            )


def fetch_teacher(name: str) -> None:
    """Make sure that the teacher can be had. One in the hub's cache is spared the seconds of loading it."""
    if is_folder(name) or not cached_folder(name, TEACHER_FILES):
        load_teacher(name)


def teacher_identity(name: str) -> str:
    """Its name in signatures and cache keys. A teacher that is not on this machine yet is fetched."""
    if "@" not in model_identity(name):
        fetch_teacher(name)
    return model_identity(name)


def load_teacher(name: str, device: str | None = None) -> Teacher:
    """The named teacher. It is loaded again only if it has changed."""
    return _loaded(name, device, model_identity(name))


@cache
def _loaded(name: str, device: str | None, identity: str) -> Teacher:
    return Teacher(name, device)
