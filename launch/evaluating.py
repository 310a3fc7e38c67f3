"""Evaluating a stored model on request, and adding the result to its run's record."""

from typing import Any

from longloom.data_shards.corpus_readers import reading
from longloom.data_shards.identity import mark_of, model_identity
from longloom.eval.comparability import same_setting
from longloom.eval.findings import Findings, digest
from longloom.eval.request import Request, evaluate_here
from longloom.launch.actors import Actors
from longloom.launch.cluster import check_local_request, cluster_address, ray_cluster
from longloom.launch.output import progress
from longloom.launch.run_record import RunRecord
from longloom.launch.spinner import waiting
from longloom.trainer.models.card import Card
from longloom.trainer.run_folder import RunFolder


def evaluate(request: Request, actors: int, address: str | None = None, gpus: float = 0) -> Findings:
    """In Ray actors, or in this process if there are to be none."""
    with waiting("Checking the corpus and the model"):
        request.check()
        if not actors or cluster_address(address) is None:
            check_local_request(0, None, actors, request.device, gpus)
        record = RunRecord.of_model(request.model)
        label = _label(request, record.run if record else None)
    with reading(request.corpus.path), progress("Evaluating", request.size) as update:
        if actors:
            with ray_cluster(address) as cluster:
                cluster.check_capacity(0, 1, False, actors, gpus)
                with Actors(actors, cluster.threads(actors), gpus) as pool:
                    findings = pool.evaluate(request, update)
        else:
            findings = evaluate_here(request, update)
    if record:
        findings.store(record.run, label)
        record.send()
    return findings


def _label(request: Request, run: RunFolder | None) -> str:
    """Such as `test-500`, with a digest at the end unless the settings are the run's own."""
    card, label = Card.read(request.model), f"{request.split}-{request.size}"
    if request.left_out:
        label += "-unseen"
    keys, settings = request.setting_keys, request.settings()
    used = {key: _comparable(key, getattr(request, key)) for key in keys}
    is_own = (request.corpus.fingerprint, request.precision) == (card.corpus_fingerprint, "auto") and all(
        used[key] == _comparable(key, getattr(card, key)) for key in keys
    )
    judges = settings.get("judges", {})

    def clashes(other: dict[str, Any]) -> bool:
        return any(not same_setting(key, other[key], settings[key]) for key in keys) or any(
            judges.get(aspect, judge) != judge for aspect, judge in other.get("judges", {}).items()
        )

    # Tuning again changes the model's own settings, and MLflow takes no second value for a name and step.
    is_taken = any(
        (found["label"], found["step"]) == (label, request.step) and clashes(found["settings"])
        for _, found in (run.stored_evaluations() if run else ())
    )
    if is_own and not is_taken:
        return label
    parts = request.corpus.fingerprint, *used.values(), request.precision, *sorted(judges.values())
    return f"{label}-{digest(repr(parts))}"


def _comparable(key: str, value: Any) -> Any:
    """A teacher is the same wherever it lies."""
    return mark_of(model_identity(value)) if key == "teacher" else value
