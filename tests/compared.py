"""Evaluations of made-up texts, and run folders that hold them. Nothing is trained."""

import random

from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.findings import Findings, digest_of_texts
from longloom.eval.scoring import score_texts
from longloom.eval.translation_scoring import score_translations
from longloom.trainer.run_folder import RunFolder

BART = "50265-973441"
HOSTILE = [
    "<script>document.title='ran'</script>",
    "=1+1",
    r"\input{/no/such/file}",
    "a | b & c",
    r"$x$ $\nosuch$",
    "[MALE] *one* `two`",
    "_first\nsecond\x1b[31m",
    "Δ=0.1 ~50% #2 ü 故事",
]


def _words(draw, count):
    return " ".join(f"w{draw.randrange(40)}" for _ in range(count))


def _settings(split, size, **own):
    return {"corpus": "c0ffee", "split": split, "records": size, **own}


def story_findings(
    seed=0,
    *,
    repeats=0.2,
    loss=2.0,
    size=30,
    split="test",
    step=20,
    vocabulary=BART,
    teacher="mini",
    top_p=0.9,
    ending="",
):
    """About `repeats` of the stories say their first sentence twice. Without a `loss` there is no ppl."""
    given, draw = random.Random(split), random.Random(seed)
    samples = []
    for _ in range(size):
        first = _words(draw, 5)
        text = f"{first} . {first if draw.random() < repeats else _words(draw, 5)} .{ending}"
        samples.append({"prompt": _words(given, 4) + ending, "text": text, "reference": _words(given, 12)})
    references = [[sample["reference"]] for sample in samples]
    scores = score_texts([sample["text"] for sample in samples], ["b-1,lr-2,d-4"], references=references)

    add = scores.measure
    add("sr-1", [[draw.uniform(0.4, 0.8), 1] for _ in samples], f"teacher:{teacher}")
    add("order", [[draw.uniform(0.5, 1), 1] for _ in samples], "judge:0123|accuracy:0.812")
    if loss:
        add("ppl", [[12 * draw.gauss(loss, 0.1), 12] for _ in samples], f"vocabulary:{vocabulary}")
    sampling = {"top_p": top_p, "seed": seed}
    findings = Findings(step, _settings(split, size, sampling=sampling, teacher=teacher), samples=samples)
    findings.test_set = digest_of_texts(references)
    findings.add(scores)
    return findings


def translation_findings(seed=0, *, errors=0.2, sentences=3, penalty=0.0):
    given, draw = random.Random(0), random.Random(seed + 1)
    samples = []
    for _ in range(8):
        target = [_words(given, 8) for _ in range(sentences)]
        written = [" ".join("x" if draw.random() < errors else w for w in line.split()) for line in target]
        samples.append({"source": [s.upper() for s in target], "target": target, "translation": written})
    findings = Findings(20, _settings("val", 8, decoding={"end_penalty": penalty}), samples=samples)
    references = [[sample["target"]] for sample in samples]
    findings.add(score_translations([s["translation"] for s in samples], references, ["bleu"]))
    return findings


def curve(seed=0, term="loss_lm"):
    """The total has an auxiliary term, and the best validation loss is at step 20 of 30."""
    lines = [{"step": step, "loss": 90 + 1 / step, term: 2 + 1 / (step + seed)} for step in range(1, 31)]
    losses = {10: 2.5, 20: 2.1, 30: 2.2}
    return lines + [
        {"step": step, "val_loss": 90 + loss, f"val_{term}": loss} for step, loss in losses.items()
    ]


def entry(name, seed=0, **changes):
    return ComparedRun(name, story_findings(seed, **changes), curve(seed))


def run_folder(path, seed=0, **labelled):
    """`labelled` holds its evaluations by label, and `own` is the run's own. The default is one on test."""
    run = RunFolder(path)
    run.path.mkdir(parents=True)
    for line in curve(seed):
        run.metrics.append(line)
    for label, findings in (labelled or {"test-30": story_findings(seed)}).items():
        findings.store(run, "" if label.startswith("own") else label)
    return run
