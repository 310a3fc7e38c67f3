"""The checks that stop `prepare` when text has gone missing, or the corpus cannot be what was meant."""

from collections.abc import Mapping

from longloom.data_shards.prepare.pool import Shares
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.reading import Reading

# Smaller inputs are trials, in which any share can come about.
_FEWEST_CHARACTERS = 500
_FEWEST_HELD_OUT = 50
_UNEXPLAINED_SHARE = 0.01

# The reasons that should take only a part of the text, each with what to do if it takes most.
_REMEDIES = {
    "empty": "Check that --format and --columns find both parts of a record.",
    "title_lines": "Check --format and --columns.",
    "other_turns": "Only a chat's first exchange is read. Save the wanted turns as prompts and stories.",
    "heading_lines": "Give --format wrapped, paragraphs or sentences. Verse belongs in `prepare stories`.",
    "leftover_sentences": "Give a smaller --sentences, check --language, or use `prepare stories`.",
    "duplicates": "Check that --columns picks the text, and not something that many records share.",
    "leaks": "Check that the training files are not those of --val or --test.",
    "near_copies": "Give --keep-near-copies if the texts are meant to be so alike.",
}


def check_explained(ledger: Ledger, in_records: int, reading: Reading) -> None:
    unexplained = ledger.left_out["unexplained"] = ledger.read - in_records - ledger.left_out.total()
    if unexplained > _UNEXPLAINED_SHARE * ledger.read:
        reading.stop_unless_allowed(
            "losses",
            f"Of {ledger.read:,} characters in the files, {unexplained:,} are in no record, as when text "
            "stands outside the segments of SGML or XML. Mend the markup, or give another --format.",
        )


def check_losses(ledger: Ledger, in_records: int, reading: Reading) -> None:
    kept = in_records + ledger.left_out["not_drawn"]
    losses = {reason: ledger.left_out[reason] for reason in _REMEDIES}
    lost = sum(losses.values())
    reason = max(losses, key=losses.__getitem__)
    if lost > max(kept, _FEWEST_CHARACTERS):
        reading.stop_unless_allowed(
            "losses",
            f"Most of the text would be dropped: {lost / (lost + kept):.0%}, chiefly as {reason} "
            f"({ledger.dropped[reason]:,}). {_REMEDIES[reason]}",
        )


def check_sizes(sizes: Mapping[str, int], shares: Shares, unit: str, remedy: str, reading: Reading) -> None:
    """Splits are drawn by whole books or documents, which may be few and of very different sizes."""
    for split, share in shares.items():
        if share < shares["train"] and sizes[split] > max(sizes["train"], _FEWEST_HELD_OUT):
            reading.stop_unless_allowed(
                "small-train",
                f"The train split would have {sizes['train']:,} {unit}, and {split} {sizes[split]:,}. "
                f"{remedy}",
            )
