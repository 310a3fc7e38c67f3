"""Evaluating a run's models, as it trains or afterwards."""
