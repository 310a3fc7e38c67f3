"""Subtitles, Markdown and HTML, whose sentences are replaced in place so that all else stays as it is."""
