"""A pretrained translator in `transformers` and in CTranslate2, from token ids to token ids."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from longloom.benchmarks.peers.ctranslate2_translator import COMPUTE_TYPES
from longloom.benchmarks.timing import Setup
from longloom.errors import InputError, first_line
from longloom.trainer.backbones.huggingface.pretrained import read_text_to_text, read_tokenizer
from longloom.trainer.backbones.translators.families import Family

Sources = Sequence[list[int]]


@dataclass(frozen=True)
class PeerSettings:
    batch: int
    """Sentences, which are sorted by length."""
    workers: int = 1
    """Batches that are under way at once, and share the threads."""

    def __str__(self) -> str:
        return f"batches of {self.batch}" + (f", {self.workers} at once" if self.workers > 1 else "")


def _limit(sources: Sources, family: Family) -> int:
    """Below ours, since a translation that runs away holds up its whole batch."""
    return min(2 * max(map(len, sources)), family.positions - len(family.opening))


class TransformersPeer:
    """With its weights in the precision that it computes in."""

    def __init__(self, folder: Path, family: Family, setup: Setup, beam: int) -> None:
        transformers.logging.set_verbosity_error()
        self._family, self._device, self._beam = family, setup.device, beam
        dtype = torch.bfloat16 if setup.precision == "bf16" else torch.float32
        self._model = read_text_to_text(folder)[0].to(setup.device, dtype)

    def choices(self, batches: Sequence[int]) -> list[PeerSettings]:
        return [PeerSettings(batch) for batch in batches]

    def prepare(self, settings: PeerSettings) -> None:
        self._batch = settings.batch

    @torch.inference_mode()
    def translate(self, sources: Sources) -> list[list[int]]:
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        found: dict[int, list[int]] = {}
        for first in range(0, len(order), self._batch):
            indices = order[first : first + self._batch]
            found.update(zip(indices, self._generate([sources[index] for index in indices]), strict=True))
        return [found[index] for index in range(len(sources))]

    def _generate(self, sources: Sources) -> list[list[int]]:
        family, pad = self._family, self._model.config.pad_token_id
        rows = [torch.tensor(source, device=self._device) for source in sources]
        written = self._model.generate(
            input_ids=pad_sequence(rows, batch_first=True, padding_value=pad),
            attention_mask=pad_sequence([torch.ones_like(row) for row in rows], batch_first=True),
            generation_config=transformers.GenerationConfig(
                **family.generation_settings(),
                pad_token_id=pad,
                num_beams=self._beam,
                max_new_tokens=_limit(sources, family),
            ),
        )
        texts = written[:, len(family.opening) :].tolist()
        return [text[: [*text, family.end].index(family.end)] for text in texts]


class CTranslate2Peer:
    def __init__(self, folder: Path, family: Family, setup: Setup, beam: int) -> None:
        import ctranslate2

        transformers.logging.set_verbosity_error()
        self._family, self._setup, self._beam = family, setup, beam
        network, self._tokenizer = read_text_to_text(folder)
        if network.config.model_type == "mbart":  # The converter reads this key of older releases.
            network.config.normalize_before = True
        converter = ctranslate2.converters.TransformersConverter(str(folder))
        converter.load_model = lambda *arguments, **options: network
        converter.load_tokenizer = lambda *arguments, **options: read_tokenizer(folder)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                converter.convert(scratch, force=True)
            except (AttributeError, ValueError) as error:
                raise InputError(
                    f"CTranslate2 cannot convert this model ({first_line(error)}). Give --cases transformers."
                ) from None
            self._files = {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
        self._translators: dict[int, Any] = {}

    def choices(self, batches: Sequence[int]) -> list[PeerSettings]:
        """On a CPU it is often fastest with a batch for each thread."""
        workers = sorted({1, self._setup.threads if self._setup.device.type == "cpu" else 1})
        return [PeerSettings(batch, count) for count in workers for batch in batches]

    def prepare(self, settings: PeerSettings) -> None:
        import ctranslate2

        self._settings = settings
        if settings.workers not in self._translators:
            self._translators[settings.workers] = ctranslate2.Translator(
                "converted",
                files=dict(self._files),
                device=self._setup.device.type,
                compute_type=COMPUTE_TYPES[self._setup.precision],
                inter_threads=settings.workers,
                intra_threads=self._setup.threads // settings.workers,
            )

    def translate(self, sources: Sources) -> list[list[int]]:
        """It sorts the sources by itself."""
        spell, forced = self._tokenizer.convert_ids_to_tokens, self._family.opening[1:]
        results = self._translators[self._settings.workers].translate_batch(
            [spell(source) for source in sources],
            [spell(forced)] * len(sources) if forced else None,
            max_batch_size=self._settings.batch,
            beam_size=self._beam,
            max_input_length=0,
            max_decoding_length=_limit(sources, self._family),
        )
        return [self._tokenizer.convert_tokens_to_ids(own.hypotheses[0][len(forced) :]) for own in results]
