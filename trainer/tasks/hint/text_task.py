"""Text in, text out: the language-model loss on any backbone. HINT and its baselines build on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from longloom.data_shards.corpus import Corpus, Record
from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.text.sentences import split_sentences
from longloom.errors import InputError
from longloom.plugins import Allowed, describe_failure
from longloom.storage.identity import shareable_name
from longloom.trainer.adapters import add_adapters
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.loading import (
    Body,
    Shape,
    body_for,
    describe_body,
    export_dtype,
    loads_by_layer,
    open_backbone,
    skeleton_of,
)
from longloom.trainer.backbones.marker_rows import train_rows
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.footprint import Footprint, measure_network
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import Card
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.examples import Share, StoryExample, collate
from longloom.trainer.tasks.hint.files import hint_weights, read_heads
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.hint.model import HintBatch, HintModel
from longloom.trainer.tasks.hint.storyteller import Storyteller
from longloom.trainer.tasks.objective import Source, negative_makers
from longloom.trainer.tasks.task import Coverage, Task, check_window
from longloom.trainer.tensor_file import TensorFile


class TextTask(Task):
    """A task that turns one text into another, on any backbone. Write `texts`, and the rest is there.

    Its models write with `generate`, and are scored by the metrics of stories against the target.
    """

    terms: Mapping[str, float] = {"loss_lm": 1.0}
    default_metrics: ClassVar[Sequence[Any]] = ("ppl", "b-1", "b-2", "lr-2", "sr-1", "d-4")
    card_class: ClassVar[type[Card]] = StoryCard
    takes_negatives = True
    why_no_likelihood: ClassVar[str] = ""
    """For a model that cannot score a given story, and so has no perplexity."""

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        super().__init__(recipe, corpus, checkpoint)
        self.teacher = recipe.teacher or corpus.teacher
        # Reading the card refuses a model of another kind, or of a newer release.
        self.heads_read = StoryCard.read(self.origin).heads_read if self.origin else "markers"
        self._negative_makers = negative_makers(recipe) if self.takes_negatives else []
        self._is_fresh = not self.origin and not recipe.pretrained
        self._folder = self.origin
        if not self.origin and recipe.backbone != "random":
            self._folder = find_backbone(recipe.backbone, not self._is_fresh)
        self._shape, vocabulary = self._open_backbone()
        if len(vocabulary) > self._shape.vocab_size:
            raise InputError(
                f"The model in {self._folder} has {self._shape.vocab_size} embeddings for {len(vocabulary)} "
                "tokens, and HINT needs <mask>. Name a pre-trained BART, not a summarisation model."
            )
        # An adapter stores the markers' rows, and no other new ones.
        made_up = set(getattr(self._shape, "new_rows", ())) - {vocabulary.frame.sen, vocabulary.frame.dis}
        if not (self.origin or self._is_fresh or made_up):
            self.backbone_folder = self._folder
        self._heads = read_heads(self.origin, self._shape) if self.origin else None
        check_window(recipe, self._shape.max_position_embeddings)
        self.layout = StoryLayout(vocabulary, recipe.max_tokens, corpus.conventions.language)

    def _open_backbone(self) -> tuple[Shape, Vocabulary]:
        if self._folder:
            trained, weights = bool(self.origin), not self._is_fresh
            return open_backbone(self._folder, trained=trained, weights=weights, chat=self.recipe.chat)
        size = self.recipe.random_model
        size.check()
        vocabulary = Vocabulary.of_bytes()
        window = self.recipe.max_tokens
        return Architecture.of_size(size.width, size.layers, size.heads, len(vocabulary), window), vocabulary

    @staticmethod
    def texts(record: Record, keys: Any) -> tuple[str, str | Sequence[str]]:
        """What the model reads, and what it should write: a text, or a list of its sentences.

        A story's record has `prompt` and `sentences`. A parallel one has the lists `source` and `target`.
        """
        return record["prompt"], record["sentences"]

    @classmethod
    def as_story(cls, record: Record, keys: Any, language: str) -> Record:
        """The record's `texts` as a `prompt` and `sentences`, for training and evaluation alike."""
        try:
            source, target = cls.texts(record, keys)
            sentences = split_sentences(target, language) if isinstance(target, str) else list(target)
        except Exception as error:
            raise InputError(f"{cls.__name__}.texts failed: {describe_failure(error)}") from error
        if not all(isinstance(text, str) for text in (source, *sentences)):
            raise InputError(f"{cls.__name__}.texts must return a string, and a string or a list of strings.")
        if not any(sentence.strip() for sentence in sentences):
            raise InputError(
                f"{cls.__name__}.texts gives nothing to write for the record that reads {source[:60]!r}. "
                "Check the corpus with `longloom inspect`."
            )
        return {"prompt": source, "sentences": sentences}

    def examples(self, draw: Draw) -> list[StoryExample]:
        story = self.as_story(draw.record, self.keys, self.layout.language)
        return [StoryExample(self.layout.story(story["prompt"], story["sentences"]), human=True)]

    def coverage(self, draw: Draw) -> Coverage:
        story = self.as_story(draw.record, self.keys, self.layout.language)
        return self.layout.coverage(story["prompt"], story["sentences"])

    def batch(self, draws: Sequence[Draw]) -> HintBatch:
        return self.collate([e for draw in draws for e in self._with_unwanted(self.examples(draw), draw)])

    def _with_unwanted(self, examples: list[StoryExample], draw: Draw) -> list[StoryExample]:
        """With the negatives of the recipe's objectives, unless the window cuts them."""
        layout = self.layout
        for index, make in enumerate(self._negative_makers):
            story = self.as_story(draw.record, self.keys, layout.language)
            kept = story["sentences"][: len(examples[0].story.sen)]
            sentences = make(Source(story["prompt"], kept, layout.language, draw.random))
            negative = layout.story(story["prompt"], sentences) if sentences else None
            if negative and len(negative.sen) == len(sentences or ()):
                examples.append(StoryExample(negative, human=False, unwanted_by=index))
        return examples

    def empty_batch(self) -> HintBatch:
        return self.collate([StoryExample(self.layout.story("", []), human=False)])

    def collate(self, examples: Sequence[StoryExample]) -> HintBatch:
        is_compiled = self.recipe.compile and not self.obstacle_to_compiling
        return collate(
            examples,
            Share.for_model(self._shape, is_compiled, self.negatives > 0),
            opening=len(self.layout.opening),
            reads_means=self.heads_read == "means",
            objectives=len(self._negative_makers),
        )

    @property
    def negatives(self) -> int:
        """The most that a text brings."""
        return len(self._negative_makers)

    @property
    def has_fixed_shapes(self) -> bool:
        return isinstance(self._shape, Architecture) or self._shape.is_packed

    @property
    def longest_sequence(self) -> int:
        return max(self.recipe.max_tokens, self.layout.longest_source)

    @property
    def notices(self) -> list[str]:
        return list(filter(None, [getattr(self._shape, "padding_notice", None)]))

    @property
    def loads_by_layer(self) -> bool:
        return loads_by_layer(self._folder, self._shape, self._is_fresh)

    def build_model(self) -> HintModel:
        body = body_for(self.recipe, self._folder, self._shape, self._is_fresh, self.needs_starting_values)
        model = HintModel(body)
        if self._heads:
            model.heads.load_state_dict(self._heads)
        model.heads.train_only(self.terms)
        return model

    def expect_adapters(self, checkpoint: Path) -> None:
        """Texts are laid out as they were, whatever this release would make of the backbone's template."""
        super().expect_adapters(checkpoint)
        self.layout = replace(self.layout, vocabulary=Vocabulary.read(checkpoint))
        if not isinstance(self._shape, Architecture):
            self._shape = replace(self._shape, marked=self.layout.vocabulary)

    def skeleton(self) -> nn.Module:
        return skeleton_of(self._shape)

    def footprint(self) -> Footprint:
        def lengths(draw: Draw) -> tuple[int, int]:
            texts = self.as_story(draw.record, self.keys, self.layout.language)
            story = self.layout.story(texts["prompt"], texts["sentences"])
            return len(story.source), len(story.inputs)

        network = measure_network(self.skeleton(), self.recipe, is_padded=not self.has_fixed_shapes)
        copies = self.workload(self.recipe, 0).networks
        return Footprint(network, lengths, self.negatives, copies, keeps_order=True)

    def adapt(self, model: nn.Module) -> None:
        for body in [child for child in model.children() if isinstance(child, Body)]:
            add_adapters(getattr(body, "network", body), self.recipe.lora, self.recipe.seed)
            train_rows(body, (self.layout.sen, self.layout.dis))

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        return hint_weights(state, self._shape)

    def describe_model(self, step: int, folder: Path) -> None:
        describe_body(folder, self._shape, self.layout.vocabulary, export_dtype(self.recipe))
        card = StoryCard(
            **self.card_fields(step),
            conventions=self.corpus.conventions,
            teacher=shareable_name(self.teacher),
            sampling=self.recipe.sampling,
            heads_read=self.heads_read,
        )
        card.with_settings_of(self.recipe).write(folder)

    @classmethod
    def load(cls, folder: Path, *, device: str, precision: str, plugins: Allowed) -> Storyteller:
        return Storyteller.load(folder, device=device, precision=precision, plugins=plugins)

    @classmethod
    def storyteller(cls, writer: Storyteller, folder: Path) -> Storyteller:
        """The story model that was read from `folder`, with whatever else this task writes with."""
        return writer
