"""A model of `transformers` whose layers are read, or drawn, one at a time and as late as possible."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.checkpoint import checkpoint

from longloom.trainer.backbones.deferred import Read, deferred, is_deferred, load, placeholder, values_of
from longloom.trainer.backbones.files import StoredTensors
from longloom.trainer.backbones.huggingface.body import HuggingFaceShape
from longloom.trainer.backbones.huggingface.pretrained import meta_network, random_network


def _without_weights(config: Any) -> Any:
    """With parameters on the meta device. Its buffers are real, as no file holds the rotary frequencies."""
    thread = threading.current_thread()

    def emptied(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        if parameter.is_meta or threading.current_thread() is not thread:
            return None
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with register_module_parameter_registration_hook(emptied):
        return random_network(config)


def layers_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The members of its outermost lists, which hold all weights but the embeddings and a norm or two."""
    for name, child in module.named_children():
        if isinstance(module, nn.ModuleList):
            yield prefix + name, child
        else:
            yield from layers_of(child, f"{prefix}{name}.")


def _names_of(network: nn.Module) -> dict[Tensor, list[str]]:
    """A tied weight has several."""
    names: dict[Tensor, list[str]] = {}
    for name, parameter in network.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    return names


def _defer(network: Any, names: list[str], read: Read) -> None:
    parameter = deferred(network.get_parameter(names[0]), read)
    for name in names:
        owner, _, own = name.rpartition(".")
        setattr(network.get_submodule(owner), own, parameter)


def _with_layers_deferred(network: Any) -> Any:
    in_layers = {parameter for _, layer in layers_of(network) for parameter in layer.parameters()}
    for parameter in network.parameters():
        if parameter not in in_layers:
            load(parameter)
    return network


def _stored_buffers(network: Any) -> list[str]:
    stored = network.state_dict()
    return [name for name, _ in network.named_buffers() if name in stored]


def has_each_weight(stored: StoredTensors, shape: HuggingFaceShape) -> bool:
    """As the model has it, but for new rows. `transformers` renames or joins those of some models."""
    network = meta_network(shape.config)
    buffers = {network.get_buffer(name): [name] for name in _stored_buffers(network)}
    for tensor, names in (_names_of(network) | buffers).items():
        before = tuple(shape.stored_rows if size == shape.vocab_size else size for size in tensor.shape)
        found = {stored.shapes[name] for name in map(stored.name_of, names) if name}
        if not found or found - {tuple(tensor.shape), before}:
            return False
    return True


def stored_network(stored: StoredTensors, config: Any) -> Any:
    """From files that have each weight. New rows are zeros."""
    network = _without_weights(config)
    for parameter, names in _names_of(network).items():
        theirs = {name: stored.name_of(name) for name in names}
        reads = {name: partial(stored.read, own, parameter.shape) for name, own in theirs.items() if own}
        first = reads.pop(next(iter(reads)))
        # As in `transformers`. Flan-T5's configuration ties a head that its files keep apart.
        apart = {name: read for name, read in reads.items() if not torch.equal(read(), first())}
        _defer(network, [name for name in names if name not in apart], first)
        for name, read in apart.items():
            _defer(network, [name], read)
    for name in _stored_buffers(network):
        buffer = network.get_buffer(name)
        buffer.copy_(stored.read(stored.name_of(name) or name, buffer.shape))
    return _with_layers_deferred(network)


def drawn_network(config: Any, seed: int) -> Any:
    """Random, by the model's own rules. Each layer has a seed of its own, so the order plays no part."""
    network, blank = _without_weights(config), _without_weights(config)
    prefixes = [f"{prefix}." for prefix, _ in layers_of(blank)]
    seeds = torch.randint(2**63 - 1, [len(prefixes) + 1], generator=torch.Generator().manual_seed(seed))

    def part_of(name: str) -> int:
        return next((index for index, prefix in enumerate(prefixes) if name.startswith(prefix)), -1)

    @lru_cache(maxsize=1)
    @torch.no_grad()
    def draw(part: int) -> dict[str, Tensor]:
        module = blank.get_submodule(prefixes[part][:-1]) if part >= 0 else blank
        own = {name: weight for name, weight in blank.named_parameters() if part_of(name) == part}
        blanks = [nn.Parameter(torch.full(weight.shape, torch.nan)) for weight in own.values()]
        for weight, other in zip(own.values(), blanks, strict=True):
            torch.utils.swap_tensors(weight, other)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seeds[part]))
            module.apply(blank._init_weights)
        for weight, other in zip(own.values(), blanks, strict=True):
            torch.utils.swap_tensors(weight, other)
        return {name: weight.detach() for name, weight in zip(own, blanks, strict=True)}

    def read(name: str) -> Tensor:
        if name not in draw(part_of(name)):
            draw.cache_clear()
        return draw(part_of(name)).pop(name)

    for names in _names_of(network).values():
        _defer(network, names, partial(read, names[0]))
    return _with_layers_deferred(network)


@contextmanager
def stand_ins(network: nn.Module) -> Iterator[None]:
    """All deferred layers have the first one's weights. That serves to compare a model with itself."""
    shared: dict[tuple[str, torch.Size], Tensor] = {}
    waiting = []
    for _, layer in layers_of(network):
        for name, parameter in layer.named_parameters():
            if is_deferred(parameter):
                if (name, parameter.shape) not in shared:
                    shared[name, parameter.shape] = values_of(parameter)
                parameter.data = shared[name, parameter.shape]
                waiting.append(parameter)
    try:
        yield
    finally:
        for parameter in waiting:
            parameter.data = placeholder(parameter, parameter.dtype)


@contextmanager
def streamed(network: nn.Module) -> Iterator[None]:
    """A deferred layer reads its weights for each pass, forward or backward, and keeps none."""

    def waiting(module: nn.Module) -> list[tuple[nn.Module, str, nn.Parameter]]:
        own = ((part, *named) for part in module.modules() for named in part.named_parameters(recurse=False))
        return [(part, name, parameter) for part, name, parameter in own if is_deferred(parameter)]

    def with_weights(module: nn.Module, *arguments: Any, **options: Any) -> Any:
        own = waiting(module)
        try:
            for part, name, parameter in own:
                setattr(part, name, nn.Parameter(values_of(parameter), requires_grad=False))
            return type(module).forward(module, *arguments, **options)
        finally:
            for part, name, parameter in own:
                setattr(part, name, parameter)

    def forward(module: nn.Module, *arguments: Any, **options: Any) -> Any:
        if not waiting(module):  # Its parent has read them.
            return type(module).forward(module, *arguments, **options)
        return checkpoint(partial(with_weights, module, **options), *arguments, use_reentrant=False)

    # Not the layers alone, since our pass through T5 calls their parts.
    modules = {module for _, layer in layers_of(network) for module in layer.modules() if waiting(module)}
    for module in modules:
        module.forward = partial(forward, module)
    try:
        yield
    finally:
        for module in modules:
            del module.forward
