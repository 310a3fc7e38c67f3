"""How a prompt and its story become token ids.

A target is an opening, then `sentence <sen> <dis>` for each sentence, then the end token. The opening may
hold the id of `<dis>` and is no marker, so markers are known by position. In a chat template, the opening
is the template's last token before the assistant's words, and all the rest of it belongs to the source.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from longloom.data_shards.text.keywords import with_plan
from longloom.data_shards.text.languages import ENGLISH, is_english
from longloom.data_shards.text.sentences import join_sentences, spaces_sentences
from longloom.trainer.backbones.truncation import Encode, end_of, start_of
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.tasks.task import Coverage

_ORDER_NEEDS = (
    "It needs stories of which two sentences or more fit the window. Give hint.order_weight=0, raise "
    "max_tokens, or check with `longloom inspect` how the corpus is split into sentences."
)


@dataclass(frozen=True)
class Story:
    source: list[int]
    inputs: list[int]
    labels: list[int]
    sen: list[int]
    """For each sentence kept, the position whose label is its `<sen>`. The next one's label is `<dis>`."""
    truncated: bool
    """Whether anything was cut, of the prompt or of the story."""
    prompt_cut: bool


@dataclass(frozen=True)
class StoryLayout:
    vocabulary: Vocabulary
    max_tokens: int
    language: str = ENGLISH

    @property
    def sen(self) -> int:
        return self.vocabulary.mask

    @property
    def dis(self) -> int:
        return self.vocabulary.start

    @property
    def opening(self) -> list[int]:
        """The decoder's inputs before a story's first word."""
        return [*self.vocabulary.frame.opening]

    @property
    def prompt_limit(self) -> int:
        """The most tokens of a source, apart from those of a chat template."""
        return self.longest_source - self.vocabulary.frame.template_tokens

    @property
    def longest_source(self) -> int:
        """With a chat template, it may be more than `max_tokens`."""
        frame = self.vocabulary.frame
        return len(frame.before_prompt) + frame.prompt_room(self.max_tokens) + len(frame.after_prompt)

    def target_limit(self, source: Sequence[int], wanted: int) -> int:
        """The most inputs, up to `wanted`, that a target may have after this source."""
        shared = self.vocabulary.frame.shared_positions
        return min(wanted, shared - len(source)) if shared else wanted

    def source(self, prompt: str, plan: Sequence[str] | None = None) -> tuple[list[int], bool]:
        """What the model reads before the target, and whether that had to be cut.

        A story goes on from its prompt's end, so it is the start that is cut. A plan stays before it.
        """
        frame, encode = self.vocabulary.frame, self.vocabulary.encode_prompt
        room = frame.prompt_room(self.max_tokens)
        prompt = end_of(prompt, room, encode)
        tokens = encode(prompt if plan is None else with_plan(prompt, plan))
        is_cut = len(tokens) > room
        if is_cut:
            lead = [] if plan is None else encode(with_plan("", plan).rstrip())
            # A plan that runs on gives way too, but keeps half of the room.
            kept = min(len(tokens) - len(lead), room - min(len(lead), room // 2))
            tokens = lead[: room - kept] + tokens[len(tokens) - kept :]
        return [*frame.before_prompt, *tokens, *frame.after_prompt], is_cut

    def story(
        self,
        prompt: str,
        sentences: Sequence[str],
        plan: Sequence[str] | None = None,
        encode: Encode | None = None,
    ) -> Story:
        """Trailing sentences that do not fit are dropped whole. Only a first one is ever cut."""
        source, prompt_cut = self.source(prompt, plan)
        tokens, sen, truncated = self.opening, list[int](), prompt_cut
        frame, encode = self.vocabulary.frame, encode or self.vocabulary.encode
        limit = self.target_limit(source, self.max_tokens)
        for sentence in sentences:
            space = self._space(is_first=not sen)
            room = limit - len(tokens) - 2
            if frame.chat and not sen:
                words = self.vocabulary.encode_spaced(start_of(sentence, room, encode), frame.chat.story)
            else:
                words = encode(start_of(space + sentence, room, encode))
            truncated |= len(words) > room
            if len(words) > room and sen:
                break
            tokens += [*words[:room], self.sen, self.dis]
            sen.append(len(tokens) - 3)
        return Story(source, tokens, [*tokens[1:], self.vocabulary.end], sen, truncated, prompt_cut)

    def words(self, sentence: str, is_first: bool) -> list[int]:
        """A sentence's tokens as `story` has them, however many they are."""
        frame = self.vocabulary.frame
        if frame.chat and is_first:
            return self.vocabulary.encode_spaced(sentence, frame.chat.story)
        return self.vocabulary.encode(self._space(is_first) + sentence)

    def _space(self, is_first: bool) -> str:
        frame = self.vocabulary.frame
        return frame.space if spaces_sentences(self.language) and (frame.decoder_only or not is_first) else ""

    def coverage(self, prompt: str, sentences: Sequence[str], plan: Sequence[str] | None = None) -> Coverage:
        story = self.story(prompt, sentences, plan)
        characters, cut = len(prompt) + sum(map(len, sentences)), 0
        if story.truncated:
            planned = 0 if plan is None else len(with_plan("", plan))
            frame = self.vocabulary.frame
            read = story.source[len(frame.before_prompt) : len(story.source) - len(frame.after_prompt)]
            kept = max(0, len(self.vocabulary.decode(read)) - planned)
            kept += sum(map(len, self.sentences(story.labels)))
            cut = max(1, characters - kept)  # Decoding need not give back the very same characters.
        unserved = {"loss_order": _ORDER_NEEDS} if len(story.sen) < 2 else {}
        return Coverage(characters, cut, story.prompt_cut, unserved)

    def text(self, sentences: Sequence[str]) -> str:
        return join_sentences(sentences, self.language)

    def sentences(self, tokens: Sequence[int]) -> list[str]:
        """What the decoder wrote, cut at its markers and free of them."""
        ends = [i for i, token in enumerate(tokens) if token == self.sen]
        spans = zip([0, *ends], [*ends, len(tokens)], strict=True)
        texts = [" ".join(self.vocabulary.decode(tokens[start:end]).split()) for start, end in spans]
        if not is_english(self.language):
            # The limit on tokens may fall between the bytes of a character.
            texts[-1] = texts[-1].removesuffix("\N{REPLACEMENT CHARACTER}").rstrip()
        return [text for text in texts if text]
