"""The files that `translate` reads and writes."""
