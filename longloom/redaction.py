"""Keeping the secrets that an address may hold out of all that is shown or stored."""

import re
from typing import Any

# `Path` folds the two slashes of an address into one.
_AFTER_SCHEME = r"(?:(?<=://)|(?<=\w\w:/)(?!/))"
# A password should be percent-encoded, but one with a bare /, ? or space in it must not leak either.
LOGIN = re.compile(_AFTER_SCHEME + r"(?:[^/\s:\[]*:(?!\d+(?:[/?\s]|[.,:;)'](?:\s|$)|$)|\s).*@|[^/\s]*@)")
_QUERY = re.compile(
    r"""(\b(?:https?|s?ftps?|s3a?|gc?s|az|abfss?|wasbs?|hf):/[^\s?]*)\?[^\s'"]*[^\s'".,:;)]""", re.IGNORECASE
)
_SECRET_OPTION = re.compile(
    r"(?<=[?&])(\w*(?:password|passwd|pwd|token|secret)|odbc_connect)=[^&\s]*", re.IGNORECASE
)


def public(text: str) -> str:
    """Without the user name, the password and the signed query of any address in it."""
    return _SECRET_OPTION.sub(r"\1=", _QUERY.sub(r"\1", LOGIN.sub("", text)))


def public_values(value: Any) -> Any:
    """`public` for every string in nested dicts and lists."""
    if isinstance(value, dict):
        return {key: public_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [public_values(item) for item in value]
    return public(value) if isinstance(value, str) else value
