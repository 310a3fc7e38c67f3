"""The case `causal` of `bench generate`: sampling from a decoder-only model, beside stock `generate`.

A model that is not trained on stories does not end them as they end. So on both sides each story is stopped
at the length of its reference, which neither side uses in forming its batches.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from longloom.benchmarks.timing import OURS, STOCK, Measurement, OnProgress, Setup, Timer
from longloom.benchmarks.workloads import shape_alone
from longloom.data_shards.corpus import Record
from longloom.data_shards.corpus.order import Purpose, random_stream
from longloom.storage.hub import WEIGHTS, quietly
from longloom.trainer.backbones.huggingface.body import HuggingFaceShape
from longloom.trainer.backbones.loading import load_body, open_backbone
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.hardware import computing_in
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.hint.sampling import sample_stories

CAUSAL = "causal"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
RANDOM_SMOLLM2 = "SmolLM2-135M's shape, with random weights"

Work = Sequence[tuple[list[int], list[int]]]
"""Prompts, each with its reference story."""


def random_smollm2(scratch: Path) -> Path:
    from longloom.trainer.backbones.huggingface.pretrained import random_network, read_config

    folder = shape_alone(SMOLLM2, scratch / "backbone")
    with quietly(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = random_network(read_config(folder / "config.json"))
    save_file(dict(network.named_parameters()), folder / WEIGHTS, {"format": "pt"})
    return folder


def is_decoder_only(folder: Path) -> bool:
    return open_backbone(folder, weights=False)[1].frame.decoder_only


def work_of(records: Sequence[Record], vocabulary: Vocabulary, sampling: Sampling) -> Work:
    """Without markers, which a published model lacks. A colon stands in for one after the prompt."""
    layout = StoryLayout(vocabulary, sampling.max_tokens)
    markers, stand_in = {layout.sen, layout.dis}, vocabulary.encode(":")[-1]
    opening = [stand_in if token in markers else token for token in layout.opening]
    work = []
    for record in records:
        story = layout.story(record["prompt"], record["sentences"])
        words = [token for token in story.inputs[len(opening) :] if token not in markers]
        work.append((story.source + opening, words))
    return work


@dataclass(frozen=True)
class _ForcedLayout(StoryLayout):
    lengths: Mapping[int, int] = field(default_factory=dict)
    """By the identity of the source, since a prompt may come with several stories."""

    @property
    def opening(self) -> list[int]:
        return []  # The sources hold it.

    def target_limit(self, source: Sequence[int], wanted: int) -> int:
        return self.lengths[id(source)] - 1  # The last token is no input.


class OurCausalSampler:
    def __init__(self, folder: Path, setup: Setup, sampling: Sampling, batch: int) -> None:
        self._setup, self._sampling, self._batch = setup, sampling, batch
        shape, self._vocabulary = open_backbone(folder)
        self._body = load_body(folder, shape, setup.device, may_halve=setup.precision == "bf16").eval()
        assert isinstance(shape, HuggingFaceShape)
        self._body.output.bias.data[list(shape.new_rows)] = -torch.inf  # The peer has no such markers.

    @torch.no_grad()
    def loss(self, work: Work) -> float:
        """The mean over the first story's tokens."""
        (prompt, story), device = work[0], self._setup.device
        sides = (to_device(Packed.of([side]), device) for side in (prompt[:-1], prompt[-1:] + story[:-1]))
        with computing_in(self._setup.precision, device):
            losses = self._body.output.token_losses(self._body(*sides), torch.tensor(story, device=device))
        return float(losses.mean())

    @torch.no_grad()
    def write(self, work: Work) -> list[list[int]]:
        sources = [list(prompt) for prompt, _ in work]
        lengths = {id(source): len(story) for source, (_, story) in zip(sources, work, strict=True)}
        layout = _ForcedLayout(self._vocabulary, self._sampling.max_tokens, lengths=lengths)
        self._body.output.bias[[layout.sen, layout.vocabulary.end]] = -torch.inf
        randoms = [random_stream(self._sampling.seed, Purpose.GENERATION, i) for i in range(len(work))]
        with computing_in(self._setup.precision, self._setup.device):
            return sample_stories(self._body, layout, sources, self._sampling, randoms, self._batch)

    def measure(self, work: Work) -> Measurement:
        return Measurement(sum(map(len, self.write(work))))


@dataclass(frozen=True)
class PeerSettings:
    batch: int
    cache: str = "dynamic"


class StockCausalSampler:
    """With its weights in the precision that it computes in, and its prompts sorted by length."""

    def __init__(self, folder: Path, setup: Setup, sampling: Sampling, batch: int) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        self._device, self._sampling, self.settings = setup.device, sampling, PeerSettings(batch)
        dtype = torch.bfloat16 if setup.precision == "bf16" else torch.float32
        self._model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype,
            generation_config=transformers.GenerationConfig(),
            use_safetensors=True,
            trust_remote_code=False,
        )
        self._model.to(setup.device).eval()
        torch.manual_seed(sampling.seed)

    @torch.inference_mode()
    def loss(self, work: Work) -> float:
        prompt, story = work[0]
        logits = self._model(self._tensor(prompt + story[:-1])[None]).logits[0, -len(story) :]
        return float(F.cross_entropy(logits.float(), self._tensor(story)))

    def tune(self, work: Work) -> dict[str, float]:
        """Take the fastest batch size, and then the faster cache. Returns each trial's tokens a second."""
        speeds: dict[PeerSettings, float] = {}

        def attempt(settings: PeerSettings) -> None:
            self.settings = settings
            if settings.cache == "static" and self._device.type == "cuda":  # There it compiles itself.
                self.write(work)
            started = time.perf_counter()
            speeds[settings] = self.measure(work).amount / (time.perf_counter() - started)
            self.settings = max(speeds, key=speeds.__getitem__)

        given = min(self.settings.batch, len(work))
        for batch in sorted({max(1, given // 2), given, len(work)}):
            attempt(PeerSettings(batch))
        attempt(replace(self.settings, cache="static"))
        return {f"batch {tried.batch}, {tried.cache} cache": speed for tried, speed in speeds.items()}

    @torch.inference_mode()
    def write(self, work: Work) -> list[list[int]]:
        order = sorted(range(len(work)), key=lambda index: len(work[index][0]))
        written: dict[int, list[int]] = {}
        for start in range(0, len(order), self.settings.batch):
            indices = order[start : start + self.settings.batch]
            written.update(zip(indices, self._write_batch([work[index] for index in indices]), strict=True))
        return [written[index] for index in range(len(work))]

    def measure(self, work: Work) -> Measurement:
        return Measurement(sum(map(len, self.write(work))))

    def _write_batch(self, work: Work) -> list[list[int]]:
        prompts, lengths = [self._tensor(prompt) for prompt, _ in work], [len(story) for _, story in work]
        padded = partial(pad_sequence, batch_first=True, padding_side="left")
        # `generate` computes a row until the last of its batch ends, so stopping one sooner gains nothing.
        output = self._model.generate(
            input_ids=padded(prompts),
            attention_mask=padded([torch.ones_like(prompt) for prompt in prompts]),
            max_new_tokens=max(lengths),
            cache_implementation=self.settings.cache,
            do_sample=True,
            top_k=0,
            top_p=self._sampling.top_p,
            temperature=self._sampling.temperature,
        )
        return [
            row[:length] for row, length in zip(output[:, -max(lengths) :].tolist(), lengths, strict=True)
        ]

    def _tensor(self, ids: Sequence[int]) -> Tensor:
        return torch.tensor(ids, device=self._device)


def bench_causal(
    folder: Path,
    records: Sequence[Record],
    setup: Setup,
    prompts: int,
    batch: int,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """The first `batch` records warm both sides up. The peer is tuned on the first timed step's."""
    sampling = Sampling()
    work = work_of(records, open_backbone(folder)[1], sampling)
    rounds = [work[:batch], *(work[start : start + prompts] for start in range(batch, len(work), prompts))]
    sides: dict[str, Any] = {OURS: OurCausalSampler, STOCK: StockCausalSampler}
    makers = {side: partial(kind, folder, setup, sampling, batch) for side, kind in sides.items()}
    with Timer(setup, makers) as timer:
        first_loss = timer.agree("loss", work)
        tried: Any = timer.ask(STOCK, "tune", rounds[1])
        figures = timer.run(rounds, "tokens", on_progress)
    note = f"The peer's fastest of {len(tried)} settings: {max(tried, key=tried.get)}."
    return figures | {"first_loss": first_loss, "peer_settings": tried, "note": note}
