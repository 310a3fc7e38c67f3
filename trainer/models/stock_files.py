"""Reading and writing the models that run through `transformers`. No pickle is read, and no code is run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn

from longloom.data_shards.errors import InputError, first_line
from longloom.data_shards.hub import WEIGHTS, weight_files
from longloom.trainer.models.bart_files import open_tensors
from longloom.trainer.models.stock import StockBody, StockShape
from longloom.trainer.models.stock_probe import fit_output
from longloom.trainer.models.stock_vocabulary import add_markers
from longloom.trainer.models.vocabulary import FRAME, Vocabulary

_POSITION_LIMITS = (
    "max_position_embeddings",
    "max_seq_len",
    "max_encoder_position_embeddings",
    "max_decoder_position_embeddings",
)
_UNLIMITED = 1 << 30
# These name code or kernels on the hub, other weight files, or generation defaults.
_IGNORED_KEYS = (
    "auto_map",
    "attn_implementation",
    "experts_implementation",
    "transformers_weights",
    "task_specific_params",
)
_ROWS_IN_A_NEW_ONE = 1024
_A_BACKBONE = "a causal or encoder-decoder language model with its tokenizer, such as openai-community/gpt2"


@contextmanager
def quietly() -> Iterator[None]:
    """Without the progress bar and the table of missing weights, which we check ourselves."""
    settings: Any = transformers.logging
    verbosity, has_bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if has_bars:
            settings.enable_progress_bar()


@contextmanager
def _refusing(folder: Path, wanted: str = _A_BACKBONE) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Neither transformers nor tokenizers raises anything narrower.
        reason = first_line(error).rstrip(".")
        raise InputError(f"Cannot use the model in {folder}: {reason}. Name {wanted}.") from None


def read_stock_shape(folder: Path) -> tuple[StockShape, Vocabulary]:
    """A model that we exported has its markers already. Any other is given them."""
    with _refusing(folder):
        config = _writers_config(folder / "config.json")
        limits = [getattr(part, key, None) for part in _parts(config) for key in _POSITION_LIMITS]
        positions = min((limit for limit in limits if limit and limit > 0), default=None)
        stored_rows, width = _head_shape(config)
        if (folder / FRAME).exists():
            vocabulary, markers = Vocabulary.read(folder), list[int]()
        else:
            vocabulary, markers = add_markers(folder, config, positions)
        rows = max(stored_rows, len(vocabulary), *(marker + 1 for marker in markers))
        if rows > stored_rows and not markers:
            raise ValueError(f"it has {stored_rows} embeddings for {rows} tokens")
    _resize(config, stored_rows, rows)
    new_rows = tuple(sorted({*markers, *range(stored_rows, rows)}))
    return StockShape(config, rows, width, positions or _UNLIMITED, stored_rows, new_rows), vocabulary


def check_stock_weights(folder: Path) -> None:
    for path in weight_files(folder):
        with open_tensors(path):
            pass


def read_stock_body(
    folder: Path, shape: StockShape, *, seed: int = 0, dropout: float | None = None, fresh: bool = False
) -> StockBody:
    """What is not read, which is the new rows or all of a `fresh` model, is drawn from the seed alone."""
    config = deepcopy(shape.config)
    for part in _parts(config):
        for key, value in part.to_dict().items():
            if "layerdrop" in key:  # ZeRO needs every rank to run every layer.
                setattr(part, key, 0.0)
            elif dropout is not None and ("dropout" in key or "pdrop" in key) and type(value) in (int, float):
                setattr(part, key, float(dropout))
    with _refusing(folder), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = _from_config(config) if fresh else _read_network(folder, config, shape, seed)
        body = StockBody(network, shape).eval()
        fit_output(body)
    return body


def write_stock(folder: Path, state: Mapping[str, Tensor], shape: StockShape, vocabulary: Vocabulary) -> None:
    """Write what `from_pretrained` needs, given a `StockBody`'s parameters and buffers."""
    with quietly(), torch.device("meta"):
        skeleton = _from_config(shape.config)
    names = (
        name for name in skeleton.state_dict() if f"network.{name}" in state
    )  # A tied weight comes once.
    save_file(
        {name: state[f"network.{name}"].contiguous() for name in names}, folder / WEIGHTS, {"format": "pt"}
    )
    config, ids = deepcopy(shape.config), {"eos_token_id": vocabulary.end}
    if config.is_encoder_decoder:
        ids["decoder_start_token_id"] = vocabulary.frame.opening[0]
    config.update(ids | {"architectures": [type(skeleton).__name__], "dtype": torch.float32})
    config.to_json_file(folder / "config.json")
    (folder / "generation_config.json").write_text(
        json.dumps(ids | {"pad_token_id": vocabulary.pad}, indent=1)
    )
    vocabulary.save(folder, shape.max_position_embeddings)


def read_config(path: Path) -> Any:
    """Without the keys by which `transformers` would run code or open other files."""

    def wanted(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if key.lstrip("_") not in _IGNORED_KEYS}

    given = json.loads(path.read_bytes(), object_hook=wanted)
    if (name := given["model_type"]) not in transformers.CONFIG_MAPPING:
        raise ValueError(f"transformers has no '{name}' model, and a model's own code is never run")
    if given.get("quantization_config"):
        raise ValueError("its weights are quantised")
    return transformers.CONFIG_MAPPING[name].from_dict(given)


def _writers_config(path: Path) -> Any:
    config = read_config(path)
    name = config.model_type
    if config.is_encoder_decoder:
        writes = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    elif type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        config, "is_decoder", False
    ):
        raise ValueError(f"a '{name}' model is only an encoder, and cannot write")
    else:
        writes = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not writes:
        raise ValueError(f"a '{name}' model does not write text from text")
    return config


def _parts(config: Any) -> Iterator[Any]:
    """The configuration and those nested in it, such as its decoder's."""
    yield config
    for value in vars(config).values():
        if isinstance(value, transformers.PreTrainedConfig):
            yield from _parts(value)


def _resize(config: Any, before: int, after: int) -> None:
    for part in _parts(config):
        part.update(
            {key: after for key in ("vocab_size", "decoder_vocab_size") if vars(part).get(key) == before}
        )


def _auto_class(config: Any) -> Any:
    return (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )


def _from_config(config: Any) -> Any:
    return _auto_class(config).from_config(deepcopy(config), dtype=torch.float32, trust_remote_code=False)


def _head_shape(config: Any) -> torch.Size:
    with torch.device("meta"):
        skeleton = _from_config(config)
    if not isinstance(head := skeleton.get_output_embeddings(), nn.Linear):
        raise ValueError("it has no linear output layer")
    experts = [part for name, part in skeleton.named_modules() if name.endswith(".experts")]
    if any(isinstance(part, nn.ModuleList | nn.ModuleDict) for part in experts):
        raise ValueError("each of its experts is a module that only some texts call, which ZeRO cannot train")
    return head.weight.shape


def read_text_to_text(folder: Path) -> tuple[Any, Any]:
    """An encoder-decoder as it is stored, with no markers and no generation defaults, and its tokenizer."""
    with _refusing(folder, "an encoder-decoder model with its tokenizer, such as google-t5/t5-base"):
        if not (config := _writers_config(folder / "config.json")).is_encoder_decoder:
            raise ValueError("it is only a decoder")
        options = {"trust_remote_code": False, "local_files_only": True}
        return _pretrained(folder, config).eval(), transformers.AutoTokenizer.from_pretrained(
            folder, **options
        )


def _pretrained(folder: Path, config: Any) -> Any:
    check_stock_weights(folder)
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
    if faulty := sorted([*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]):
        raise InputError(
            f"The weights in {folder} have no '{faulty[0]}' of the shape that its config.json calls for. "
            "Restore the files from one model."
        )
    return network


def _read_network(folder: Path, config: Any, shape: StockShape, seed: int) -> Any:
    _resize(config, shape.vocab_size, shape.stored_rows)
    network = _pretrained(folder, config)
    for tensor in (*network.parameters(), *network.buffers()):
        tensor.data = tensor.data.clone()  # So that the model outlives the file, which may be pruned.
    if shape.new_rows:
        _add_rows(network, shape, seed)
        _resize(network.config, shape.stored_rows, shape.vocab_size)
    return network


def _add_rows(network: Any, shape: StockShape, seed: int) -> None:
    """A new row is a random blend of many old ones, with their mean and covariance, and so an ordinary logit.

    A plain mean could never outscore its own rows, whose tokens the model would then write for the marker.
    Tensors grow in place. `resize_token_embeddings` would tie a head that the files keep apart, as Flan-T5's.
    """
    head, sides = network.get_output_embeddings(), [network, network.get_decoder()]
    if network.config.is_encoder_decoder:
        sides.append(network.get_encoder())
    tables = {head.weight, head.bias, *(side.get_input_embeddings().weight for side in sides)} - {None}
    size, random = (len(shape.new_rows), _ROWS_IN_A_NEW_ONE), torch.Generator().manual_seed(seed)
    picks, extra = (
        torch.randint(shape.new_rows[0], size, generator=random),
        shape.vocab_size - shape.stored_rows,
    )
    noise = torch.randn(size, generator=random)
    shares = 1 / size[1] + (noise - noise.mean(1, keepdim=True)) / size[1] ** 0.5
    for table in tables:
        rows = torch.cat([table.data, table.new_zeros(extra, *table.shape[1:])])
        rows[list(shape.new_rows)] = torch.einsum("nk,nk...->n...", shares.to(rows), rows[picks])
        table.data = rows
    if hasattr(network, "final_logits_bias"):
        network.final_logits_bias = nn.functional.pad(network.final_logits_bias, (0, extra))
