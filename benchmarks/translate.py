"""`bench translate`: a pretrained translator, from text to text, beside `transformers` and CTranslate2.

Our side is what `longloom translate` runs, without context. The peers get the same token ids, the same beam
and a length penalty of 1. CTranslate2 stops a search by a rule of its own, so a few translations differ.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from longloom.benchmarks.peers.ctranslate2_translator import why_no_ctranslate2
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
from longloom.benchmarks.workloads import check_corpus
from longloom.data_shards.corpus import PARALLEL, Corpus
from longloom.data_shards.text.sentences import split_sentences
from longloom.errors import InputError, RunError
from longloom.eval.translation_scoring import score_translations
from longloom.trainer.hardware import choose_device
from longloom.trainer.recipe import INT8
from longloom.trainer.tasks.pretrained_translation.opening import (
    find_pretrained,
    is_pretrained,
    open_translator,
    stock_family,
)

TRANSFORMERS, CTRANSLATE2 = CASES = "transformers", "ctranslate2"
_BATCHES = {"cpu": (16, 32, 64), "cuda": (64, 256, 1024)}
_WARM_UP = 4  # Sentences.
_LEAST_CHRF = {"fp32": 90, "bf16": 80, INT8: 80}  # Of one side's translations against the other's.
_WHO = ("the mayor", "my neighbour", "a young doctor", "the government", "our team", "the old farmer")
_WHAT = ("opened a school", "sold the house", "rejected the plan", "wrote a long letter", "found the money")
_WHEN = ("", " on Monday", " last year", " after the election", " in a small town near the border")
_JOINTS = (" because ", ", although ", ", and ", ", while ")


class Side(ABC):
    has_own_peak = True

    def __init__(self) -> None:
        self._written: dict[str, str] = {}

    @abstractmethod
    def translate(self, sentences: Sequence[str]) -> list[str]: ...

    def measure(self, work: Sequence[str]) -> Measurement:
        self._written.update(zip(work, self.translate(work), strict=True))
        return Measurement(len(work), peak_bytes=None if self.has_own_peak else 0)

    def written(self, sentences: Sequence[str]) -> list[str]:
        """The translations that were timed."""
        return [self._written[sentence] for sentence in sentences]


class OurSide(Side):
    def __init__(self, folder: Path, languages: str, setup: Setup, beam: int) -> None:
        super().__init__()
        options: dict[str, Any] = {"device": setup.device.type, "precision": setup.precision}
        self._translator, self._beam = open_translator(str(folder), languages=languages, **options), beam

    def translate(self, sentences: Sequence[str]) -> list[str]:
        options = {"beam": self._beam, "length_penalty": 1.0, "context": 0}
        return self._translator.translate_documents([sentences], **options)[0].sentences


class PeerSide(Side):
    def __init__(self, case: str, folder: Path, languages: str, setup: Setup, beam: int) -> None:
        from longloom.benchmarks.peers.pretrained_translators import CTranslate2Peer, TransformersPeer

        super().__init__()
        self._family = stock_family(folder, languages)
        kind = TransformersPeer if case == TRANSFORMERS else CTranslate2Peer
        self._peer = kind(folder, self._family, setup, beam)
        self.has_own_peak = case == TRANSFORMERS  # CTranslate2's conversion would set it.

    def tune(self, work: Sequence[str], batches: Sequence[int]) -> dict[str, float]:
        """Take the fastest settings. Returns each one's sentences a second, or 0 if it has no rival."""
        choices = self._peer.choices(sorted({min(batch, len(work)) for batch in batches}))
        speeds = dict.fromkeys(choices, 0.0)
        for settings in choices if len(choices) > 1 else ():
            self._peer.prepare(settings)
            self.translate([min(work, key=len)])
            started = time.perf_counter()
            self.translate(work)
            speeds[settings] = len(work) / (time.perf_counter() - started)
        self._peer.prepare(max(speeds, key=speeds.__getitem__))
        return {str(settings): speed for settings, speed in speeds.items()}

    def translate(self, sentences: Sequence[str]) -> list[str]:
        family = self._family
        found = self._peer.translate([family.source([sentence]) for sentence in sentences])
        gaps = map(family.source_spelling.gaps, sentences)
        return [family.target_spelling.decode_filling(*own)[0] for own in zip(found, gaps, strict=True)]


def generated_sentences(count: int) -> list[str]:
    """English, of one to four clauses."""
    random = np.random.default_rng(0)

    def sentence() -> str:
        text = ""
        for clause in range(random.integers(1, 5)):
            joint, who, what, when = map(random.choice, (_JOINTS, _WHO, _WHAT, _WHEN))
            text += f"{joint if clause else ''}{who} {what}{when}"
        return f"{text[0].upper()}{text[1:]}."

    return [sentence() for _ in range(count)]


def validation_pairs(corpus: Corpus, language: str, count: int) -> list[tuple[str, str]]:
    """Drawn at random from the segments that are one sentence, as only our side would split the others."""
    check_corpus(corpus, "val", (PARALLEL,))
    pairs = [
        (source.strip(), target)
        for record in corpus.records("val")
        for source, target in zip(record["source"], record["target"], strict=True)
        if len(split_sentences(source, language)) == 1
    ]
    if not pairs:
        raise InputError(f"{corpus.path} has no single sentence in its val split. Give another corpus.")
    return [pairs[index] for index in np.resize(np.random.default_rng(0).permutation(len(pairs)), count)]


def bench_translate(
    model: str,
    corpus: Corpus | None,
    cases: Sequence[str],
    *,
    languages: str | None,
    beam: int,
    sentences: int,
    batches: Sequence[int],
    steps: int,
    device: str,
    precision: str,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """Without cases, those that can run here. Without batches, the peers try the device's usual sizes."""
    check_cases(cases, CASES)
    if precision == INT8:
        setup = replace(Setup.of("cpu" if device == "auto" else device, "fp32"), precision=INT8)
    else:
        is_open = precision == "auto" and choose_device(device).type == "cpu"
        setup = Setup.of(device, "fp32" if is_open else precision)  # There the peers share no other.
    no_int8 = "transformers has no int8 of its own. Give --precision fp32." if precision == INT8 else ""
    obstacles = {TRANSFORMERS: no_int8, CTRANSLATE2: why_no_ctranslate2(setup)}
    skipped = {case: obstacles[case] for case in cases or CASES if obstacles[case]}
    if skipped and (cases or len(skipped) == len(CASES)):
        raise InputError(" ".join(skipped.values()))
    if not is_pretrained(model):
        raise InputError(f"{model} is no pretrained translator. Name one, such as google-t5/t5-small.")
    folder = find_pretrained(model)
    languages = languages or "-".join(corpus.languages if corpus else []) or "en-de"
    family = stock_family(folder, languages)
    if not family.config.is_encoder_decoder:
        raise InputError(f"{model} is a chat model. Name an encoder-decoder, such as google-t5/t5-small.")

    count, references = steps * sentences, []
    if corpus:
        sources, references = map(
            list, zip(*validation_pairs(corpus, family.languages[0], count), strict=True)
        )
    elif family.languages[0] == "en":
        sources = generated_sentences(count)
    else:
        raise InputError(f"The generated sentences are English. Name a corpus for {languages}.")
    rounds = [sources[first : first + sentences] for first in range(0, count, sentences)]

    results: dict[str, dict[str, Any]] = {}
    cases = [case for case in cases or CASES if case not in skipped]
    for case in cases:
        given = folder, languages, setup, beam
        with Timer(setup, {OURS: partial(OurSide, *given), STOCK: partial(PeerSide, case, *given)}) as timer:
            tried: Any = timer.ask(STOCK, "tune", rounds[0], batches or _BATCHES[setup.device.type])
            report = share_of(on_progress, len(results), len(cases))
            figures = timer.run([sources[:_WARM_UP], *rounds], "sentences", report)
            written: Any = {side: timer.ask(side, "written", sources) for side in (OURS, STOCK)}
        figures |= compare_outputs(written, references, family.languages[1], setup.precision)
        note = (
            f"{figures['same']:.0%} of the translations are the same. "
            f"The peer's fastest of {len(tried)} setting(s): {max(tried, key=tried.get)}."
        )
        texts = str(corpus.path) if corpus else "generated"
        results[case] = figures | {"texts": texts, "peer_settings": tried, "note": note}
    backbone = f"{model}, with a beam of {beam}."
    return setup.summary(
        results, backbone=backbone, beam=beam, steps=steps, sentences=sentences, skipped=skipped
    )


def compare_outputs(
    written: dict[str, list[str]], references: Sequence[str], language: str, precision: str
) -> dict[str, Any]:
    """Speeds mean nothing unless both sides write much the same."""

    def score(metric: str, texts: Sequence[str], wanted: Sequence[str]) -> float:
        found = score_translations([texts], [[wanted]], [metric], language=language, intervals=False)
        return found.metrics[metric] or 0.0

    likeness = score("chrf", written[OURS], written[STOCK])
    if likeness < _LEAST_CHRF[precision]:
        raise RunError(
            f"The sides' translations differ (chrF {likeness:.0f}), so their speeds do not compare."
        )
    same = np.mean([ours == stock for ours, stock in zip(written[OURS], written[STOCK], strict=True)])
    figures: dict[str, Any] = {"same": float(same), "chrf_between_sides": likeness}
    if references:
        figures["bleu"] = {side: score("bleu", texts, references) for side, texts in written.items()}
    return figures
