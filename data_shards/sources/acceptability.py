"""Sentences that are labelled as acceptable or not, such as CoLA's."""

from collections.abc import Iterator, Sequence

from longloom.data_shards.sources.columns import (
    Columns,
    NamedSchema,
    read_fields,
)
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import table_format
from longloom.data_shards.sources.formats.rows import usual_width, width
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.text.accents import join_accents
from longloom.errors import InputError

_LABELS = {
    **dict.fromkeys(("1", "1.0", "1e+00", "true", "yes", "acceptable"), True),
    **dict.fromkeys(("0", "0.0", "0e+00", "false", "no", "unacceptable"), False),
}


class _Judgements(NamedSchema):
    labels = ("label",)

    def guess(self, rows: Sequence[Sequence[str]]) -> Columns | None:
        """CoLA's four columns: source, label, mark and sentence."""
        is_cola = usual_width(rows) == 4 and any(
            width(row) == 4 and row[1].strip().lower() in _LABELS for row in rows
        )
        return {"label": (1,), "sentence": (3,)} if is_cola else None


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
