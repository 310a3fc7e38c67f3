"""The judges' task: tell each human text from its own negative."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn

from torch import Tensor

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import Draw, HeldOut
from longloom.errors import InputError
from longloom.keys import key
from longloom.plugins import Allowed
from longloom.storage.identity import shareable_name
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.huggingface.body import recompute_activations
from longloom.trainer.footprint import Footprint, measure_network
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.judge.card import JudgeCard
from longloom.trainer.tasks.judge.examples import JudgeLayout
from longloom.trainer.tasks.judge.model import LABELS, JudgeBatch, JudgeModel
from longloom.trainer.tasks.task import (
    Coverage,
    Task,
    Workload,
    check_window,
    in_micro_batches,
    validation_set,
)
from longloom.trainer.tensor_file import TensorFile

_RECORDS_TRIED = 200
_NEEDS = {
    "relatedness": "texts that differ in their words",
    "order": "texts of two sentences or more",
    "coherence": "texts that differ in their words",
}


@dataclass
class JudgeKeys:
    aspect: Literal["relatedness", "order", "coherence"] = key(
        "relatedness", "What a judge learns: `relatedness`, `order` or `coherence`."
    )


class JudgeTask(Task):
    Keys: ClassVar[type] = JudgeKeys
    terms: Mapping[str, float] = {"loss_judge": 1.0, "accuracy": 0.0, "unpaired": 0.0}
    default_metrics = ("accuracy",)
    card_class: ClassVar[type[JudgeCard]] = JudgeCard
    _labels = LABELS
    _texts_in_a_record = 2

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        from longloom.trainer.tasks.judge.files import JudgeFiles  # `transformers` takes seconds to import.

        super().__init__(recipe, corpus, checkpoint)
        if self.origin:
            card = JudgeCard.read(self.origin)
            self._backbone = card.backbone
            self._pretrained = card.pretrained
        else:
            self._backbone = recipe.backbone
            self._pretrained = recipe.pretrained and recipe.backbone != "random"
        if self.origin or recipe.backbone != "random":
            self._files = JudgeFiles.read(self.origin or find_backbone(recipe.backbone))
        else:
            self._files = JudgeFiles.random(recipe.random_model, recipe.max_tokens)
        if self._pretrained and not self.origin:
            self.backbone_folder = find_backbone(recipe.backbone)
        check_window(recipe, self._files.positions)
        self.layout = JudgeLayout(self._files.tokenizer(), corpus.conventions, recipe.max_tokens)
        self._check_corpus()

    @property
    def aspect(self) -> str:
        return self.keys.aspect

    def _check_corpus(self) -> None:
        recipe, corpus = self.recipe, self.corpus
        first = HeldOut(corpus, "train", _RECORDS_TRIED)
        if not any(self.layout.pair(first[index], self.aspect) for index in range(len(first))):
            raise InputError(
                f"None of the first {len(first)} training records of {corpus.path} allows a negative within "
                f"max_tokens={recipe.max_tokens}. The {self.aspect} judge needs {_NEEDS[self.aspect]}."
            )

    @classmethod
    def workload(cls, recipe: Recipe, record_tokens: float) -> Workload:
        return Workload(cls._texts_in_a_record * min(record_tokens, recipe.max_tokens))

    @classmethod
    def load(cls, folder: Path, *, device: str, precision: str, plugins: Allowed) -> NoReturn:
        card = JudgeCard.read(folder)
        raise InputError(f"The model in {folder} is for {card.purpose}. {card.remedy(JudgeCard)}")

    def coverage(self, draw: Draw) -> Coverage:
        return self.layout.coverage(draw.record)

    def micro_batches(self, draws: Sequence[Draw]) -> list[JudgeBatch]:
        """Pairs of like length go together, so that little is padded."""
        pairs = list(filter(None, (self.layout.pair(draw, self.aspect) for draw in draws)))
        # Even with no pair there is a batch, which counts the stories that were left out.
        groups = in_micro_batches(sorted(pairs, key=lambda pair: pair.width), self.recipe) or [[]]
        unpaired = len(draws) - len(pairs)
        return [self.layout.collate(g, 0 if i else unpaired, self._files.pad) for i, g in enumerate(groups)]

    def empty_batch(self) -> JudgeBatch:
        return self.layout.collate([], 0, self._files.pad)

    def build_model(self) -> JudgeModel:
        recipe, is_fresh = self.recipe, not self.origin and not self._pretrained
        model = self._files.model(
            seed=recipe.seed, dropout=recipe.dropout, fresh=is_fresh, has_head=bool(self.origin)
        )
        # They are up to half of the weights, and a corpus of stories would move only the few that it uses.
        model.classifier.get_input_embeddings().requires_grad_(not self._pretrained)
        if recipe.activation_checkpointing:
            recompute_activations(model.classifier, True)
        return model.train()

    def skeleton(self) -> Any:
        return self._files.skeleton.base_model

    def footprint(self) -> Footprint:
        def lengths(draw: Draw) -> tuple[int, int]:
            record = draw.record
            return len(self.layout.read(record["prompt"], " ".join(record["sentences"])).tokens), 0

        frozen = self.skeleton().get_input_embeddings().parameters() if self._pretrained else ()
        network = measure_network(self.skeleton(), self.recipe, is_padded=True, frozen=frozen)
        return Footprint(network, lengths, self._texts_in_a_record - 1)

    def adapt(self, model: Any) -> None:
        super().adapt(model.classifier.base_model)

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        return [self._files.weights(state)]

    def describe_model(self, step: int, folder: Path) -> None:
        self._files.describe(folder, self._labels)
        accuracy, held_out = self._validation(step)
        fields = self.card_fields(step)
        fields["metrics"] = list(self.default_metrics)
        self.card_class(
            **fields,
            aspect=self.aspect,
            conventions=self.corpus.conventions,
            backbone=shareable_name(self._backbone),
            pretrained=self._pretrained,
            accuracy=accuracy,
            held_out=held_out,
        ).write(folder)

    def _validation(self, step: int) -> tuple[float | None, int]:
        """The accuracy that the run recorded for these weights, and the number of texts that it is over."""
        for line in RunFolder(self.recipe.out).metrics.read():
            if line["step"] == step and "val_accuracy" in line:
                stories = len(validation_set(self.recipe, self.corpus))
                stories -= int(line.get("val_left_out_as_trained_on", 0))
                paired = round(stories * (1 - line["val_unpaired"]))
                return line["val_accuracy"], self._texts_in_a_record * paired
        return None, 0
