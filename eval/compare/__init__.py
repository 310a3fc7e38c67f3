"""Several systems' scores in one table, with its wording and notes."""
