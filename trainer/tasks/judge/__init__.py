"""The classifiers that judge stories, and the grammar filter."""
