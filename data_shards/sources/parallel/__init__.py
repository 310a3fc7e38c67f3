"""Parallel text, from aligned lines, tables and markup."""
