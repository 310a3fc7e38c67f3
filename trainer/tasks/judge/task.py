"""The judges' task: tell each human text from its own negative."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from longloom.data_shards.corpus import Corpus, Shard
from longloom.data_shards.corpus.stream import Draw, HeldOut
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError
from longloom.storage.identity import shareable_name
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.huggingface.body import recompute_activations
from longloom.trainer.recipe import GRAMMAR, Recipe
from longloom.trainer.record.card import JudgeCard, find_model
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.coverage import Coverage
from longloom.trainer.tasks.judge.examples import JudgeLayout
from longloom.trainer.tasks.judge.files import JudgeFiles
from longloom.trainer.tasks.judge.model import LABELS, JudgeBatch, JudgeModel
from longloom.trainer.tasks.task import check_window, in_micro_batches, validation_set

_RECORDS_TRIED = 200
_NEEDS = {"relatedness": "texts that differ in their words", "order": "texts of two sentences or more"}


class JudgeTask:
    corpus_kinds: ClassVar[tuple[str, ...]] = ("stories", "books")
    _labels, _texts_in_a_record = LABELS, 2

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        self._recipe, self._corpus = recipe, corpus
        self.terms = {"loss_judge": 1.0, "accuracy": 0.0, "unpaired": 0.0}
        trained = checkpoint or (find_model(recipe.init) if recipe.init else None)
        self._is_trained = trained is not None
        if trained:
            card = JudgeCard.read(trained)
            self._backbone, self._pretrained = card.backbone, card.pretrained
        else:
            self._backbone = recipe.backbone
            self._pretrained = recipe.pretrained and recipe.backbone != "random"
        if trained or recipe.backbone != "random":
            self._files = JudgeFiles.read(trained or find_backbone(recipe.backbone))
        else:
            self._files = JudgeFiles.random(recipe.random_model, recipe.max_tokens)
        check_window(recipe, self._files.positions)
        self.layout = JudgeLayout(self._files.tokenizer(), corpus.conventions, recipe.max_tokens)
        self._check_corpus()

    def _check_corpus(self) -> None:
        recipe, corpus = self._recipe, self._corpus
        first = HeldOut(corpus, "train", _RECORDS_TRIED)
        if not any(self.layout.pair(first[index], recipe.aspect) for index in range(len(first))):
            raise InputError(
                f"None of the first {len(first)} training records of {corpus.path} allows a negative within "
                f"max_tokens={recipe.max_tokens}. The {recipe.aspect} judge needs {_NEEDS[recipe.aspect]}."
            )

    @staticmethod
    def batch_parts(recipe: Recipe, corpus: Corpus) -> dict[str, int]:
        return {"": recipe.batch}

    def fill_caches(
        self,
        shards: Sequence[Shard],
        report: Callable[[float, float], None],
        parallel_map: ParallelMap | None = None,
    ) -> None:
        """A judge looks nothing up."""

    def prefetch(self, shards: Iterable[Shard]) -> None:
        """A judge looks nothing up."""

    def coverage(self, draw: Draw) -> Coverage:
        return self.layout.coverage(draw.entry.record)

    def micro_batches(self, draws: Sequence[Draw]) -> list[JudgeBatch]:
        """Pairs of like length go together, so that little is padded."""
        pairs = [pair for draw in draws if (pair := self.layout.pair(draw, self._recipe.aspect))]
        # Even with no pair there is a batch, which counts the stories that were left out.
        groups = in_micro_batches(sorted(pairs, key=lambda pair: pair.width), self._recipe) or [[]]
        unpaired = len(draws) - len(pairs)
        return [self.layout.collate(g, 0 if i else unpaired, self._files.pad) for i, g in enumerate(groups)]

    def empty_batch(self) -> JudgeBatch:
        return self.layout.collate([], 0, self._files.pad)

    def build_model(self) -> JudgeModel:
        recipe, is_fresh = self._recipe, not self._is_trained and not self._pretrained
        model = self._files.model(
            seed=recipe.seed, dropout=recipe.dropout, fresh=is_fresh, has_head=self._is_trained
        )
        # They are up to half of the weights, and a corpus of stories would move only the few that it uses.
        model.classifier.get_input_embeddings().requires_grad_(not self._pretrained)
        if recipe.activation_checkpointing:
            recompute_activations(model.classifier, True)
        return model.train()

    def save_model(self, state: Mapping[str, Tensor], step: int, folder: Path) -> None:
        self._files.write(folder, state, self._labels)
        accuracy, held_out = self._validation(step)
        JudgeCard(
            task=self._recipe.task,
            step=step,
            corpus_fingerprint=self._corpus.fingerprint,
            max_tokens=self._recipe.max_tokens,
            metrics=["accuracy"],
            aspect=GRAMMAR if self._recipe.task == GRAMMAR else self._recipe.aspect,
            conventions=self._corpus.conventions,
            backbone=shareable_name(self._backbone),
            pretrained=self._pretrained,
            accuracy=accuracy,
            held_out=held_out,
        ).write(folder)

    def _validation(self, step: int) -> tuple[float | None, int]:
        """The accuracy that the run recorded for these weights, and the number of texts that it is over."""
        for line in RunFolder(self._recipe.out).metrics.read():
            if line["step"] == step and "val_accuracy" in line:
                stories = len(validation_set(self._recipe, self._corpus))
                stories -= int(line.get("val_left_out_as_trained_on", 0))
                paired = round(stories * (1 - line["val_unpaired"]))
                return line["val_accuracy"], self._texts_in_a_record * paired
        return None, 0
