"""Corpora: reading users' files, storing them as shards, and streaming them back."""
