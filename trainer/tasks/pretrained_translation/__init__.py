"""Translating with a pretrained model, and fine-tuning one with context."""
