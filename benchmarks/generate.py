"""`bench generate`: nucleus sampling of stories beside `transformers` and CTranslate2."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from longloom.benchmarks import flops, workloads
from longloom.benchmarks.compiled import check_compiled
from longloom.benchmarks.generate_causal import (
    CAUSAL,
    RANDOM_SMOLLM2,
    SMOLLM2,
    bench_causal,
    is_decoder_only,
    random_smollm2,
)
from longloom.benchmarks.peers.ctranslate2_translator import COMPUTE_TYPES, why_no_ctranslate2
from longloom.benchmarks.peers.huggingface import load_bart
from longloom.benchmarks.timing import (
    OURS,
    STOCK,
    Measurement,
    OnProgress,
    Setup,
    Timer,
    check_cases,
    share_of,
)
from longloom.data_shards.corpus import Corpus, Record
from longloom.data_shards.corpus.order import Purpose, random_stream
from longloom.errors import InputError
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.bart import read_bart
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.int8 import round_to_int8
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.decoding.step_compiler import StepCompiler
from longloom.trainer.hardware import computing_in
from longloom.trainer.recipe import INT8, Sampling
from longloom.trainer.record.card import find_model
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.layout import Story, StoryLayout
from longloom.trainer.tasks.hint.sampling import sample_stories

Sources = Sequence[list[int]]


class StorySampler(ABC):
    """One side of the benchmark. All sides have the same weights."""

    pads = False
    """Whether a finished row is computed until the last of its batch ends."""
    has_own_peak = True

    def __init__(self, folder: Path, setup: Setup, sampling: Sampling, batch: int) -> None:
        self._setup, self._sampling, self._batch = setup, sampling, batch
        self._shape = Architecture.read(folder / "config.json")
        self._layout = StoryLayout(Vocabulary.read(folder), self._shape.max_position_embeddings)
        self._most = min(sampling.max_tokens, self._shape.max_position_embeddings) - 1
        """The tokens that may follow the opening."""
        torch.manual_seed(sampling.seed)
        self._load(folder)

    def loss(self, story: Story) -> float:
        """The mean over the tokens that follow the opening."""
        with torch.no_grad():
            return self._loss(story, len(self._layout.opening) - 1)

    def measure(self, work: Sources) -> Measurement:
        with torch.no_grad():
            written = self._write(work)
        spent = 0
        for start in range(0, len(work), self._batch):
            batch = slice(start, start + self._batch)
            sources, targets = [len(source) for source in work[batch]], written[batch]
            if self.pads:
                sources, targets = flops.padded(sources), flops.padded(targets)
            spent += flops.forward(self._shape, sources, [length + 1 for length in targets], sum(targets))
        return Measurement(sum(written), spent, peak_bytes=None if self.has_own_peak else 0)

    @abstractmethod
    def _load(self, folder: Path) -> None: ...

    @abstractmethod
    def _loss(self, story: Story, skipped: int) -> float: ...

    @abstractmethod
    def _write(self, sources: Sources) -> list[int]:
        """The length of each story, with its markers and its end token."""


class OurSampler(StorySampler):
    def _load(self, folder: Path) -> None:
        self._body = read_bart(folder, self._shape).to(self._setup.device).eval()
        self._count = 0
        self._compiler: StepCompiler | None = None
        if self._setup.precision == INT8:
            round_to_int8(self._body)

    def _loss(self, story: Story, skipped: int) -> float:
        device = self._setup.device
        with computing_in(self._setup.precision, device):
            source = to_device(Packed.of([story.source]), device)
            states = self._body(source, to_device(Packed.of([story.inputs]), device))
            losses = self._body.output.token_losses(states, torch.tensor(story.labels, device=device))
        return float(losses[skipped:].mean())

    def _write(self, sources: Sources) -> list[int]:
        indices = range(self._count, self._count + len(sources))
        self._count += len(sources)
        randoms = [random_stream(self._sampling.seed, Purpose.GENERATION, index) for index in indices]
        with computing_in(self._setup.precision, self._setup.device):
            stories = sample_stories(
                self._body,
                self._layout,
                sources,
                self._sampling,
                randoms,
                self._batch,
                compiler=self._compiler,
            )
        return [len(story) for story in stories]


class CompiledSampler(OurSampler):
    def _load(self, folder: Path) -> None:
        super()._load(folder)
        self._compiler = StepCompiler.of(self._body, self._setup.precision)

    def _write(self, sources: Sources) -> list[int]:
        lengths = super()._write(sources)
        check_compiled(self._compiler)
        return lengths


class TransformersSampler(StorySampler):
    pads = True

    def _load(self, folder: Path) -> None:
        dtype = torch.bfloat16 if self._setup.precision == "bf16" else torch.float32
        self._bart = load_bart(folder, dtype).to(self._setup.device).eval()

    def _loss(self, story: Story, skipped: int) -> float:
        source, inputs, labels = map(self._tensor, (story.source, story.inputs, story.labels))
        logits = self._bart(input_ids=source[None], decoder_input_ids=inputs[None]).logits[0].float()
        return float(torch.nn.functional.cross_entropy(logits[skipped:], labels[skipped:]))

    def _write(self, sources: Sources) -> list[int]:
        vocabulary, opening = self._layout.vocabulary, self._layout.opening
        lengths = []
        for start in range(0, len(sources), self._batch):
            rows = [self._tensor(source) for source in sources[start : start + self._batch]]
            output = self._bart.generate(
                input_ids=pad_sequence(rows, batch_first=True, padding_value=vocabulary.pad),
                attention_mask=pad_sequence([torch.ones_like(row) for row in rows], batch_first=True),
                decoder_input_ids=self._tensor(opening).expand(len(rows), -1),
                do_sample=True,
                num_beams=1,
                top_k=0,
                top_p=self._sampling.top_p,
                temperature=self._sampling.temperature,
                max_new_tokens=self._most,
                forced_bos_token_id=None,
                forced_eos_token_id=None,
                decoder_start_token_id=opening[0],
                eos_token_id=vocabulary.end,
                pad_token_id=vocabulary.pad,
            )
            for row in output[:, len(opening) :].tolist():
                lengths.append(row.index(vocabulary.end) + 1 if vocabulary.end in row else len(row))
        return lengths

    def _tensor(self, ids: Sequence[int]) -> Tensor:
        return torch.tensor(ids, device=self._setup.device)


class CTranslate2Sampler(StorySampler):
    has_own_peak = False  # The conversion sets it on a CPU, and torch does not see it on a GPU.

    def _load(self, folder: Path) -> None:
        import ctranslate2
        from tokenizers import Tokenizer

        ctranslate2.set_random_seed(self._sampling.seed)
        self._spell = Tokenizer.from_file(str(folder / "tokenizer.json")).id_to_token
        bart = load_bart(folder, torch.float32)
        bart.config.normalize_before = False  # The converter reads this key of older releases.
        converter = ctranslate2.converters.TransformersConverter(str(folder))
        converter.load_model = lambda *arguments, **options: bart
        with tempfile.TemporaryDirectory() as scratch:
            converter.convert(scratch, force=True)
            self._translator = ctranslate2.Translator(
                scratch,
                device=self._setup.device.type,
                compute_type=COMPUTE_TYPES[self._setup.precision],
                intra_threads=self._setup.threads,
            )

    def _loss(self, story: Story, skipped: int) -> float:
        # It adds the first input and the last label by itself.
        (scored,) = self._translator.score_batch([self._spelt(story.source)], [self._spelt(story.inputs[1:])])
        return -sum(scored.log_probs[skipped:]) / len(scored.log_probs[skipped:])

    def _write(self, sources: Sources) -> list[int]:
        prefix = self._spelt(self._layout.opening[1:])
        results = self._translator.translate_batch(
            [self._spelt(source) for source in sources],
            [prefix] * len(sources),
            max_batch_size=self._batch,
            beam_size=1,
            sampling_topk=0,
            sampling_topp=self._sampling.top_p,
            sampling_temperature=self._sampling.temperature,
            max_decoding_length=self._most + len(prefix),
            return_end_token=True,
        )
        return [len(result.hypotheses[0]) - len(prefix) for result in results]

    def _spelt(self, ids: Sequence[int]) -> list[str]:
        return [str(self._spell(token)) for token in ids]


CASES: dict[str, type[StorySampler]] = {
    "transformers": TransformersSampler,
    "ctranslate2": CTranslate2Sampler,
}
_ROC_TOKENS = 60  # Random weights never end a story, so all are stopped at a real one's length.


def bench_generate(
    model: str | None,
    corpus: Corpus | None,
    cases: Sequence[str],
    *,
    prompts: int,
    batch: int,
    steps: int,
    device: str,
    precision: str,
    compile: bool,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """Without cases, those that can run here."""
    known = [*CASES, CAUSAL]
    check_cases(cases, known)
    if precision == INT8 and compile:
        raise InputError("int8 is not compiled. Drop --compile, or give --precision fp32.")
    if precision == INT8:
        setup = replace(Setup.of("cpu" if device == "auto" else device, "fp32"), precision=INT8)
    else:
        setup = Setup.of(device, precision)
    given = _find(model, may_be_backbone=list(cases) == [CAUSAL]) if model else None
    decoder = given if given and is_decoder_only(given) else None
    needs_bart = f"{model} is a decoder-only model, and the case is for BART." if decoder else ""
    obstacles = {
        "transformers": lambda: needs_bart or _against_transformers(setup),
        "ctranslate2": lambda: needs_bart or _against_ctranslate2(model, setup),
        CAUSAL: lambda: _against_causal(setup, compile, needs_smollm2=bool(corpus and not decoder)),
    }
    skipped = {case: obstacles[case]() for case in cases or known}
    skipped = {case: reason for case, reason in skipped.items() if reason}
    if skipped and (cases or len(skipped) == len(known)):
        raise InputError(" ".join(dict.fromkeys(skipped.values())))
    cases = cases or [case for case in known if case not in skipped]
    if corpus:
        workloads.check_corpus(corpus, "test", ("stories", "books"))
        records = list(islice(cycle(corpus.records("test")), batch + steps * prompts))
    else:
        draws = workloads.generated_draws(workloads.ROC_STORIES, batch + steps * prompts, step=0)
        records = [draw.entry.record for draw in draws]
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        report = share_of(on_progress, len(results), len(cases))
        with tempfile.TemporaryDirectory() as scratch:
            if case == CAUSAL:
                name = model if decoder else SMOLLM2 if corpus else RANDOM_SMOLLM2
                folder = decoder or (find_backbone(SMOLLM2) if corpus else random_smollm2(Path(scratch)))
                figures = bench_causal(folder, records, setup, prompts, batch, report)
            else:
                name = model or workloads.RANDOM_BART_BASE
                folder = given or workloads.random_bart_base(Path(scratch))
                sampling = StoryCard.read(folder).sampling if model else Sampling(max_tokens=_ROC_TOKENS)
                if not sampling.temperature:
                    raise InputError(
                        f"{model} decodes greedily. Name a model whose sampling.temperature is above 0."
                    )
                figures = _bench_bart(case, folder, sampling, records, setup, prompts, batch, compile, report)
        results[case] = {"texts": str(corpus.path) if corpus else "generated", "backbone": name, **figures}
    return setup.summary(
        results,
        backbone="; ".join(dict.fromkeys(case["backbone"] for case in results.values())),
        steps=steps,
        prompts=prompts,
        batch=batch,
        compile=compile,
        skipped=skipped,
    )


def _bench_bart(
    case: str,
    folder: Path,
    sampling: Sampling,
    records: Sequence[Record],
    setup: Setup,
    prompts: int,
    batch: int,
    compile: bool,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """The figures beside the peer at its fastest."""
    positions = Architecture.read(folder / "config.json").max_position_embeddings
    layout = StoryLayout(Vocabulary.read(folder), positions)
    sources = [layout.source(record["prompt"])[0] for record in records]
    rounds = [sources if compile else sources[:batch]]  # To warm up, and to compile every shape.
    rounds += [sources[start : start + prompts] for start in range(batch, len(sources), prompts)]
    ours = partial(CompiledSampler if compile else OurSampler, folder, setup, sampling, batch)
    story = layout.story(records[0]["prompt"], records[0]["sentences"])
    tried: list[dict[str, Any]] = []
    threads = [setup.threads]
    if case == "ctranslate2" and setup.device.type == "cpu" and setup.threads > 1:
        threads.append(1)  # On some machines it is faster so.
    for count in threads:
        peer = partial(CASES[case], folder, replace(setup, threads=count), sampling, batch)
        with Timer(setup, {OURS: ours, STOCK: peer}) as timer:
            figures = {"first_loss": timer.agree("loss", story), "peer_threads": count}
            tried.append(
                timer.run(rounds, "tokens", share_of(on_progress, len(tried), len(threads))) | figures
            )
    return min(tried, key=lambda figures: figures["ratio"])


def _find(model: str, may_be_backbone: bool) -> Path:
    try:
        return find_model(model)
    except InputError:
        if not may_be_backbone:
            raise
    folder = find_backbone(model)
    if not is_decoder_only(folder):
        raise InputError(f"{model} is no decoder-only model. Name one, such as {SMOLLM2}.")
    return folder


def _against_transformers(setup: Setup) -> str:
    """Why the case cannot run here, or nothing."""
    return "transformers has no int8 of its own. Give --precision fp32." if setup.precision == INT8 else ""


def _against_ctranslate2(model: str | None, setup: Setup) -> str:
    if not model:
        return "CTranslate2 needs a model with its whole vocabulary. Name a trained one."
    return why_no_ctranslate2(setup)


def _against_causal(setup: Setup, compile: bool, needs_smollm2: bool) -> str:
    if setup.precision == INT8:
        return "A decoder-only model does not compute in int8. Give --precision fp32."
    if compile:
        return "A decoder-only model decodes uncompiled. Drop --compile."
    try:
        if needs_smollm2:
            find_backbone(SMOLLM2)
    except InputError as error:
        return str(error)
    return ""
