"""What `prepare` and `inspect` say about a corpus."""

from collections import Counter

from longloom.data_shards.corpus import PARALLEL, Corpus, Record
from longloom.data_shards.text.languages import language_name
from longloom.data_shards.text.sentences import words
from longloom.launch.cli.output import print_json, print_table, results
from longloom.progress import progress
from longloom.storage.identity import shareable_name

SplitStatistics = dict[str, dict[str, float]]

_SHOWN_SENTENCES, _SHOWN_CHARACTERS = 5, 200

_MEANINGS = {
    "duplicates": "copies of a training record",
    "leaks": "training records that are also in val or test",
    "near_copies": "training records that are much like one in val or test",
    "empty": "records with no story, or an empty prompt",
    "not_drawn": "left over by --draw",
    "title_lines": "titles above the first record",
    "repeated_headers": "header rows inside a table",
    "total_rows": "a spreadsheet's rows of sums",
    "tag_lines": "lines of tags, such as a talk's title",
    "system_turns": "a chat's instructions to the model",
    "other_turns": "a chat's turns after its first answer",
    "texts_undone": "had subword pieces or escapes",
    "gutenberg_lines": "Project Gutenberg's header, credits and licence",
    "heading_lines": "titles, lists of contents and ornaments",
    "bracketed_notes": "[Illustration] and the like",
    "leftover_sentences": "the end of a book, too short for a window",
    "short_files": "files too short for a window",
    "stories_cut": "longer than the limit; --max-sentences 0 keeps all",
    "sentences_cut": "past the limit",
    "stories_without_prompt": "kept with an empty prompt",
    "names_replaced": "now placeholders",
    "italics_marks_removed": "underscores around words",
}
_PARALLEL_MEANINGS = _MEANINGS | {
    "empty": "training pairs with an empty side",
    "leaked_pairs": "pairs of val or test, cut out of training documents",
    "near_copies": "training pairs that are much like one in val or test",
    "further_references": "training uses the first reference",
    "documents_without_reference": "such as WMT's test suites",
    "empty_pairs_kept": "pairs with an empty side, in their places in val or test",
    "stock_phrases_shared": "short, lone pairs of val or test that training documents keep",
}


def measure(corpus: Corpus, limit: int | None) -> SplitStatistics:
    statistics: SplitStatistics = {}
    key = "source" if corpus.kind == PARALLEL else "sentences"
    with progress("Reading", total=sum(corpus.splits.values())) as update:
        done = 0
        for split in corpus.splits:
            lengths = Counter[int]()
            word_count = 0
            for record in corpus.records(split, limit):
                lengths[len(record[key])] += 1
                word_count += sum(len(words(sentence, corpus.language)) for sentence in record[key])
                done += 1
                if done % 1000 == 0:
                    update(done)
            count = max(lengths.total(), 1)
            statistics[split] = {
                "shards": len(corpus.shards(split)),
                "mean_sentences": round(sum(length * times for length, times in lengths.items()) / count, 2),
                "max_sentences": max(lengths, default=0),
                "mean_words": round(word_count / count, 2),
            }
    return statistics


def report(
    corpus: Corpus, as_json: bool, statistics: SplitStatistics | None = None, is_dry_run: bool = False
) -> None:
    if as_json:
        print_json(corpus.to_json() | ({"statistics": statistics} if statistics else {}))
        return
    place = "none is kept in a dry run" if is_dry_run else corpus.path
    for name, value in {"corpus": place, **_facts(corpus)}.items():
        results.print(f"{name:<13}{value}", soft_wrap=True)
    _print_splits(corpus, statistics)
    _print_losses(corpus)
    _print_record(corpus.example)


def _facts(corpus: Corpus) -> dict[str, object]:
    facts: dict[str, object] = {"kind": corpus.kind, "fingerprint": corpus.fingerprint}
    if corpus.kind != PARALLEL:
        return facts | {
            "teacher": shareable_name(corpus.teacher),
            "splitter": corpus.splitter,
            "language": language_name(corpus.language),
            "style": corpus.conventions.describe(),
        }
    facts["languages"] = " into ".join(corpus.languages) or "unknown; --languages names them"
    if corpus.pseudo_documents:
        facts["grouping"] = (
            f"sentence data is grouped into pseudo-documents of {corpus.pseudo_documents} sentences"
        )
    return facts


def _print_splits(corpus: Corpus, statistics: SplitStatistics | None) -> None:
    figures = statistics or {split: {} for split in corpus.splits}
    results.print()
    print_table(
        ["split", "records", *(name.replace("_", " ") for name in figures["train"])],
        ([split, count, *map(str, figures[split].values())] for split, count in corpus.splits.items()),
    )
    if corpus.kind == PARALLEL:
        rows = []
        for split, parts in corpus.pairs.items():
            records = corpus.parts(split)
            rows += [[split, part, records.get(part, 0), pairs] for part, pairs in parts.items()]
        results.print()
        print_table(["split", "part", "records", "sentence pairs"], rows)


def _print_losses(corpus: Corpus) -> None:
    meanings = _PARALLEL_MEANINGS if corpus.kind == PARALLEL else _MEANINGS
    for title, reasons in (("dropped", corpus.dropped), ("changed", corpus.changed)):
        rows = [[reason, count, meanings.get(reason, "")] for reason, count in reasons.items() if count]
        if rows:
            results.print()
            print_table([title, "count", ""], rows)
    if corpus.text:
        sizes = {
            "read": corpus.text["read"],
            "in records": corpus.text["in_records"],
            **corpus.text["left_out"],
        }
        results.print()
        print_table(
            ["text", "characters", "share"],
            ([name, size, f"{size / max(1, sizes['read']):.1%}"] for name, size in sizes.items()),
        )


def _print_record(record: Record) -> None:
    """In quotes, which show where each sentence was cut, and keep control characters off the terminal."""
    results.print("\nOne record, as it was read:")
    for key, value in record.items():
        items = value if isinstance(value, list) else [value]
        lines = [repr(item) for item in items[:_SHOWN_SENTENCES]]
        lines = [
            line if len(line) <= _SHOWN_CHARACTERS else line[:_SHOWN_CHARACTERS] + "..." for line in lines
        ]
        if len(items) > _SHOWN_SENTENCES:
            lines.append(f"and {len(items) - _SHOWN_SENTENCES} more")
        for index, line in enumerate(lines):
            results.print(f"  {'' if index else key:<11}{line}", soft_wrap=True)
