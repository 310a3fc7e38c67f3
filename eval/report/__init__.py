"""A comparison as Markdown, CSV, LaTeX and HTML."""
