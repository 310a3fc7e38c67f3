"""Bundled recipes and the demo's sample."""
