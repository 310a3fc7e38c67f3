"""The one way in for a user's data: bytes, then lines or rows, then records, then checks.

1. `folders` finds the files, and `files` decodes them, under the options in `reading`.
2. `formats/` parses tables, JSON and markup into rows.
3. `columns` finds the parts of a record in those rows.
4. `stories/`, `books`, `parallel/` and `acceptability` make the records of a corpus, and `system_outputs/`
   the texts that are scored.
5. On the way, `ledger` accounts for every character, and `residue` finds what other programs have left.
"""
