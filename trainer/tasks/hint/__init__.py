"""HINT, and the story model that it shares with its baselines."""
