"""Several systems' scores in one table."""
