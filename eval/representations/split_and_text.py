"""The analysis of a split, and of one text."""

from collections.abc import Callable, Sequence

import numpy as np

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.teacher import load_teacher, teacher_identity
from longloom.errors import InputError
from longloom.eval.analyses import REPRESENTATIONS, TEXT, Analysis, flattened
from longloom.eval.findings import digest, digest_of_texts
from longloom.eval.representations.similarities import TextSimilarities, measure
from longloom.eval.representations.z_scores import Norms, of_split, of_text
from longloom.storage.identity import mark_of
from longloom.trainer.tasks.hint.storyteller import Storyteller


def analyse_split(
    teller: Storyteller,
    corpus: Corpus,
    split: str,
    limit: int | None,
    teacher_name: str,
    report: Callable[[float], None],
) -> tuple[Analysis, Norms]:
    teacher = load_teacher(teacher_name, str(teller.device))
    records = list(corpus.records(split, limit))
    texts: list[TextSimilarities] = []
    cosines = []
    for done, record in enumerate(records, 1):
        text = measure(teller, record["prompt"], record["sentences"])
        if len(text.swaps["state"]):
            vectors = teacher.embed(text.sentences)
            texts.append(text)
            cosines.append((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)])
        report(done)
    if not texts:
        raise InputError(
            f"None of the {len(records)} {split} records of {corpus.path} has two sentences that fit the "
            "model's window. Choose another --split, or raise --limit."
        )
    norms = Norms.of(texts)
    figures = of_split(texts, cosines, norms)
    figures["counts"]["texts_of_one_sentence"] = len(records) - len(texts)
    identity = teacher_identity(teacher_name)
    subject = digest_of_texts(
        [mark_of(identity), *((record["prompt"], record["sentences"]) for record in records)]
    )
    label = f"analyse-{split}-{len(records)}-{digest([subject, teller.precision])}"
    content = figures | {"split": split, "teacher": identity, "precision": teller.precision}
    return Analysis(REPRESENTATIONS, teller.card.step, label, subject, flattened(figures), content), norms


def analyse_text(
    teller: Storyteller, prompt: str, sentences: Sequence[str], split: tuple[Analysis, Norms] | None
) -> Analysis:
    """The text is ordinary prose. Its z-scores are against the split, or else against itself."""
    conventions = teller.card.conventions
    text = measure(teller, conventions.apply(prompt)[0], conventions.restyle(sentences)[0])
    if text.is_cut:
        raise InputError(
            f"The story or its prompt is longer than the model's {teller.layout.max_tokens} tokens. "
            f"{len(text.sentences)} of its {len(sentences)} sentences fit. Give a shorter one."
        )
    population = (
        "{counts[texts]} texts of the {split} split".format(**split[0].content)
        if split
        else "this text alone"
    )
    figures = of_text(text, split[1] if split else Norms.of([text]))
    figures |= {"prompt": prompt, "sentences": list(sentences), "population": population}
    subject = digest_of_texts([prompt, *sentences])
    label = f"text-{digest([subject, split and split[0].label, teller.precision])}"
    return Analysis(TEXT, teller.card.step, label, subject, {}, figures)
