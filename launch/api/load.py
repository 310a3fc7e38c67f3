"""`longloom.load`."""

import os
from typing import Any

from longloom.errors import InputError
from longloom.launch.api.train import plugins_for
from longloom.plugins import Allowed
from longloom.storage.locations import path_text
from longloom.trainer.record.card import Card, find_model
from longloom.trainer.tasks.pretrained_translation.opening import is_pretrained, open_translator
from longloom.trainer.tasks.task import task_class


def load(
    path: str | os.PathLike[str],
    *,
    languages: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    plugins: Allowed = (),
    compile: bool = False,
) -> Any:
    """Open a model, ready to `.generate` or `.translate`. A `Task` of your own gives its network.

    Args:
        path: A run folder, an exported model or a checkpoint, at a path or in s3://, or `train`'s result.
            Or a pretrained translator: its name on the hub, or a folder that `transformers` saved.
        languages: For a pretrained translator, such as "en-de", in plain codes or in the model's own.
        device: "auto", "cpu" or "cuda".
        precision: "auto", "fp32", "bf16", or on a CPU, for stories and pretrained translators, "int8".
        plugins: The modules, by name, or the classes and functions that the model may import. It needs them
            if it has a task or a decoding rule of your own.
        compile: Compile the decoding step at its first use, and on a GPU replay it as a graph.
    """
    plugins = plugins_for(path, plugins)
    name = path_text(path, "path")
    if languages is not None or is_pretrained(name):
        model = open_translator(
            name, languages=languages, device=device, precision=precision, plugins=plugins
        )
        return model.compiled() if compile else model
    folder = find_model(name)
    card = Card.read(folder).with_plugins(plugins, folder)
    model = task_class(card.task).load(folder, device=device, precision=precision, plugins=plugins)
    if not compile:
        return model
    if not hasattr(model, "compiled"):
        raise InputError(f"The task {card.task} has no decoding step of ours to compile. Drop compile=True.")
    return model.compiled()
