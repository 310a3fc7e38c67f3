"""Some programs save "é" as two code points, which a tokenizer takes for another word.

Stories are mended. Parallel text gets a warning, because its scores must stay those that sacreBLEU gives.
"""

import logging
import unicodedata

log = logging.getLogger(__name__)


def join_accents(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def has_split_accents(text: str) -> bool:
    return len(join_accents(text)) < len(text)


def warn_of_split_accents(where: object, segments: int) -> None:
    if segments:
        log.warning(
            f"{where}: {segments} segment(s) have accents saved apart from their letters, which do not match "
            "the joined forms. Save all the files in Unicode NFC."
        )
