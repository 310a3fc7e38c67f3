"""Longloom beside its peers."""
