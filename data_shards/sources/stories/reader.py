"""Stories from a file in any format, whether to train on, to score or to take the prompts from."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any, Literal

from longloom.data_shards.sources.columns import (
    Columns,
    Fields,
    Schema,
    could_be_name,
    field_key,
    first_of,
    flattened,
    nested_size,
    read_fields,
)
from longloom.data_shards.sources.files import File, read_aligned
from longloom.data_shards.sources.formats.delimited import is_written_as_csv
from longloom.data_shards.sources.formats.detection import (
    CELLS,
    NAMED,
    detect_format,
    mostly,
    refuse_ids_in_lines,
)
from longloom.data_shards.sources.formats.rows import BARE, Row, has_header, has_tabs, usual_width, width
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.reading import check_choice
from longloom.data_shards.sources.residue import Residue
from longloom.data_shards.sources.stories.plain_text import (
    LAYOUTS,
    RawStory,
    is_one_quoted_column,
    read_story_text,
)
from longloom.data_shards.text.languages import detect_language
from longloom.data_shards.text.sentences import ends_sentence, split_sentences
from longloom.errors import InputError

FORMATS = (*NAMED, *LAYOUTS)
StoryUse = Literal["corpus", "output", "reference", "prompts"]

# In order of preference.
PROMPT = ("prompt", "instruction", "question", "wpsource", "source", "input", "context", "beginning")
_ANSWER = ("output", "response", "completion", "answer")
_CHAT = ("messages", "conversations", "conversation", "chat")
_STORY = ("story", "sentences", "wptarget", "target")
_OTHER_TEXT = ("text", "continuation", "completion", *_ANSWER, *_CHAT)
_GENERATED = ("generation", "generated", "generatedtext", "prediction")
_LIKE_AN_OUTPUT = re.compile(
    r"(?:model|system|llm)?(?:generat(?:ion|ed)|pred(?:ict(?:ion|ed)?)?|output|response|hyp(?:othesis)?)s?"
    r"(?:text|story|output)?"
)
_REFERENCE = ("reference", "references")

_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "chatgpt", "bing", "bard", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "functioncall", "observation", "ipython"), "tool"),
}


class StorySchema(Schema):
    remedy = (
        "Name them, as in --columns prompt=NAME,story=NAME, or by their numbers if there is no header. If "
        "the file has one story a line, give --format lines."
    )

    def __init__(self, file: File, purpose: StoryUse = "corpus") -> None:
        super().__init__(file, ("prompt", "story", "reference"))
        self.purpose = purpose
        self._has_sentence_in_each = False
        if purpose == "prompts":
            self.remedy = "Give --columns NAME or NUMBER for the prompts, or --format lines for whole lines."
        if purpose == "output":  # A model that writes bytes can write a NUL.
            self.forbidden = re.compile("[\ud800-\udfff]")

    def find(self, keys: Sequence[str], names: Sequence[str], chosen: Columns) -> Columns | None:
        if tuple(names) == BARE:
            return {"story": (0,)}
        columns = dict(chosen)
        if self.purpose == "output" and "reference" not in columns:
            columns["reference"] = tuple(keys.index(key) for key in _REFERENCE if key in keys)
        story = columns["story"] = chosen.get("story") or self._story(keys, columns)
        story_key = keys[story[0]] if story else ""
        if "prompt" not in chosen and story_key not in _CHAT:
            # Beside `text`, `source` says where the text came from.
            unusable = {
                "source": story_key not in ("", "target"),
                "question": story_key not in ("", *_ANSWER),
            }
            columns["prompt"] = first_of([key for key in PROMPT if not unusable.get(key)], keys, columns)
            if columns["prompt"] and keys[columns["prompt"][0]] in ("instruction", "question"):
                columns["prompt"] += first_of(("input", "context"), keys, columns)
        return columns if story or (self.purpose == "prompts" and columns["prompt"]) else None

    def _story(self, keys: Sequence[str], taken: Columns) -> tuple[int, ...]:
        numbered = sorted(
            (int(key[8:]), index) for index, key in enumerate(keys) if re.fullmatch(r"sentence\d{1,4}", key)
        )
        if numbered:
            return tuple(index for _, index in numbered if index not in taken.get("prompt", ()))
        # Beside an instruction, `text` is the whole of it in a model's template. Beside a prompt, it may be.
        answers = _ANSWER if "instruction" in keys else ()
        wanted = (*_STORY, *answers, *_OTHER_TEXT, *_GENERATED)
        could_be_template = {"prompt", "text"} <= set(keys) and {"completion", "response"} & set(keys)
        if could_be_template and not first_of((*_STORY, *answers), keys, taken):
            return ()
        if self.purpose in ("corpus", "prompts"):
            return first_of(wanted, keys, taken)
        text = first_of(("text", "sentences"), keys, taken)
        if self.purpose == "reference":
            return first_of((*answers, "text", "sentences") if text else ("reference", *wanted), keys, taken)
        # Of a story and a completion, either may be the one to score.
        free = set(keys) - {keys[index] for own in taken.values() for index in own}
        rivals = {key for key in free if _LIKE_AN_OUTPUT.fullmatch(key) or key in answers}
        if text:
            return () if rivals else text
        return first_of(wanted, keys, taken) if len(rivals | free.intersection(wanted)) < 2 else ()

    def guess(self, rows: Sequence[Sequence[str]]) -> Columns | None:
        """A story, a prompt and a story, or a sentence in each column. None may hold ids or titles."""
        usual = usual_width(rows)
        widest = max(map(width, rows))
        columns = [[row[i] for row in rows if i < len(row) and row[i].strip()] for i in range(usual)]
        is_prose = all(2 * sum(map(ends_sentence, cells)) >= len(cells) for cells in columns)
        if all(map(could_be_name, rows[0])) or not is_prose or usual == 1 < widest:
            return None
        self._has_sentence_in_each = widest > 2
        return {"prompt": (0,), "story": (1,)} if widest == 2 else {"story": tuple(range(widest))}

    def fit(self, row: Row, table_width: int, widest: int) -> Row:
        if self._has_sentence_in_each:
            return Row(row.line, BARE, [list(row.values)])
        return super().fit(row, table_width, widest)


def read_stories(
    file: File, ledger: Ledger, purpose: StoryUse = "corpus", target: File | None = None
) -> Iterator[RawStory]:
    """The stories of a file or, with `target`, the prompts of the first and the stories of the second."""
    check_choice("format", file.reading.format, FORMATS)
    if target:
        pairs = read_aligned(file, target)
        stories = (RawStory(line, ledger.take(prompt), ledger.take(text)) for line, prompt, text in pairs)
        return _cleaned(stories, target, ledger)
    schema = StorySchema(file, purpose)
    format = story_format(schema)
    if format == "text":
        return _cleaned(read_story_text(file, ledger, is_output=purpose != "corpus"), file, ledger)
    return _cleaned(_of_rows(format, schema, ledger), file, ledger)


def story_format(schema: StorySchema) -> str:
    file = schema.file
    format = detect_format(file)
    if format != "text" or file.reading.format or file.reading.separator:
        return format
    # In a list of prompts, "question" or "input" may well be a keyword.
    is_header = _names_a_prompt if schema.purpose == "prompts" else schema.is_header
    if schema.chosen or has_header(file, is_header) or is_one_quoted_column(file) or is_written_as_csv(file):
        return "table"
    refuse_ids_in_lines(file)
    return "table" if has_tabs(file) else "text"


def _names_a_prompt(cells: Sequence[str], _: object) -> bool:
    return not {"prompt", "instruction", "sentence1"}.isdisjoint(map(field_key, cells))


def _of_rows(format: str, schema: StorySchema, ledger: Ledger) -> Iterator[RawStory]:
    lacking = Counter[bool]()
    for fields in read_fields(format, schema, ledger):
        if schema.purpose == "output" and None in fields.of("story"):
            raise InputError(f'{fields.place}, has no value for its text. Write "" if the text is empty.')
        story = _story(fields, ledger)
        is_blank_row = format in CELLS and not (story.prompt or "".join(story.text)).strip()
        if is_blank_row and (schema.purpose == "corpus" or len(fields.values) > 1) and not _has_text(fields):
            continue
        lacking[story.prompt is None] += 1
        yield story
    if lacking.total() == 1 and _holds_columns(fields):
        raise InputError(f"{schema.file} has all its stories in one list. Write an object for each story.")
    if len(lacking) > 1 and schema.purpose == "corpus":
        schema.file.tell(
            f"{lacking[True]} record(s) in {schema.file} lack the prompt that the others have. Their first "
            "sentences serve instead.",
            is_warning=True,
        )


def _holds_columns(fields: Fields) -> bool:
    """Whether a lone record has a list of prompts and one of stories, or a list of whole stories."""
    values = fields.of("prompt") + fields.of("story")
    if not all(isinstance(value, list) and len(value) > 1 and isinstance(value[0], str) for value in values):
        return False
    if len(values) == 2:
        return len(values[0]) == len(values[1])
    texts = [str(text)[:1000] for text in values[0][:20]]
    language = detect_language(texts)
    return len(texts) > 2 and mostly([len(split_sentences(text, language)) > 1 for text in texts])


def _is_chat_column(fields: Fields) -> bool:
    return any(field_key(fields.names[index]) in _CHAT for index in fields.columns["story"])


def _has_text(fields: Fields) -> bool:
    return any("".join(value).strip() for value in fields.values)


def _story(fields: Fields, ledger: Ledger) -> RawStory:
    prompts, texts = fields.of("prompt"), fields.of("story")
    references = tuple(fields.joined(each, "reference") for each in flattened(fields.of("reference")))
    lists = [value for value in (*prompts, *texts) if isinstance(value, list) and value]
    if lists and (any(isinstance(each[0], dict) for each in lists) or _is_chat_column(fields)):
        return RawStory(fields.line, *_first_exchange(fields, prompts, texts, ledger), references)
    prompt = " ".join(fields.joined(value, "prompt") for value in prompts).strip() if prompts else None
    text = fields.text(texts[0], "story") if len(texts) == 1 else fields.text(list(flattened(texts)), "story")
    return RawStory(fields.line, prompt, text, references)


def _cleaned(stories: Iterator[RawStory], file: File, ledger: Ledger) -> Iterator[RawStory]:
    residue = Residue(file, ledger)
    for story in stories:
        line, prompt, text, references = story
        if file.reading.undo:
            text = residue.clean(text) if isinstance(text, str) else [*map(residue.clean, text)]
            story = RawStory(
                line, prompt and residue.clean(prompt), text, tuple(map(residue.clean, references))
            )
        else:
            residue.clean(story.whole_text or prompt or "")
        yield story
    residue.check()


def _first_exchange(fields: Fields, prompts: list[Any], texts: list[Any], ledger: Ledger) -> tuple[str, str]:
    """Of a chat, what the user says first and the answer. Later turns make no sense without those before."""
    said: dict[str, list[str]] = {"user": [], "assistant": []}
    # A turn that is only a text has the role that its place gives it.
    roles_of_texts = ["assistant"] if prompts else ["user", "assistant"]
    for own_roles, values in ((["user"], prompts), (roles_of_texts, texts)):
        for own_role, turn in zip(cycle(own_roles), flattened(values)):
            if isinstance(turn, dict):
                role, text = _turn(fields, turn, ledger)
            else:
                role = own_role
                text = fields.joined(turn, "turn")
            if role == "system":
                ledger.drop("system_turns", text)
            elif role in said and not said["assistant"] and (role == "user" or said["user"]):
                said[role].append(text)
            else:
                ledger.drop("other_turns", text)
    return " ".join(said["user"]), " ".join(said["assistant"])


def _turn(fields: Fields, turn: dict[str, Any], ledger: Ledger) -> tuple[str, str]:
    role = next((turn[key] for key in ("role", "from", "speaker", "author") if key in turn), None)
    key = next((key for key in ("content", "value", "text", "message") if key in turn), None)
    if not isinstance(role, str) or key is None:
        raise InputError(
            f"{fields.place}, has an object that is no turn of a chat. Give each a role and a content."
        )
    if field_key(role) not in _ROLES:
        raise InputError(
            f"{fields.place}, has a turn by {role[:30]!r}. Call the two sides user and assistant."
        )
    parts = [part.get("text") if isinstance(part, dict) else part for part in flattened([turn[key]])]
    text = fields.joined([part for part in parts if part is not None], "turn")
    ledger.left_out["markup"] += nested_size([turn]) - nested_size([text])
    return _ROLES[field_key(role)], text
