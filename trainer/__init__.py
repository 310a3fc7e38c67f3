"""The training loop, its models and its tasks."""
