"""Evaluating a stored model on request, and adding the result to its run's record."""

from typing import Any

from longloom.data_shards.corpus.in_use import reading
from longloom.eval.compare.comparability import same_setting
from longloom.eval.evaluators.request import Request, evaluate_here
from longloom.eval.findings import Findings, digest
from longloom.launch.ray.actors import Actors
from longloom.launch.ray.cluster import ray_cluster
from longloom.launch.resources import (
    NO_CLUSTER,
    check_local_request,
    cluster_address,
    refuse_actors_without_cluster,
)
from longloom.launch.tracking.run_record import RunRecord
from longloom.progress import progress, waiting
from longloom.storage.identity import is_folder_identity, mark_of, model_identity
from longloom.trainer.record.card import Card
from longloom.trainer.run_folder import RunFolder


def evaluate(request: Request, actors: int, address: str | None = None, gpus: float = 0) -> Findings:
    """In Ray actors, or in this process if there are to be none."""
    if address == NO_CLUSTER:
        refuse_actors_without_cluster(actors)
        actors = 0
    with waiting("Checking the corpus and the model"):
        request.check()
        if not actors or cluster_address(address) is None:
            check_local_request(0, None, actors, request.device, gpus)
        record = RunRecord.of_model(request.model)
        label = _label(request, record.run) if record else ""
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


def _label(request: Request, run: RunFolder) -> str:
    """Such as `test-500`, with a digest at the end unless the settings are the run's own."""
    card = Card.read(request.model)
    label = f"{request.split}-{request.size}"
    if request.left_out:
        label += "-unseen"
    keys = request.setting_keys
    settings = request.settings()
    judges = settings.get("judges", {})

    def values(origin: Request | Card, precision: str) -> tuple[Any, ...]:
        own = {key: getattr(origin, key) for key in keys}
        if "teacher" in own:
            own["teacher"] = _teacher_name(own["teacher"])
        return *own.values(), precision

    def clashes(other: dict[str, Any]) -> bool:
        return any(not same_setting(key, other[key], settings[key]) for key in keys) or any(
            judges.get(aspect, judge) != judge for aspect, judge in other.get("judges", {}).items()
        )

    used = request.corpus.fingerprint, *values(request, request.precision)
    candidates = [f"{label}-{digest(repr((*used, *sorted(judges.values()))))}"]
    if used == (card.corpus_fingerprint, *values(card, "auto")):
        candidates.insert(0, label)
    # Tuning again changes the model's own settings, and MLflow takes no second value for a name and step.
    taken = {
        found["label"]
        for _, found in run.stored_evaluations()
        if found["step"] == request.step and found["label"] in candidates and clashes(found["settings"])
    }
    return next((name for name in candidates if name not in taken), f"{label}-{digest(settings)}")


def _teacher_name(teacher: str) -> str:
    """The same wherever a folder lies, and whether or not a name on the hub has its commit."""
    identity = model_identity(teacher)
    return mark_of(identity) if is_folder_identity(identity) else identity.partition("@")[0]
