"""Resampling methods behind the intervals and paired tests."""
