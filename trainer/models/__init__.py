"""The packed encoder-decoder and its files."""
