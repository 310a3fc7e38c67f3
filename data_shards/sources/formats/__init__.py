"""Parsers: from the bytes of a table, of JSON or of markup to rows and documents."""
