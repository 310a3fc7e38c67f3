"""How much memory a run needs on each device, and which keys would make it fit.

There are two figures. The estimate is fitted to measured peaks on CPUs. The floor counts only tensors that
must exist at the same moment, and it alone can refuse a run.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

from longloom.errors import InputError
from longloom.plugins import is_import_path
from longloom.trainer.backbones.deferred import LARGE
from longloom.trainer.backbones.output_layer import LOGITS_IN_A_CHUNK
from longloom.trainer.backbones.packing import within_budget
from longloom.trainer.footprint import Footprint, HasFootprint, Network
from longloom.trainer.optimizers import MOMENTS
from longloom.trainer.plan import Plan
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.task import training_stream

log = logging.getLogger(__name__)

Lengths = tuple[int, int]

_TOKENS_SAMPLED, _TEXTS_SAMPLED, _STEPS_SAMPLED = 40_000, 256, 16
_SMALL = 3e9  # Any node has as much.
_COMFORTABLE = 0.9  # Of a device's memory.
_PROCESS = 0.6e9  # Python with torch, DeepSpeed and a tokenizer.
_RAY = 1.0e9  # Its own processes, and the command's.
_CUDA = 1.0e9  # Its context, kernels and NCCL's buffers. Not measured.
# The values that wait for the backward pass, for each of a stack's features.
_KEPT, _SURELY_KEPT = 1.15, 0.35
_GAPS = {"cpu": 1.25, "cuda": 1.15}  # What an allocator holds, for each byte that comes and goes.
_SUGGESTED_RANK, _SMALLEST_WINDOW = 16, 128


@dataclass(frozen=True)
class Machine:
    """Where workers run. A memory that is not known is None, and then nothing is held against it."""

    device: str
    workers: int = 1
    """Those that share its main memory."""
    memory: int | None = None
    swap: float = 0
    gpu_memory: int | None = None
    worker_choices: Sequence[int] = ()
    """The numbers of workers that the user could ask for."""
    nodes: int = 1
    """Over which they would be spread."""
    has_ray: bool = False
    has_actors: bool = False
    """Whether checkpoints are evaluated there during training."""


class Need(NamedTuple):
    parts: dict[str, float]
    """Bytes, on one GPU or in a machine's main memory."""
    floor: float

    @property
    def total(self) -> float:
        return sum(self.parts.values())


class Estimator:
    def __init__(self, plan: Plan, footprint: Footprint, machine: Machine) -> None:
        self._plan, self._footprint, self.machine = plan, footprint, machine
        self._steps = list(self._sample())

    def _sample(self) -> Iterator[list[Lengths]]:
        """The first worker's next records. A run's first step has no moments yet, and is passed over."""
        recipe = self._plan.recipe
        stream = training_stream(recipe, self._plan.corpus)
        first = min(max(self._plan.start.step + 1, 2), recipe.last_step)
        tokens = texts = 0
        for step in range(first, min(first + _STEPS_SAMPLED, recipe.last_step + 1)):
            found = []
            for draw in stream.draws(step, 0, recipe.workers):
                found.append(self._footprint.lengths(draw))
                tokens, texts = tokens + sum(found[-1]), texts + 1
                if tokens > _TOKENS_SAMPLED or texts == _TEXTS_SAMPLED:
                    yield found
                    return
            yield found

    def needs(self, recipe: Recipe) -> dict[str, Need]:
        """By `cpu` for a machine's main memory, and by `cuda` for a GPU."""
        machine = self.machine
        workers = machine.workers
        if recipe.workers != self._plan.recipe.workers:
            workers = math.ceil(recipe.workers / machine.nodes)
        (state, floors), offloaded = self._state(recipe), self._offloaded(recipe)
        own = {name: size for name, size in state.items() if name not in offloaded} | self._passes(recipe)
        lasting = sum(size for name, size in floors.items() if name not in {*offloaded, "gradients"})
        gradients = 0 if "gradients" in offloaded else floors["gradients"]
        activations = self._floor_of_activations(recipe)
        if recipe.last_step == 1:  # Its moments come only after its activations have gone.
            activations -= workers * floors["optimizer"]
        actors = recipe.evaluation.actors if machine.has_actors else 0
        programs = {"programs": workers * _PROCESS + (_RAY if machine.has_ray else 0)}
        if machine.device == "cpu":
            parts = {name: workers * size for name, size in own.items()} | {
                "evaluation": actors * self._actor()
            }
            return {"cpu": Need(parts | programs, workers * lasting + max(workers * gradients, activations))}
        sharing = self._actor() if actors and not recipe.evaluation.gpus else 0
        floor = lasting + max(gradients, activations)
        found = {"cuda": Need(own | {"evaluation": sharing, "CUDA": _CUDA}, floor)}
        if offloaded:
            parts = {name: workers * size for name, size in state.items() if name in offloaded}
            found["cpu"] = Need(
                parts | programs, workers * sum(floors[name] for name in offloaded - {"gradients"})
            )
        return found

    def _offloaded(self, recipe: Recipe) -> set[str]:
        """The parts that the user's DeepSpeed settings move from a GPU to main memory."""
        settings = self._plan.deepspeed.get("zero_optimization", {}) if self.machine.device == "cuda" else {}
        parts = set()
        if "device" in settings.get("offload_optimizer", {}):
            parts |= {"optimizer", "gradients"} if recipe.zero > 1 else {"optimizer"}
        if "device" in settings.get("offload_param", {}):
            parts.add("weights")
        return parts

    def _counts(self, recipe: Recipe) -> tuple[int, int]:
        """The trained parameters, and the frozen ones."""
        network, copies = self._footprint.network, self._footprint.copies
        if recipe.lora.rank:
            return copies * recipe.lora.rank * network.adapter_features, copies * network.parameters
        return copies * (network.parameters - network.frozen), copies * network.frozen

    def _state(self, recipe: Recipe) -> tuple[dict[str, float], dict[str, float]]:
        """A worker's bytes that do not depend on the batch: the estimates, and the floors."""
        network, workers, stage = self._footprint.network, recipe.workers, recipe.zero
        trained, frozen = self._counts(recipe)
        whole, share = 4 * trained, 4 * trained / workers
        halved = max(frozen - network.stacked, 0) if recipe.weights == "bf16" else 0
        weights = whole + 4 * frozen - 2 * halved
        moments = len(MOMENTS[recipe.optimizer]) * (share if stage else whole)
        replicated = 0
        if recipe.optimizer == "muon":  # One state for each matrix, and Adam's two for the rest.
            replicated = (
                whole if recipe.lora.rank else 2 * whole - 4 * self._footprint.copies * network.linear
            )
        floors = {
            "weights": weights / workers if stage == 3 else weights,
            "gradients": share if stage else whole,
            "optimizer": moments,
            "Muon": whole if replicated else 0,
        }
        state = floors | {"Muon": replicated}
        bucket = 4 * min(50e6, 2 * trained)
        if stage:  # ZeRO updates a copy of its share of the weights, from a copy of their gradients.
            state["optimizer"] += share
            state["gradients"] = {1: whole + share, 2: 2 * share, 3: share}[stage]
        if stage == 3:
            live = min(1e9, (trained + frozen) / workers / 4) + 2 * network.largest
            state["buffers"] = live * weights / (trained + frozen) + 3 * min(bucket, share / 8)
        else:
            state["buffers"] = bucket if stage else min(whole, 2e9) * (workers > 1)
        return state, floors

    def _passes(self, recipe: Recipe) -> dict[str, float]:
        """A worker's bytes for its largest micro-batch."""
        footprint, device = self._footprint, self.machine.device
        network = footprint.network
        value = 2 if recipe.precision == "bf16" else 4
        most = min(recipe.micro_batch or recipe.batch, math.ceil(recipe.batch / recipe.workers))
        seen = [lengths for step in self._steps for lengths in step] or [(0, 0)]
        if recipe.max_tokens < self._plan.recipe.max_tokens:
            seen = [(min(a, recipe.max_tokens), min(b, recipe.max_tokens)) for a, b in seen]
        ring = seen * math.ceil(most / len(seen))
        runs = within_budget(ring, sum, footprint.token_budget or 1 << 62, most)
        largest = max(runs, key=lambda run: sum(map(sum, run))) * (1 + footprint.negatives)
        if network.is_padded:
            largest = [(max(a for a, _ in largest), max(b for _, b in largest))] * len(largest)

        # In bf16, each layer still keeps its residual stream in fp32.
        features, inputs, layer = _values(network, largest)
        kept = _KEPT * value * features + (8 * inputs if value == 2 else 0)
        if device == "cpu":  # Its fused kernel has no dropout, so weights, mask and their product wait too.
            squares = _squares(network, [lengths for lengths in largest if max(lengths) <= 1024])
            kept += (2 * value + 1) * network.dropout_heads * squares
        # The backward pass works on one layer at a time.
        kept = kept * layer + (4 * inputs + kept * layer if recipe.activation_checkpointing else kept)
        table = network.vocabulary * network.width
        logits = min(sum(target for _, target in largest) * network.vocabulary, LOGITS_IN_A_CHUNK[device])
        output = 8 * logits + (0 if recipe.lora.rank else 4 * table)
        if value == 2 and not (recipe.lora.rank and recipe.weights == "bf16"):  # Autocast copies the weights.
            is_recopied = recipe.lora.rank and recipe.activation_checkpointing
            kept += 0 if is_recopied else 2 * footprint.copies * network.linear
            output += 2 * table
        gaps = 1 if device == "cpu" and recipe.zero == 3 else _GAPS[device]  # See `allocator.py`.
        return {"activations": gaps * kept, "output layer": gaps * output}

    def _floor_of_activations(self, recipe: Recipe) -> float:
        """Of a micro-batch that the first worker will really run."""
        network = self._footprint.network
        if recipe.lora.targets:  # The layers before the first adapter keep nothing.
            return 0
        size = (recipe.micro_batch or recipe.batch) if self._footprint.keeps_order else 1
        runs = [step[start : start + size] for step in self._steps for start in range(0, len(step), size)]
        largest = max(runs, key=lambda run: sum(map(sum, run)), default=[])
        if not network.encoder.layers:  # What its sources begin with may be read once for all.
            largest = largest[:1] + [(0, target) for _, target in largest[1:]]
        features, inputs, _ = _values(network, largest)
        keeps_inputs_only = recipe.activation_checkpointing or recipe.compile or network.is_padded
        return (2 if recipe.precision == "bf16" else 4) * (
            inputs if keeps_inputs_only else _SURELY_KEPT * features
        )

    def _actor(self) -> float:
        """Its weights, a copy of a small model's in another layout, and its batch."""
        parameters = self._footprint.copies * self._footprint.network.parameters
        return _PROCESS + (8 * parameters if parameters < LARGE else 2.5 * parameters) + 0.3e9

    def load(self, recipe: Recipe) -> float:
        """The largest share that the estimate takes of any memory that is known."""
        limits = {"cpu": self.machine.memory, "cuda": self.machine.gpu_memory}
        return max(need.total / (limits[kind] or math.inf) for kind, need in self.needs(recipe).items())


def _values(network: Network, texts: Sequence[Lengths]) -> tuple[int, int, float]:
    """Over all layers, the features and the layers' inputs; and the largest share that one layer has."""
    source, target = sum(a for a, _ in texts), sum(b for _, b in texts)
    sides = [(network.encoder, source), (network.decoder, target)]
    if not network.encoder.layers:
        sides = [(network.decoder, source + target)]
    features = sum(stack.features * tokens for stack, tokens in sides)
    inputs = sum(stack.layers * tokens for stack, tokens in sides) * network.width
    if network.encoder.layers:  # Its keys and values of the source are a decoder's too.
        features += 4 * network.width * network.decoder.layers * min(source - target, 0)
    layer = max(stack.features * tokens / stack.layers for stack, tokens in sides)
    return features, inputs, layer / max(features, 1)


def _squares(network: Network, texts: Sequence[Lengths]) -> int:
    """The attention weights of one head, over all layers."""
    encoder, decoder = network.encoder.layers, network.decoder.layers
    if not encoder:
        return decoder * sum((a + b) ** 2 for a, b in texts)
    return sum(encoder * a * a + decoder * b * (a + b) for a, b in texts)


def check_memory(plan: Plan, machine: Machine, ask: Callable[[], Machine] | None = None) -> None:
    """Say what the run needs. Refuse it if that surely cannot fit, and warn if it may not.

    `ask` gives the machine with its memory, where that takes time to find out.
    """
    if plan.is_trained or not isinstance(plan.task, HasFootprint):
        return
    recipe = plan.recipe
    is_users = is_import_path(recipe.task)  # Its model and texts may be unlike those of its base.
    try:
        estimator = Estimator(plan, plan.task.footprint(), machine)
    except InputError:
        if is_users:
            return
        raise
    needs = estimator.needs(recipe)
    if ask and needs[machine.device].total > _SMALL:
        machine = estimator.machine = ask()
    for kind, need in needs.items():
        limit, swap = (machine.memory, machine.swap) if kind == "cpu" else (machine.gpu_memory, 0)
        workers = "one worker" if machine.workers == 1 else f"{machine.workers} workers"
        place = "on each GPU" if kind == "cuda" else f"of main memory for {workers}"
        parts = ", ".join(f"{name} {size / 1e9:.1f}" for name, size in need.parts.items() if size >= 0.05e9)
        summary = f"about {_gb(need.total)} {place} ({parts})"
        if limit is None or need.total <= _COMFORTABLE * limit:
            log.info("The run needs %s%s.", summary, f", and there are {_gb(limit)}" if limit else "")
            continue
        remedy = _remedy(estimator, plan)
        if need.floor > limit + swap and not is_users:
            raise InputError(
                f"The run cannot fit: it needs {summary}, and at least {_gb(need.floor)}, but there are "
                f"{_gb(limit)}. {remedy}"
            )
        log.warning("The run may not fit: it needs %s, and there are %s. %s", summary, _gb(limit), remedy)


def _gb(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def _remedy(estimator: Estimator, plan: Plan) -> str:
    """The fewest keys, each changed as little as will do. Those that alter the experiment come last."""
    recipe, machine = plan.recipe, estimator.machine
    share = min(recipe.micro_batch or recipe.batch, math.ceil(recipe.batch / recipe.workers))
    workers = [count for count in machine.worker_choices if count <= min(recipe.lanes, recipe.batch)]
    # Each key's values, from the mildest on.
    free: dict[str, Sequence[Any]] = {
        "micro_batch": _halved(share, 1),
        "activation_checkpointing": [] if recipe.activation_checkpointing else [True],
        "weights": ["bf16"] if recipe.weights != "bf16" else [],
        "zero": [] if plan.deepspeed else range(recipe.zero + 1, 4),
        "workers": sorted(set(workers) - {recipe.workers}, key=lambda count: abs(count - recipe.workers)),
    }
    fixed: dict[str, Sequence[Any]] = {
        "lora.rank": [] if recipe.lora.rank else [_SUGGESTED_RANK],
        "max_tokens": _halved(recipe.max_tokens, _SMALLEST_WINDOW),
    }

    def changed(keys: Mapping[str, Any]) -> Recipe:
        plain = {key: value for key, value in keys.items() if key != "lora.rank"}
        return replace(
            recipe, **plain, lora=replace(recipe.lora, rank=keys.get("lora.rank", recipe.lora.rank))
        )

    def fits(keys: Mapping[str, Any]) -> bool:
        return estimator.load(changed(keys)) <= _COMFORTABLE

    for choices in (free,) if plan.start.step else (free, free | fixed):
        names = [name for name, values in choices.items() if values]
        for chosen in (some for size in range(1, len(names) + 1) for some in combinations(names, size)):
            keys = {name: choices[name][-1] for name in chosen}
            if not fits(keys):
                continue
            for name in reversed(chosen):
                keys[name] = next(value for value in choices[name] if fits(keys | {name: value}))
            need = estimator.needs(changed(keys))[machine.device]
            given = " ".join(f"{name}={str(value).lower()}" for name, value in keys.items())
            return f"With {given} it needs about {_gb(need.total)}."
    return "No keys make it fit. Choose a smaller backbone, or more or larger devices."


def _halved(value: int, least: int) -> list[int]:
    return [value >> shift for shift in range(1, value.bit_length()) if value >> shift >= least]
