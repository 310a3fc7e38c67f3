"""Parallel text in rows: which columns hold the source, the references and a system's translation."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from longloom.data_shards.sources.columns import (
    Columns,
    Fields,
    Schema,
    could_be_name,
    field_key,
    first_of,
    read_fields,
)
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.delimited import Cells
from longloom.data_shards.sources.formats.detection import CELLS, NAMED, OBJECTS, detect_format, mostly
from longloom.data_shards.sources.formats.documents import Role, one_line
from longloom.data_shards.sources.formats.rows import BARE, Row, has_header, has_tabs, usual_width, width
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.document_marks import MarkedLine, tag_of
from longloom.data_shards.sources.reading import check_choice
from longloom.data_shards.text.languages import UNKNOWN, agree, language_code, languages_in_name
from longloom.data_shards.text.sentences import ends_sentence
from longloom.errors import InputError

BOTH: tuple[Role, ...] = ("source", "reference")

# In order of preference.
SOURCE = ("source", "src", "sourcetext", "sourcesentence", "srctext")
TARGET = ("target", "tgt", "trg", "reference", "ref", "targettext", "targetsentence", "tgttext", "trgtext")
SYSTEM = ("translation", "hypothesis", "hyp", "mt")
_DOCUMENT = ("docid", "documentid", "document", "doc")
_GENERATED = ("prediction", "generation")
_TEXT = ("text", "sentences", "sentence")
_ALONE = {  # Further names, where only one side is read.
    "source": (*_TEXT[::-1], "input"),
    "target": ("output", *_TEXT, *_GENERATED),
    "translation": (*_GENERATED, "output", *_TEXT),
}
_PART_OF = {"source": "source", "reference": "target", "system": "translation"}

_EUROPARL_SITTING = re.compile(r"(?:.*/)?ep-\d\d-\d\d-\d\d.*")
_NUMBER = re.compile(r"-?[\d.]+")
_NOT_A_SENTENCE = re.compile(
    r"(?=\S*\d)[!-~]+|https?://\S+|[a-z-]+(?:\.[a-z-]+)+|[a-z]{2,3}(?:[_-]\w{2,4})?|"
)
_FEWEST_ROWS = 8

FORMATS = ("lines", *NAMED)

_SAMPLED_ROWS = 200


class PairSchema(Schema):
    """Where columns are named by language, the first row settles the direction for all."""

    labels = ("document", "id")
    remedy = (
        "Call them source and target, or give --columns source=NAME,target=NAME, with numbers if there is no "
        "header. For a file of each language, give the one column's name, and both files."
    )

    def __init__(self, file: File, roles: Sequence[Role] = BOTH) -> None:
        super().__init__(file, (*_PART_OF.values(), "document"))
        self.parts = [_PART_OF[role] for role in roles]
        self.languages = UNKNOWN
        self.has_guessed_ids = False
        self._has_objects = detect_format(file) in OBJECTS
        if self.parts == ["translation"]:
            self.remedy = "Name the output's column with --columns NAME. A file of targets is for --ref."
        self.has_both = False
        """Whether the last row has a target beside a system's translation."""

    def find(self, keys: Sequence[str], names: Sequence[str], chosen: Columns) -> Columns | None:
        if tuple(names) == BARE:
            self.has_both = False
            return {self.parts[0]: (0,)} if len(self.parts) == 1 else None
        source, target, system = (
            chosen.get(part) or first_of(wanted, keys, chosen)
            for part, wanted in (("source", SOURCE), ("target", TARGET), ("translation", SYSTEM))
        )
        # A table's target is scored only if no other column could be the output. That of an object never is.
        has_others = bool(set(keys) - {*SOURCE, *TARGET, *_DOCUMENT, "id", ""})
        is_only_reference = bool(target) and (self._has_objects or has_others)
        if not (source and (target or system)) and not chosen.keys() & set(self.parts):
            source, target = self._by_language(names) or (source, target)
        alone = first_of(_ALONE[self.parts[0]], keys, chosen) if len(self.parts) == 1 else ()
        lists = first_of(["references"], keys, {})
        could_be_gold = system and keys[system[0]] == "translation" and "translation" not in chosen
        if could_be_gold and self.parts == ["translation"] and first_of(_GENERATED, keys, chosen):
            return None
        self.has_both = bool((target or lists) and (system or alone))
        found = {
            "source": source or alone,
            "target": target or (system or lists if len(self.parts) > 1 else lists or system) or alone,
            "translation": system or alone or (() if is_only_reference else target),
        }
        columns = {part: found[part] for part in self.parts}
        if not all(columns.values()):
            return None
        if "target" in columns:
            texts = tuple(index for index in columns["target"] if index not in lists)
            columns["target"] = texts[:1]
            columns["references"] = texts[1:] + lists
        columns["document"] = chosen.get("document") or first_of(_DOCUMENT, keys, columns)
        columns["id"] = first_of(["id"], keys, columns)
        return columns

    def _by_language(self, names: Sequence[str]) -> tuple[tuple[int], tuple[int]] | None:
        codes = _language_columns(names)
        if len(codes) < 2:
            return None
        wanted = self.languages if any(self.languages) and len(codes) == 2 else self.file.reading.languages
        picked = [code if code in codes else _only_agreeing(code, codes) for code in wanted]
        # A side that is not picked takes the next column, unless there is a choice that matters.
        needed = [picked[part != "source"] for part in self.parts]
        if not all(needed) and (len(codes) > 2 or all(wanted)):
            lacks = f", not {' and '.join(wanted)}" if all(wanted) else ""
            remedy = "Pick two with --languages, or name" if len(self.parts) > 1 else "Name"
            raise InputError(
                f"{self.file} has the languages {', '.join(codes)}{lacks}. {remedy} the columns with "
                "--columns."
            )
        others = (code for code in codes if code not in picked)
        self.languages = picked[0] or next(others), picked[1] or next(others)
        return (codes[self.languages[0]],), (codes[self.languages[1]],)

    def is_header(self, cells: Sequence[str], above: Sequence[Cells]) -> bool:
        if self.chosen and not self.is_by_number:
            return super().is_header(cells, above)
        keys = set(map(field_key, cells))
        if keys & {*SOURCE} and keys & {*TARGET, *SYSTEM}:
            return True
        if len(self.parts) == 1 and keys & {*SOURCE, *TARGET, *SYSTEM, *_ALONE["translation"]}:
            return not above or len(cells) == 1 or all(len(row) < len(cells) for _, row in above)
        codes = _language_columns(cells)
        # Codes such as "no" and "it" are words too, so below another pair they make no header.
        is_below_pair = any(sum(any(map(str.isalpha, cell)) for cell in row) > 1 for _, row in above)
        are_words = is_below_pair and any(len(cells[index]) < 4 for index in codes.values())
        return len(codes) > 1 and not are_words

    def reference_beside(self, fields: Fields) -> object:
        """Where only a system's output is read, the reference in its row, if there is one."""
        names = map(field_key, self.chosen.get("target", TARGET))
        places = first_of(names, [*map(field_key, fields.names)], fields.columns)
        return fields.values[places[0]] if places and self.parts == ["translation"] else None

    def is_title(self, cells: Sequence[str], table_width: int) -> bool:
        return len(cells) == 1 < table_width and not tag_of(cells[0].strip())

    def guess(self, rows: Sequence[Sequence[str]]) -> Columns | None:
        """The first two columns of text. A system's output must be the only one after its source."""
        texts = _text_columns(rows)
        has_choice = len(texts) > 2 and self.parts == ["translation"]
        if _looks_like_header(rows) or len(texts) < len(self.parts) or has_choice:
            return None
        source, target = texts[0], texts[:2][-1]
        named = languages_in_name(self.file.name)
        wanted = self.file.reading.languages
        if all(named) and any(wanted) and all(map(agree, named[::-1], wanted)):
            named, source, target = (named[1], named[0]), target, source
        self.languages = named
        columns: Columns = {part: (source if part == "source" else target,) for part in self.parts}
        if len(rows[0]) > 3 and _EUROPARL_SITTING.fullmatch(rows[0][2].strip()):
            columns["document"], self.has_guessed_ids = (2, 3), True  # The sitting and its chapter.
        return columns

    def fit(self, row: Row, table_width: int, widest: int) -> Row:
        text = row.values[0].strip() if len(row.values) == 1 else ""
        if text and not tag_of(text) and table_width > 1 and self.file.suffix not in (".xlsx", ".xlsm"):
            raise InputError(
                f"{self.file}, line {row.line}, has 1 column where {table_width} are expected. Put a "
                "delimiter between the source and the target."
            )
        return super().fit(row, table_width, widest)


def _refuse_labels(schema: PairSchema, rows: Sequence[Fields]) -> None:
    """A column called `source` may name the corpus or the language, while another has the sentences."""
    if len(rows) < _FEWEST_ROWS or not rows[0].names:
        return
    names, columns = rows[0].names, rows[0].columns
    cells = {
        index: [str(fields.values[index] or "").strip() for fields in rows] for index in range(len(names))
    }
    unread = sorted(cells.keys() - set(chain(*columns.values())))
    prose = [names[index] for index in unread if mostly(list(map(ends_sentence, cells[index])))]
    for part in ("source", "target"):
        if part in schema.chosen:
            continue
        for index in columns.get(part, ()):
            if prose and any(cells[index]) and _are_labels(cells[index]):
                raise InputError(
                    f"In {schema.file}, the column '{names[index]}' has labels such as "
                    f"{max(cells[index])[:30]!r}, and '{prose[0]}' has sentences. Name the text with "
                    "--columns."
                )


def _text_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    """Those that hold neither ids, scores, categories, addresses nor the codes of languages."""
    table_width = usual_width(rows)
    columns = [
        [row[index].strip() for row in rows if len(row) >= table_width] for index in range(table_width)
    ]
    if table_width <= 2:  # These may be the words of a glossary.
        return [index for index, cells in enumerate(columns) if not all(map(_NUMBER.fullmatch, cells))]
    return [index for index, cells in enumerate(columns) if not _are_labels(cells)]


def _are_labels(cells: Sequence[str]) -> bool:
    is_category = 4 * len(set(cells)) <= len(cells) and all(map(could_be_name, cells))
    return is_category or all(map(_NOT_A_SENTENCE.fullmatch, cells))


def _looks_like_header(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has one of the usual names, or has identifiers where the others have phrases."""
    first, *below = rows
    if any(
        field_key(cell) in (*SOURCE, *TARGET, *SYSTEM, "docid") and not ends_sentence(cell) for cell in first
    ):
        return True
    openings = [re.split(r"[\W_]", cell.strip().lower())[0] for cell in first if could_be_name(cell)]
    sides = [
        word for word in openings if word in (*SOURCE, *TARGET) or (len(word) > 3 and language_code(word))
    ]
    if len(sides) > 1:
        return True  # Such as "Source (EN)" or "French sentences".
    are_identifiers = all(re.fullmatch(r"[a-z\d_.]*", cell.strip()) for cell in first)
    return are_identifiers and mostly([" " in "".join(row) for row in below])


def _language_columns(names: Sequence[str]) -> dict[str, int]:
    """The place of each language's column. Those inside an object called `translation` come first."""
    inside = {}
    for index, name in enumerate(names):
        outer, dot, inner = name.lower().partition(".")
        if outer == "translation" and dot:
            inside[language_code(inner, rare=True) or inner] = index
    codes = {language_code(name.partition(" (")[0]): index for index, name in enumerate(names)}
    codes.pop("", None)
    if len(codes) > 2:
        codes.pop("id", None)  # Far more often a row's number than Indonesian.
    if len(inside) > 2:
        inside = {code: index for code, index in inside.items() if language_code(code, rare=True)} or inside
    return inside or codes


def _only_agreeing(code: str, codes: Iterable[str]) -> str:
    agreeing = [other for other in codes if code and agree(code, other)]
    return agreeing[0] if len(agreeing) == 1 else ""


def pair_format(file: File, tabs: bool = True) -> str:
    """With `tabs`, text that has them in most lines is a table, unless its name gives it one language."""
    check_choice("format", file.reading.format, FORMATS)
    format = detect_format(file)
    if format != "text" or file.reading.format:
        return format
    if file.reading.columns:
        return "table"
    is_table = not file.language and (
        (tabs and has_tabs(file)) or has_header(file, PairSchema(file).is_header)
    )
    return "table" if is_table else "text"


def read_segments(format: str, schema: PairSchema, ledger: Ledger) -> Iterator[MarkedLine]:
    """With a cell for each of the schema's roles, followed by one for each further reference."""
    rows = read_fields(format, schema, ledger)
    sample = list(islice(rows, _SAMPLED_ROWS))
    _refuse_labels(schema, [fields for fields in sample if fields.names == sample[0].names])
    for number, fields in enumerate(chain(sample, rows), 1):
        values = [fields.values[index] for part in schema.parts for index in fields.columns[part][:1]]
        name = fields.label("document") if fields.columns.get("document") else ""
        for further in fields.of("references"):
            if isinstance(further, list):
                values += further
            elif further:
                values.append(further)
        values += [None] * (len(schema.parts) - len(values))  # Its list of references may be empty.
        if format in CELLS:
            cells = tuple(one_line("".join(fields.text(each, "text"))) for each in values)
            has_other_side = len(schema.parts) == 1 and not cells[0] and width(fields.values) > 0
            yield MarkedLine(fields.line, cells, name, 0, has_other_side)
            continue
        texts = _sentences(fields, values, schema)
        row = 0
        if not name and (isinstance(values[0], list) or len(texts[0]) > 1):
            name = fields.label("id")
            row = number
        yield from (MarkedLine(fields.line, each, name, row) for each in zip(*texts, strict=True))


def _sentences(fields: Fields, values: Sequence[object], schema: PairSchema) -> list[list[str]]:
    """Line breaks end sentences if all the row's texts have equally many."""
    texts = [fields.text(value, "text") for value in values]
    sides = [[*map(one_line, text if isinstance(text, list) else text.strip().split("\n"))] for text in texts]
    lengths = set(map(len, sides))
    reference = schema.reference_beside(fields) if len(sides[0]) > 1 else None
    if isinstance(reference, str):
        lengths.add(reference.strip().count("\n") + 1)
    if len(lengths) > 1 and not any(isinstance(text, list) for text in texts):
        return [[" ".join(filter(None, side))] for side in sides]
    if len(set(map(len, sides))) == 1:
        return sides
    raise InputError(
        f"{fields.place}, has sides of {' and '.join(str(len(side)) for side in sides)} sentences. Give each "
        "source sentence one translation."
    )
