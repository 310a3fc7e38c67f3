"""The size of a text, in a unit that wrapping, joining and the cut into sentences leave unchanged."""

_ASCII_SPACES = bytes(code for code in range(128) if chr(code).isspace())


def text_size(text: str) -> int:
    """The number of characters that are not white space."""
    # The first two cases only save time. The space is the one white character that is printable.
    if text.isascii():
        return len(text.encode().translate(None, _ASCII_SPACES))
    if text.isprintable():
        return len(text) - text.count(" ")
    return len("".join(text.split()))
