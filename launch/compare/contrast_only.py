"""Comparing on a contrastive test alone, which needs no evaluation."""

from collections.abc import Sequence

from longloom.errors import InputError
from longloom.eval.analyses import CONTRAST, Analysis, read_analyses
from longloom.eval.compare.added_columns import most_shared_test
from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.contrast.tables import as_findings
from longloom.launch.compare.evaluations import best_step
from longloom.launch.compare.reports import NamedRun
from longloom.trainer.run_folder import RunFolder


def is_contrast_only(sources: Sequence[NamedRun], metrics: Sequence[str] | None) -> bool:
    """If that is all that is asked for, or all that some run has. A study names its evaluations itself."""
    if all(source.evaluation for source in sources):
        return False
    if metrics is not None:
        return [name.casefold() for name in metrics] == [CONTRAST]
    return any(not any(source.run.stored_evaluations()) and _results(source.run) for source in sources)


def contrast_entries(sources: Sequence[NamedRun]) -> list[ComparedRun]:
    """Each with the most context that it has been tested with."""
    results = [_results(source.run) for source in sources]
    test = most_shared_test(results)
    entries = []
    for source, every in zip(sources, results, strict=True):
        own = [result for result in every if result.subject == test]
        if not own:
            raise InputError(
                f"'{source.name}' has no result on the same contrastive test as the others. Run `longloom "
                "contrast` for each, with the same files and --limit."
            )
        fullest = max(own, key=lambda result: result.content["context"])
        entries.append(ComparedRun(source.name, as_findings(fullest), source.run.metrics.read(), own))
    return entries


def _results(run: RunFolder) -> list[Analysis]:
    steps = [stored["step"] for _, stored in run.stored_analyses() if stored["kind"] == CONTRAST]
    found = read_analyses(run, best_step(run, steps)) if steps else []
    return [analysis for analysis in found if analysis.kind == CONTRAST]
