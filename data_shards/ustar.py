"""Tar archives with the very bytes of WebDataset's `TarWriter`, which is slower and imports torch."""

import tarfile
from collections.abc import Iterable

_NAME_BYTES = 100


def _blank_header() -> bytes:
    member = tarfile.TarInfo("")
    member.mode = 0o444
    return member.tobuf(tarfile.USTAR_FORMAT)


# A header is the name, mode and owner, the size, the time, the checksum, and the rest.
_BLANK = _blank_header()
_OWNER, _TIME, _REST = _BLANK[100:124], _BLANK[136:148], _BLANK[155:]
_BLANK_SUM = sum(_OWNER + _TIME + b" " * 7 + _REST)  # The checksum's own place counts as spaces.


def pack(members: Iterable[tuple[str, bytes]]) -> tuple[bytes, list[tuple[int, int]]]:
    """An archive of (name, content) pairs, and the offset and size of each content in it."""
    archive, places = bytearray(), []
    for name, content in members:
        label, size = name.encode(), b"%011o\0" % len(content)
        if len(label) > _NAME_BYTES:
            raise ValueError(f"The name {name} is too long for a tar header.")
        checksum = b"%06o\0" % (_BLANK_SUM + sum(label) + sum(size))
        archive += b"".join((label.ljust(_NAME_BYTES, b"\0"), _OWNER, size, _TIME, checksum, _REST))
        places.append((len(archive), len(content)))
        archive += content + bytes(-len(content) % tarfile.BLOCKSIZE)
    archive += bytes(2 * tarfile.BLOCKSIZE)
    archive += bytes(-len(archive) % tarfile.RECORDSIZE)
    return bytes(archive), places
