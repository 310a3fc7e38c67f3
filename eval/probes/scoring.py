"""A model's losses on a probe set, and the figures that follow from them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from longloom.eval.analyses import PROBE, Analysis, flattened
from longloom.eval.findings import digest
from longloom.eval.metrics.definition import Rows
from longloom.eval.metrics.perplexity import story_loss
from longloom.eval.probes.probe_set import COHERENT, METRICS, ProbeExample, ProbeSet, as_findings
from longloom.eval.significance import estimate, paired_test
from longloom.trainer.tasks.hint.storyteller import Storyteller

_Text = tuple[str, ...]
"""A prompt and its sentences."""


def score_set(
    teller: Storyteller, probes: ProbeSet, batch: int, report: Callable[[float, float], None]
) -> Analysis:
    losses, truncated = _losses(teller, probes.kept, batch, report)
    rows, aspects = {}, {}
    for aspect in probes.settings["aspects"]:
        own = [example for example in probes.examples if example.aspect == aspect]
        kept = [example for example in own if example.kind != COHERENT and example.is_kept]
        edited = [example for example in kept if _is_in_window(teller, example)]
        rows[aspect] = found = {
            "coherent": [losses[e.prompt, *e.original] for e in own if e.kind == COHERENT],
            "incoherent": [losses[e.prompt, *(e.perturbed or ())] for e in edited],
            "original": [losses[e.prompt, *e.original] for e in edited],
        }
        found["preference"] = [
            [_prefers(*pair), 1] for pair in zip(found["original"], found["incoherent"], strict=True)
        ]
        counts = {"filtered": sum(not e.is_kept for e in own), "cut_off": len(kept) - len(edited)}
        aspects[aspect] = _figures(found, edited) | counts | {"missing": _missing(found, **counts)}
    layout, settings = teller.layout, probes.settings
    signature = f"ppl|vocabulary:{layout.vocabulary.name}|markers:no|max_tokens:{layout.max_tokens}"
    signature += f"|precision:{teller.precision}"
    if any(own["cut_off"] for own in aspects.values()):
        signature += "|edits:in the window"
    content = {"aspects": aspects, "settings": settings, "signature": signature, "truncated": truncated}
    label = label_of(teller, probes)
    return Analysis(
        PROBE,
        teller.card.step,
        label,
        probes.digest,
        flattened(aspects),
        content | {"rows": rows},
    )


def label_of(teller: Storyteller, probes: ProbeSet) -> str:
    settings = probes.settings
    name = digest([probes.digest, settings, teller.precision])
    return f"probe-{settings['split']}-{settings['records']}-{name}"


def _losses(
    teller: Storyteller, examples: Sequence[ProbeExample], batch: int, report: Callable[[float, float], None]
) -> tuple[dict[_Text, list[float]], int]:
    """The summed loss and the tokens of each different text, and the number that were cut."""
    stories = ((e.prompt, story) for e in examples for story in (e.original, e.perturbed) if story)
    texts = list(dict.fromkeys((prompt, *story) for prompt, story in stories))
    losses: dict[_Text, list[float]] = {}
    truncated = 0
    for start in range(0, len(texts), batch):
        part = texts[start : start + batch]
        read = [teller.layout.story(prompt, sentences) for prompt, *sentences in part]
        for text, story, states in zip(part, read, teller.states(read), strict=True):
            with teller.inference():
                losses[text] = list(story_loss(teller.model.body.output, states, story))
            truncated += story.truncated
        report(len(losses), len(texts))
    return losses, truncated


def _is_in_window(teller: Storyteller, example: ProbeExample) -> bool:
    """Whether the model reads any of the edit. If not, it can have no preference."""
    original = teller.layout.story(example.prompt, example.original)
    if not original.truncated:
        return True
    return original.labels != teller.layout.story(example.prompt, example.perturbed or ()).labels


def _missing(rows: dict[str, Rows], filtered: int, cut_off: int) -> dict[str, str]:
    """Of each figure that is None, why."""
    missing = {}
    if not rows["coherent"]:
        missing["coherent_ppl"] = "No story is selected as it was written."
    if not rows["incoherent"]:
        reason = "No story allows an edit."
        if filtered or cut_off:
            reason = f"No edit is left: {filtered} are ungrammatical, and {cut_off} lie beyond the window."
        missing |= dict.fromkeys(("incoherent_ppl", "original_ppl", "prefers_original"), reason)
    return missing


def _prefers(original: Sequence[float], perturbed: Sequence[float]) -> float:
    """By the loss a token, or else the shorter text would win. A tie counts half."""
    ours, theirs = original[0] / original[1], perturbed[0] / perturbed[1]
    return 0.5 if math.isclose(ours, theirs, rel_tol=1e-5) else float(ours < theirs)


def _figures(rows: dict[str, Rows], edited: Sequence[ProbeExample]) -> dict[str, Any]:
    figures: dict[str, Any] = {"count": len(edited), "coherent_count": len(rows["coherent"]), "intervals": {}}
    for measure, metric in METRICS.items():
        name = f"{measure}_ppl" if metric == "ppl" else "prefers_original"
        found = estimate(metric, [as_findings(measure, rows[measure])]) if rows[measure] else None
        figures[name] = found and found.value
        if found and found.low is not None:
            figures["intervals"][name] = [found.low, found.high]
    sides = ([as_findings(measure, rows[measure])] for measure in ("incoherent", "original"))
    gap = paired_test("ppl", *sides) if edited else None
    counts = Counter(example.kind for example in edited)
    wins: dict[str, float] = {}
    for example, (win, _) in zip(edited, rows["preference"], strict=True):
        wins[example.kind] = wins.get(example.kind, 0) + win
    kinds = {kind: {"count": n, "prefers_original": wins[kind] / n} for kind, n in sorted(counts.items())}
    return figures | {"p": gap and gap.p, "kinds": kinds}
