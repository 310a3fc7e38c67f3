"""Where the teacher, the judges and the corpus of a stored evaluation are now. It holds only digests."""

from collections.abc import Iterable
from contextlib import suppress

from longloom.data_shards.corpus import Corpus, Record
from longloom.errors import InputError
from longloom.eval.compare.comparability import same_teacher
from longloom.eval.findings import Findings
from longloom.eval.metrics.definition import settings_of
from longloom.eval.metrics.judged import judge_signatures
from longloom.eval.scoring import needs_teacher
from longloom.storage.hub import TEACHER_FILES, cached_folder
from longloom.storage.identity import is_folder, is_folder_identity, model_identity
from longloom.storage.locations import absolute
from longloom.trainer.recipe import Judges, Recipe
from longloom.trainer.recipe_files import recorded_recipe
from longloom.trainer.run_folder import RunFolder


def _recipe(run: RunFolder) -> Recipe:
    """The human texts and a pretrained model have none."""
    try:
        return recorded_recipe(run)
    except InputError:
        return Recipe()


def scoring_teacher(findings: Findings) -> str:
    """The identity of the teacher of its SR-n, if it has one that names no model of its own."""
    signatures = (own for name, own in findings.signatures.items() if needs_teacher(name))
    return settings_of(next(signatures, "")).get("teacher", "")


def teacher_at_hand(run: RunFolder, findings: Findings) -> str:
    """A name that loads that very teacher without a download, or nothing."""
    identity = scoring_teacher(findings)
    if not identity:
        return ""
    on_the_hub = "" if is_folder_identity(identity) else identity.partition("@")[0]
    for name in filter(None, (_recipe(run).teacher, on_the_hub)):
        if (is_folder(name) or cached_folder(name, TEACHER_FILES)) and same_teacher(
            model_identity(name), identity
        ):
            return name
    return ""


def judge_at_hand(runs: Iterable[tuple[RunFolder, Findings]], aspect: str) -> str | None:
    """The judge that a run's recipe names, if that is the one that scored it."""
    for run, findings in runs:
        path = getattr(_recipe(run).judges, aspect)
        if path and aspect in findings.signatures:
            with suppress(InputError, PermissionError):
                signature = judge_signatures([aspect], Judges(**{aspect: path}))[aspect]
                if findings.signatures[aspect].startswith(f"{aspect}|{signature}"):
                    return path
    return None


def whole_split(runs: Iterable[RunFolder], findings: Findings) -> list[Record]:
    """All the records of the evaluated split, if a run's own corpus is the one that was evaluated."""
    for run in runs:
        data = _recipe(run).data
        with suppress(InputError, PermissionError):
            corpus = Corpus(absolute(data)) if data else None
            if corpus and corpus.fingerprint == findings.settings["corpus"]:
                return list(corpus.records(findings.settings["split"]))
    return []
