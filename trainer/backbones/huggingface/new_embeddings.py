"""Embeddings for the tokens that a pre-trained model lacks, such that HINT's markers do not disturb it.

A new row is a weighted sum of old ones, with the same weights in the input and the output layer. A marker
starts as a blend of a space and a sentence's last marks, and is then fitted to the frozen model on a few
stories. No fixed blend suits every model: the mean of all rows, for one, derails SmolLM2.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from longloom.trainer.backbones.huggingface.body import HuggingFaceBody, HuggingFaceShape
from longloom.trainer.backbones.marker_rows import with_rows
from longloom.trainer.backbones.output_layer import Targets
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.backbones.vocabulary import Vocabulary

_SEN_STARTS_FROM = {" ": 6, ".": 1, "!": 1, "?": 1}
_DIS_STARTS_FROM = {" ": 3, ".": 2, "!": 2, "?": 2}
_ROWS_SAMPLED = 1024
_MARKER_NOISE = 0.25
_MARKER_WEIGHT = 0.3
_RARE = -8.0  # A log-probability.
_RATE = 0.25  # Adam's, for the offsets. Chosen on ROCStories, with GPT-2 and SmolLM2.
_PASSES = 2
_MAX_TOKENS = 128
# Model-written. They differ in length, so that a marker learns no one place for a story to end.
_STORIES = (
    "The ferry was late again.|Omar bought a coffee and waited.|An hour later it came into view.",
    "Grace found an old map.|It showed a path behind the mill.|She followed it uphill.|Nothing was there.",
    "My uncle repairs clocks.|His shop is never quiet.|I asked him how he sleeps.|He only smiled.|"
    "Later I learned that he is deaf.",
    "Snow had closed the road.|The travellers stayed at an inn.|Nobody slept much.|At dawn they set off.",
    "Paul wrote a song.|He played it for his sister.|She did not like the ending.|So he changed it.|"
    "Now it is her favorite.",
    "We moved to the city last year.|At first I knew no one.|Then I joined a choir.|It felt like home.",
    "The captain studied the sky.|A storm was coming from the west.|Should they turn back?|"
    "The crew looked at her.|She gave the order.|They reached the harbor by night.",
    "Jen needed a new job.|She sent out ten letters.|Only one company called.|The interview went well.|"
    "They hired her the next day.",
)


@dataclass(frozen=True)
class _Mixture:
    """A row: its `base` blend, plus the sampled rows' deviations from their mean, weighted by `offsets`.

    Standard normal offsets would give it the old rows' covariance.
    """

    base: dict[int, float]
    sampled: Tensor
    offsets: Tensor

    def row_of(self, table: Tensor) -> Tensor:
        sampled = table[self.sampled]
        mean = sampled.mean(0)
        start = sum(share * table[token] for token, share in self.base.items()) if self.base else mean
        return start + self.offsets @ (sampled - mean) / _ROWS_SAMPLED**0.5


def grow_tables(network: Any, shape: HuggingFaceShape) -> None:
    """In place: `resize_token_embeddings` would tie a head that the files keep apart, as Flan-T5's."""
    extra = shape.vocab_size - shape.stored_rows
    for table in _tables(network):
        table.data = torch.cat([table.data, table.new_zeros(extra, *table.shape[1:])])
    if hasattr(network, "final_logits_bias"):
        network.final_logits_bias = torch.nn.functional.pad(network.final_logits_bias, (0, extra))


@torch.enable_grad()
def fill_new_rows(body: HuggingFaceBody, vocabulary: Vocabulary, seed: int) -> None:
    """No other weight changes, and the result depends on the seed alone."""
    mixtures = _mixtures(body.shape, vocabulary, seed)

    def rows_of(table: Tensor) -> Tensor:
        return torch.stack([mixture.row_of(table.data) for mixture in mixtures.values()])

    def write_rows() -> None:
        for table in _tables(body.network):
            table.data[list(mixtures)] = rows_of(table).detach()

    max_tokens = min(_MAX_TOKENS, body.shape.max_position_embeddings)
    adam = torch.optim.Adam([mixture.offsets for mixture in mixtures.values()], _RATE, betas=(0.5, 0.9))
    texts = _STORIES * _PASSES
    body.requires_grad_(False)
    for step, text in enumerate(texts):
        write_rows()  # For the output layer's bias, if it has one.
        adam.zero_grad()
        with with_rows(body, list(mixtures), rows_of):
            _loss(body, *_laid_out(text, vocabulary, max_tokens)).backward()
        adam.param_groups[0]["lr"] = _RATE * (1 - step / len(texts))
        adam.step()
    write_rows()
    body.requires_grad_(True)


def _laid_out(text: str, vocabulary: Vocabulary, max_tokens: int) -> tuple[list[int], list[int]]:
    """A story's source and the decoder's inputs, as HINT lays them out in training."""
    frame = vocabulary.frame
    prompt, *sentences = text.split("|")
    shared = frame.shared_positions
    room, words = frame.prompt_room(max_tokens), vocabulary.encode_prompt(prompt)
    source = [*frame.before_prompt, *words[max(len(words) - room, 0) :], *frame.after_prompt]

    limit = min(max_tokens, shared - len(source)) if shared else max_tokens
    inputs = [*frame.opening]
    for number, sentence in enumerate(sentences):
        if frame.chat and not number:
            words = vocabulary.encode_spaced(sentence, frame.chat.story)
        else:
            words = vocabulary.encode(frame.space + sentence if number or frame.decoder_only else sentence)
        room = limit - len(inputs) - 2
        if number and len(words) > room:
            break
        inputs += [*words[:room], frame.sen, frame.dis]
    return source, inputs


def _loss(body: HuggingFaceBody, source: list[int], inputs: list[int]) -> Tensor:
    """The language-model loss. The markers' own labels count less, so that the fit serves the words.

    `<sen>` follows a full stop, which `<dis>` resembles. So `<sen>` is also made rare after `<dis>`, or the
    first steps of training would teach the model to write nothing but the two in turn.
    """
    frame = body.shape.vocabulary.frame
    states = body(Packed.of([source]), Packed.of([inputs]))
    labels = torch.tensor([*inputs[1:], frame.end])
    weights = torch.ones(len(labels))
    weights[(labels == frame.sen) | (labels == frame.dis)] = _MARKER_WEIGHT
    targets = Targets(torch.arange(len(labels)), labels, weights)
    after_dis = body.output.logits(states[torch.tensor(inputs) == frame.dis]).log_softmax(-1)
    return body.output(states, targets) + _MARKER_WEIGHT * (after_dis[:, frame.sen] - _RARE).relu().sum()


def _tables(network: Any) -> list[Tensor]:
    """Those with a row for each token. One that is shared comes once."""
    head = network.get_output_embeddings()
    sides = [network, network.get_decoder()]
    if network.config.is_encoder_decoder:
        sides.append(network.get_encoder())
    tables = [head.weight, head.bias, *(side.get_input_embeddings().weight for side in sides)]
    return [table for table in dict.fromkeys(tables) if table is not None]


def _mixtures(shape: HuggingFaceShape, vocabulary: Vocabulary, seed: int) -> dict[int, _Mixture]:
    """The noise matters: a plain blend could never outscore its own rows, which would be written for it."""
    frame = vocabulary.frame
    random = torch.Generator().manual_seed(seed)
    bases = {frame.sen: _blend(vocabulary, _SEN_STARTS_FROM), frame.dis: _blend(vocabulary, _DIS_STARTS_FROM)}
    mixtures = {}
    for row in shape.new_rows:
        sampled = torch.randint(shape.new_rows[0], (_ROWS_SAMPLED,), generator=random)
        offsets = torch.randn(_ROWS_SAMPLED, generator=random) * (_MARKER_NOISE if row in bases else 1)
        mixtures[row] = _Mixture(bases.get(row, {}), sampled, offsets.requires_grad_())
    return mixtures


def _blend(vocabulary: Vocabulary, weights: dict[str, int]) -> dict[int, float]:
    """The tokens of those characters that have one, with shares that sum to 1."""
    word = vocabulary.encode("a")
    found = {}
    for character, weight in weights.items():
        *before, last = vocabulary.encode(f"a{character}")  # A tokenizer may put a space before a text.
        if before == word:
            found[last] = weight
    return {token: weight / sum(found.values()) for token, weight in found.items()}
