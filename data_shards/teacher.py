"""The teacher: a sentence-transformers model that says how alike two sentences are."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.errors import InputError, first_line
from longloom.data_shards.hub import TEACHER_FILES, cached_folder

DEFAULT_TEACHER = "sentence-transformers/all-MiniLM-L6-v2"


class Teacher:
    def __init__(self, name: str, device: str | None = None) -> None:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        self.name = name
        options = {"device": device, "model_kwargs": {"use_safetensors": True}}
        try:
            try:
                # A cached teacher must not cost a request to the hub.
                self._model = SentenceTransformer(name, local_files_only=True, **options)
            except (OSError, ValueError):
                self._model = SentenceTransformer(name, **options)
        except Exception as error:  # The hub's client, transformers and safetensors share no base class.
            reason = first_line(error)
            raise InputError(
                f"Cannot load the teacher '{name}': {reason} Name a sentence-transformers model with "
                "safetensors weights, on the hub or in a folder."
            ) from None

    def embed(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """Unit vectors, [sentences, width], so that a dot product is a cosine."""
        vectors = self._model.encode(list(sentences), normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, dtype=np.float32)

    def tokens(self, sentences: Sequence[str]) -> list[list[str]]:
        return [self._model.tokenizer.tokenize(sentence) for sentence in sentences]

    def embed_words(self, sentences: Sequence[str]) -> list[tuple[list[str], NDArray[np.float32]]]:
        """Each sentence's tokens that hold a letter or a digit, and their unit vectors in its context."""
        tokenizer, found = self._model.tokenizer, []
        for output in self._model.encode(list(sentences), output_value=None, show_progress_bar=False):
            tokens = tokenizer.convert_ids_to_tokens(output["input_ids"].tolist())
            special = set(tokenizer.all_special_tokens) - {tokenizer.unk_token}
            rows = [i for i, t in enumerate(tokens) if t not in special and any(map(str.isalnum, t))]
            vectors = output["token_embeddings"][rows].float().cpu().numpy()
            found.append(([tokens[row] for row in rows], vectors / np.linalg.norm(vectors, axis=1)[:, None]))
        return found


def fetch_teacher(name: str) -> None:
    """Make sure that the teacher can be had. One in the hub's cache is spared the seconds of loading it."""
    with suppress(ValueError):  # Not a name that the hub could have.
        if cached_folder(name, TEACHER_FILES):
            return
    load_teacher(name)


@cache
def load_teacher(name: str, device: str | None = None) -> Teacher:
    """The named teacher, loaded once in a process."""
    return Teacher(name, device)
