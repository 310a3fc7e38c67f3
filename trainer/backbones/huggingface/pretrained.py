"""Opening any model through `transformers` safely: no pickle is read, and no code is run."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers

from longloom.errors import InputError, first_line
from longloom.storage.hub import quietly, weight_files
from longloom.trainer.backbones.files import open_tensors

# These name code or kernels on the hub, other weight files, or generation defaults.
_IGNORED_KEYS = (
    "auto_map",
    "attn_implementation",
    "experts_implementation",
    "transformers_weights",
    "task_specific_params",
)
# A tokenizer's settings that may be opened as files. Old ones hold a path to their map, which never is.
_FILE_KEY = re.compile(r"vocab|merges|init_inputs|(?!special_tokens_map_).*_(?:files?|spm)")


@contextmanager
def refusing(folder: Path, wanted: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Neither transformers nor tokenizers raises anything narrower.
        reason = first_line(error).rstrip(".")
        raise InputError(f"Cannot use the model in {folder}: {reason}. Name {wanted}.") from None


def read_config(path: Path) -> Any:
    """Without the keys by which `transformers` would run code or open other files."""

    def wanted(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if key.lstrip("_") not in _IGNORED_KEYS}

    given = json.loads(path.read_bytes(), object_hook=wanted)
    name = given["model_type"]
    if name not in transformers.CONFIG_MAPPING:
        raise ValueError(f"transformers has no '{name}' model, and a model's own code is never run")
    if given.get("quantization_config"):
        raise ValueError("its weights are quantised")
    return transformers.CONFIG_MAPPING[name].from_dict(given)


def read_generative_config(path: Path) -> Any:
    config = read_config(path)
    name = config.model_type
    is_decoder = getattr(config, "is_decoder", False)
    if config.is_encoder_decoder:
        writes = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    elif type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not is_decoder:
        raise ValueError(f"a '{name}' model is only an encoder, and cannot write")
    else:
        writes = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not writes:
        raise ValueError(f"a '{name}' model does not write text from text")
    return config


def _files_named(settings: Path) -> Iterator[str]:
    if not settings.exists():
        return
    for key, value in json.loads(settings.read_bytes()).items():
        if _FILE_KEY.fullmatch(key):
            names = value if isinstance(value, list) else [value]
            yield from (name for name in names if isinstance(name, str))


def _refuse_outside_files(folder: Path) -> None:
    """Published tokenizers name files of their author's machine, so only one that is there counts."""
    for settings in (folder / "tokenizer_config.json", folder / "special_tokens_map.json"):
        for name in _files_named(settings):
            # Unlike `Path.is_file`, this raises nothing in a folder that may not be read.
            if any(map(os.path.isfile, (str(folder / name), name))) and Path(name).name != name:
                raise InputError(f"{settings} names '{name}', which is outside its folder. Remove that key.")


def read_tokenizer(folder: Path) -> Any:
    _refuse_outside_files(folder)
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def _auto_class(config: Any) -> Any:
    return (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )


def random_network(config: Any) -> Any:
    return _auto_class(config).from_config(deepcopy(config), dtype=torch.float32, trust_remote_code=False)


def meta_network(config: Any) -> Any:
    with quietly(), torch.device("meta"):
        return random_network(config)


def check_weight_files(folder: Path) -> None:
    for path in weight_files(folder):
        with open_tensors(path):
            pass


def read_network(folder: Path, config: Any) -> Any:
    check_weight_files(folder)
    network, report = _auto_class(config).from_pretrained(
        folder,
        config=config,
        generation_config=transformers.GenerationConfig(),
        dtype=torch.float32,
        use_safetensors=True,
        local_files_only=True,
        trust_remote_code=False,
        ignore_mismatched_sizes=True,  # To name the weight ourselves.
        output_loading_info=True,
    )
    faulty = sorted([*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])])
    if faulty:
        raise InputError(
            f"The weights in {folder} have no '{faulty[0]}' of the shape that its config.json calls for. "
            "Restore the files from one model."
        )
    return network


def read_text_to_text(folder: Path) -> tuple[Any, Any]:
    """An encoder-decoder as it is stored, with no markers and no generation defaults, and its tokenizer."""
    with refusing(folder, "an encoder-decoder model with its tokenizer, such as google-t5/t5-base"):
        config = read_generative_config(folder / "config.json")
        if not config.is_encoder_decoder:
            raise ValueError("it is only a decoder")
        return read_network(folder, config).eval(), read_tokenizer(folder)
