"""Prompts and stories, from plain text, tables and chats."""
