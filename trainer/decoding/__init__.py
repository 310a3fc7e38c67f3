"""Turning a model's predictions into text."""
