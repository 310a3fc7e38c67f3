"""Keeping the secrets that an address may hold out of all that is shown or stored."""

import re

# A password should be percent-encoded, but one with a bare /, ? or space in it must not leak either.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:\[]*:(?!\d+(?:[/?\s]|[.,:;)'](?:\s|$)|$)|\s).*@|[^/\s]*@)")
_QUERY = re.compile(r"""(\b(?:https?|s3)://[^\s?]*)\?[^\s'"]*[^\s'".,:;)]""", re.IGNORECASE)
_SECRET_OPTION = re.compile(
    r"(?<=[?&])(\w*(?:password|passwd|pwd|token|secret)|odbc_connect)=[^&\s]*", re.IGNORECASE
)


def public(text: str) -> str:
    """Without the user name, the password and the signed query of any address in it."""
    return _SECRET_OPTION.sub(r"\1=", _QUERY.sub(r"\1", _LOGIN.sub("", text)))
