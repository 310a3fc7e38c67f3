"""A judge or its backbone on disk, as `transformers` stores them. Nothing is unpickled."""

import copy
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor
from transformers import AutoModelForSequenceClassification, RobertaConfig

from longloom.errors import InputError, first_line
from longloom.storage.hub import WEIGHTS, quietly
from longloom.trainer.backbones.files import open_tensors
from longloom.trainer.backbones.huggingface.pretrained import read_config
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import RandomModel
from longloom.trainer.tasks.judge.model import LABELS, JudgeModel
from longloom.trainer.tensor_file import TensorFile

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


class JudgeFiles:
    """All of a classifier but its weights, which stay in `folder`. Without a folder they are random."""

    def __init__(self, config: Any, tokenizer_folder: Path, folder: Path | None) -> None:
        self._config, self._folder, self.pad = config, folder, config.pad_token_id or 0
        self.stored_labels = [str(label) for _, label in sorted(config.id2label.items())]
        _name_labels(config, LABELS)
        # Kept in memory, because a checkpoint may be pruned before the next is written.
        paths = (tokenizer_folder / name for name in _TOKENIZER_FILES)
        self._tokenizer_files = {path.name: path.read_bytes() for path in paths if path.exists()}
        with torch.device("meta"):
            self.skeleton = AutoModelForSequenceClassification.from_config(copy.deepcopy(config))

    @classmethod
    def read(cls, folder: Path) -> "JudgeFiles":
        with open_tensors(folder / WEIGHTS):
            pass
        try:
            config = read_config(folder / "config.json")
            if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder:
                raise ValueError(f"a {config.model_type} model is no encoder")
            files = cls(config, folder, folder)
            files.tokenizer()
        except Exception as error:  # Neither transformers nor tokenizers raises anything narrower.
            raise InputError(
                f"The model in {folder} cannot be a judge: {first_line(error).rstrip('.')}. Name an encoder "
                "with its config.json and tokenizer.json, such as FacebookAI/roberta-base."
            ) from None
        return files

    @classmethod
    def random(cls, size: RandomModel, max_tokens: int) -> "JudgeFiles":
        """A RoBERTa over bytes, with nothing to download."""
        size.check()
        vocabulary = Vocabulary.of_bytes()
        shape: dict[str, Any] = {
            "vocab_size": len(vocabulary),
            "hidden_size": size.width,
            "num_hidden_layers": size.layers,
            "num_attention_heads": size.heads,
            "intermediate_size": 4 * size.width,
            "max_position_embeddings": max_tokens + vocabulary.pad + 1,
            "pad_token_id": vocabulary.pad,
        }
        with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
            vocabulary.save(Path(scratch), max_tokens)
            return cls(RobertaConfig(**shape), Path(scratch), None)

    @property
    def positions(self) -> int:
        """The most tokens of a text. RoBERTa counts positions from its padding token's id on."""
        table = getattr(getattr(self.skeleton.base_model, "embeddings", None), "position_embeddings", None)
        skipped = getattr(table, "padding_idx", None)
        return self._config.max_position_embeddings - (0 if skipped is None else skipped + 1)

    def tokenizer(self) -> Tokenizer:
        if "tokenizer.json" not in self._tokenizer_files:
            raise ValueError("it has no tokenizer.json")
        return Tokenizer.from_buffer(self._tokenizer_files["tokenizer.json"])

    def model(
        self, *, seed: int = 0, dropout: float | None = None, fresh: bool = False, has_head: bool = True
    ) -> JudgeModel:
        """What is not read, which is a backbone's head or all of a `fresh` model, is drawn from the seed."""
        config = copy.deepcopy(self._config)
        if dropout is not None:
            config.update({key: dropout for key in config.to_dict() if "dropout" in key})
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if fresh or self._folder is None:
                return JudgeModel(AutoModelForSequenceClassification.from_config(config, dtype=torch.float32))
            return JudgeModel(_read_classifier(self._folder, config, has_head))

    def weights(self, state: Mapping[str, Tensor]) -> TensorFile:
        """Given a `JudgeModel`'s parameters and buffers."""
        return TensorFile(WEIGHTS, {name: state[f"classifier.{name}"] for name in self.skeleton.state_dict()})

    def describe(self, folder: Path, labels: Sequence[str] = LABELS) -> None:
        """Write what `from_pretrained` needs beside the weights."""
        config = copy.deepcopy(self._config)
        config.architectures, config.dtype = [type(self.skeleton).__name__], torch.float32
        _name_labels(config, labels)
        config.to_json_file(folder / "config.json")
        for name, content in self._tokenizer_files.items():
            (folder / name).write_bytes(content)


def _name_labels(config: Any, labels: Sequence[str]) -> None:
    config.id2label, config.label2id = dict(enumerate(labels)), {name: i for i, name in enumerate(labels)}


def _read_classifier(folder: Path, config: Any, has_head: bool) -> Any:
    with quietly():
        classifier, report = AutoModelForSequenceClassification.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    for name in sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        if has_head or (name.startswith(f"{classifier.base_model_prefix}.") and ".pooler." not in name):
            raise InputError(
                f"{folder / WEIGHTS} has no '{name}' of the shape that its config.json calls for. "
                "Restore both files from one model."
            )
    for parameter in classifier.parameters():
        parameter.data = parameter.data.clone()  # So that the model outlives the file, which may be pruned.
    return classifier
