"""What `prepare` and `inspect` say about a corpus."""

from collections import Counter
from typing import Any

from longloom.data_shards.corpus import PARALLEL, Corpus
from longloom.data_shards.identity import shareable_name
from longloom.launch.output import print_json, print_table, progress, results

Statistics = dict[str, dict[str, float]]

_MEANINGS = {
    "duplicates": "copies of a training record",
    "leaks": "training records that are also in val or test",
    "near_copies": "training records that are much like one in val or test",
    "empty": "records with no story, or an empty prompt",
    "not_drawn": "left over by --draw",
    "title_lines": "titles above the first story",
    "repeated_headers": "header rows inside a table",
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


def measure(corpus: Corpus, limit: int | None) -> Statistics:
    statistics: Statistics = {}
    key = "source" if corpus.kind == PARALLEL else "sentences"
    with progress("Reading", total=sum(corpus.splits.values())) as update:
        done = 0
        for split in corpus.splits:
            lengths, words = Counter[int](), 0
            for record in corpus.records(split, limit):
                lengths[len(record[key])] += 1
                words += sum(len(sentence.split()) for sentence in record[key])
                if (done := done + 1) % 1000 == 0:
                    update(done)
            count = max(lengths.total(), 1)
            statistics[split] = {
                "shards": len(corpus.shards(split)),
                "mean_sentences": round(sum(length * times for length, times in lengths.items()) / count, 2),
                "max_sentences": max(lengths, default=0),
                "mean_words": round(words / count, 2),
            }
    return statistics


def report(corpus: Corpus, as_json: bool, statistics: Statistics | None = None) -> None:
    is_parallel = corpus.kind == PARALLEL
    facts, shown = _parallel_facts(corpus) if is_parallel else _story_facts(corpus)
    common = {"kind": corpus.kind, "fingerprint": corpus.fingerprint}
    counts = {"dropped": corpus.dropped, "changed": corpus.changed}
    if as_json:
        extra = {"statistics": statistics} if statistics else {}
        print_json({"splits": corpus.splits, **counts, **common, **facts, **extra})
        return
    for name, value in {"corpus": corpus.path, **common, **shown}.items():
        results.print(f"{name:<13}{value}", soft_wrap=True)
    results.print()
    figures = statistics or {split: {} for split in corpus.splits}
    print_table(
        ["split", "records", *(name.replace("_", " ") for name in figures["train"])],
        ([split, count, *map(str, figures[split].values())] for split, count in corpus.splits.items()),
    )
    if is_parallel:
        results.print()
        print_table(
            ["split", "part", "records", "sentence pairs"],
            (
                [split, part, corpus.parts(split).get(part, 0), pairs]
                for split, parts in corpus.pairs.items()
                for part, pairs in parts.items()
            ),
        )
    meanings = _PARALLEL_MEANINGS if is_parallel else _MEANINGS
    for title, reasons in counts.items():
        if rows := [[reason, count, meanings.get(reason, "")] for reason, count in reasons.items() if count]:
            results.print()
            print_table([title, "count", ""], rows)


def _story_facts(corpus: Corpus) -> tuple[dict[str, Any], dict[str, str]]:
    """What is particular to the kind, for JSON and for people."""
    names = {"teacher": shareable_name(corpus.teacher), "splitter": corpus.splitter}
    flags = {key: value for key, value in corpus.conventions.to_json().items() if isinstance(value, bool)}
    return {**names, "conventions": flags}, {**names, "style": corpus.conventions.describe()}


def _parallel_facts(corpus: Corpus) -> tuple[dict[str, Any], dict[str, str]]:
    facts = {
        "languages": corpus.languages,
        "pseudo_documents": corpus.pseudo_documents,
        "parts": {split: corpus.parts(split) for split in corpus.splits},
        "pairs": corpus.pairs,
    }
    shown = {"languages": " into ".join(corpus.languages) or "unknown; --languages names them"}
    if size := corpus.pseudo_documents:
        shown["grouping"] = f"sentence data is grouped into pseudo-documents of {size} sentences"
    return facts, shown
