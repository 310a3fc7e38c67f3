"""The one way in for a user's data: bytes, then lines or rows, then records, then checks.

Bytes         files and folders, under the options in reading
Rows          formats and rows, with the parsers delimited, json_values, binary_tables, xml and sgml
Records       columns finds their parts; stories (with chats), books and labelled make them
Translations  marks, pair_columns, pairs, sides, alignment and parallel
Checks        ledger, residue, lengths and row_ids
For commands  scored_stories, scored_translations, output_kind and translation_input
"""
