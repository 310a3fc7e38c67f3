"""Big BIRD (Li and Chan, 2019), and the left-to-right Transformer that it is measured against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from longloom.data_shards.corpus.pieces import END_OF_SLOT
from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.encoder_decoder import Attention, EncoderDecoder, Layer, packed_context
from longloom.trainer.backbones.filling import Sizes, filled, padded, sizes_of
from longloom.trainer.backbones.output_layer import Targets
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.decoding.cache import source_keys_and_values
from longloom.trainer.tasks.objective import Predictions, TaskModel
from longloom.trainer.tasks.translation.card import BIG_BIRD


@dataclass(frozen=True)
class TranslationBatch:
    source: Packed
    target: Packed
    """The decoder's inputs: canvases with their end tokens, or whole targets."""
    rows: Tensor
    """[predictions]: the decoder's states that predict. For a slot, that of its left neighbour."""
    targets: Targets
    counts: dict[str, int]

    def sizes(self) -> dict[str, int]:
        return sizes_of(self.source, self.target) | {"entries": len(self.targets.rows)}

    def filled(self, room: Sizes, longest: int) -> Self:
        source, target = filled(self.source, self.target, room, longest)
        targets = Targets(*(padded(values, room["entries"]) for values in vars(self.targets).values()))
        rows = padded(self.rows, len(target.tokens))
        return replace(self, source=source, target=target, rows=rows, targets=targets)


class TranslationModel(TaskModel):
    """Predicts from each of the decoder's states alone, as a left-to-right model does."""

    term = "loss_lm"
    end_odds = 0.05
    """Roughly, the labels that are end-of-slot over those that are tokens."""

    def __init__(self, body: EncoderDecoder) -> None:
        super().__init__(body.shape.d_model)
        self.body = body

    def states(self, source: Packed, target: Packed) -> Tensor:
        return self.body(source, target)

    def predictors(self, states: Tensor, rows: Tensor) -> Tensor:
        return states[rows]

    def loss(self, predictors: Tensor, targets: Targets) -> Tensor:
        return self.body.output(predictors, targets)

    def logits(self, predictors: Tensor) -> Tensor:
        return self.body.output(predictors)

    def forward(self, batch: TranslationBatch) -> dict[str, Tensor]:
        """The loss, summed. The targets' weights hold all that sets the two kinds of loss apart."""
        predictors = self.predictors(self.states(batch.source, batch.target), batch.rows)
        sums = {self.term: self.loss(predictors, batch.targets)}
        if self.objectives:
            sums |= self.objective_sums(self._predictions(predictors, batch))
        return sums

    def _predictions(self, predictors: Tensor, batch: TranslationBatch) -> Predictions:
        """A slot is taught several tokens. Its label is the one of the largest weight."""
        targets, size = batch.targets, batch.counts["predictions"]
        heaviest = targets.weights.new_zeros(size).scatter_reduce(0, targets.rows, targets.weights, "amax")
        candidates = torch.where(targets.weights == heaviest[targets.rows], targets.labels, 0)
        labels = candidates.new_zeros(size).scatter_reduce(0, targets.rows, candidates, "amax")
        texts = batch.target.sequence_of(batch.rows[:size])
        return Predictions(predictors[:size], labels, texts, self.logits, batch)

    @torch.no_grad()
    def initialise(self, seed: int, target_counts: Sequence[int]) -> None:
        """Glorot's initialisation, with three changes that shorten the plateau at the start of training."""
        random = torch.Generator().manual_seed(seed)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight, generator=random)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        # The sentence positions come last, so that a model without them starts from the same other weights.
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=module.embedding_dim**-0.5, generator=random)
        # Keys that equal the queries attend to like inputs: near places, and the same sentence.
        for layer in self.modules():
            if isinstance(layer, Layer):
                layer.self_attn.k_proj.weight.copy_(0.7 * layer.self_attn.q_proj.weight)
                if hasattr(layer, "encoder_attn"):
                    layer.encoder_attn.k_proj.weight.copy_(layer.encoder_attn.q_proj.weight)
                # Small branches leave the positions legible to the layers above.
                layer.self_attn.out_proj.weight.mul_(0.3)
                layer.fc2.weight.mul_(0.3)
        # Without this fixed bias, the tied embeddings of all source words are pushed one way, and look alike.
        counts = torch.tensor(target_counts) + 0.1
        counts[END_OF_SLOT] = self.end_odds * counts.sum()
        self.body.output.bias.copy_((counts / counts.sum()).log())


class InsertionModel(TranslationModel):
    """The Insertion Transformer (Stern et al., 2019). With sentence positions in its body, it is Big BIRD."""

    term = "loss_insertion"
    end_odds = 0.5

    def __init__(self, body: EncoderDecoder) -> None:
        super().__init__(body)
        self.slot = nn.Linear(2 * body.shape.d_model, body.shape.d_model)

    def predictors(self, states: Tensor, rows: Tensor) -> Tensor:
        """A slot's state, [slots, width], is a projection of its two neighbours' states."""
        return self.slot(torch.cat([states[rows], states[rows + 1]], -1))

    def read(self, source: Packed) -> list[Tensor]:
        """Each layer's keys and then its values, for all iterations."""
        return source_keys_and_values(self.body, source)

    def read_lengths(self, source: Packed) -> list[int]:
        """The rows that each source has in those."""
        return source.lengths

    def canvas_states(self, target: Packed, source: Packed, cache: Sequence[Tensor]) -> Tensor:
        return canvas_states(self.body, target, source, cache)


def canvas_states(body: EncoderDecoder, target: Packed, source: Packed, cache: Sequence[Tensor]) -> Tensor:
    """The decoder's states, [canvas tokens, width]. `cache` has the source's keys and values."""
    sides = iter(cache)

    def attend_to_source(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        return attend(q, next(sides), next(sides), target, source, causal=False, rate=0)

    embedded = body.embed(target.tokens, target.sentences)
    return body.decoder(embedded, target.positions, packed_context(target, target), attend_to_source)


def model_class(task: str) -> type[TranslationModel]:
    return InsertionModel if task == BIG_BIRD else TranslationModel
