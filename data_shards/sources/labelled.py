"""Tables of labels: sentences judged for their grammar, and any other whose columns have known names."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from longloom.data_shards.sources.columns import Columns, Schema, field_key, first_of, read_fields
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats import detect_format
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.rows import usual_width, width
from longloom.data_shards.text.accents import join_accents
from longloom.errors import InputError

_LABELS = {
    **dict.fromkeys(("1", "1.0", "1e+00", "true", "yes", "acceptable"), True),
    **dict.fromkeys(("0", "0.0", "0e+00", "false", "no", "unacceptable"), False),
}


class NamedSchema(Schema):
    def __init__(
        self, file: File, names: Mapping[str, Collection[str]], needed: Collection[str], remedy: str
    ) -> None:
        """`names` has, for each part, what a header may call it, the likeliest first."""
        super().__init__(file, names)
        self._names, self._needed, self.remedy = names, needed, remedy

    def find(self, keys: Sequence[str], names: Sequence[str], chosen: Columns) -> Columns | None:
        found = {
            part: first_of(map(field_key, own), keys, chosen) for part, own in self._names.items()
        } | chosen
        return (
            {part: own for part, own in found.items() if own} if all(map(found.get, self._needed)) else None
        )


class _Judgements(NamedSchema):
    labels = ("label",)

    def guess(self, rows: Sequence[Sequence[str]]) -> Columns | None:
        """CoLA's four columns: source, label, mark and sentence."""
        is_cola = usual_width(rows) == 4 and any(
            width(row) == 4 and row[1].strip().lower() in _LABELS for row in rows
        )
        return {"label": (1,), "sentence": (3,)} if is_cola else None


def table_format(file: File) -> str:
    """For data that plain text cannot hold."""
    format = detect_format(file)
    return "table" if format == "text" else format


def read_judgements(file: File, ledger: Ledger) -> Iterator[tuple[str, bool]]:
    """Each sentence, and whether it is acceptable."""
    names = {"sentence": ("sentence", "text"), "label": ("label", "acceptable", "acceptability")}
    remedy = "Add a header with the columns sentence and label, or give --columns sentence=NAME,label=NAME."
    for fields in read_fields(table_format(file), _Judgements(file, names, names, remedy), ledger):
        text = " ".join(" ".join(fields.text([each or ""], "sentence")) for each in fields.of("sentence"))
        label = fields.label("label")
        if not fields.names and width(fields.values) > 4 and not file.reading.columns:
            raise InputError(f"{fields.place}, has {len(fields.values)} cells, and CoLA has four. Mend it.")
        if not (label or text.strip()):
            continue
        if label.lower() not in _LABELS:
            raise InputError(
                f"{fields.place}, has the label '{label[:40]}'. Write 1 for an acceptable sentence, and 0 "
                "for any other."
            )
        sentence = " ".join(join_accents(text).split())
        ledger.left_out["restyled"] += len(text) - len(join_accents(text))
        if sentence:
            yield sentence, _LABELS[label.lower()]
        else:
            ledger.drop("empty", "")
