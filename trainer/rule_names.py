"""Longloom's own decoding rules, by name: `NAME`, `NAME=VALUE`, or `NAME=VALUE/KEY=VALUE/...`.

A rule is a dataclass whose fields are keys. The first value is that of its first field. The text has no
comma, colon or space, so it is one item in a YAML list and one word on a command line.
"""

from pkgutil import resolve_name
from typing import Any

from longloom.errors import InputError, suggest
from longloom.keys import keys_of

RULES = {
    "top-k": "truncation:TopK",
    "min-p": "truncation:MinP",
    "repetition-penalty": "repetition:RepetitionPenalty",
    "no-repeat-ngram": "repetition:NoRepeatNgram",
    "novelty": "novelty:Novelty",
}
"""Each is a class in decoding/rules/, which is imported when it is asked for."""


def _class_of(name: str) -> Any:
    return resolve_name(f"longloom.trainer.decoding.rules.{RULES[name]}")


def built_in_rule(text: str) -> Any:
    name, values = _parsed(text)
    return _class_of(name)(**values)


def spelt_out(text: str) -> str:
    """With every parameter, so that what is stored does not depend on a release's defaults."""
    name, values = _parsed(text)
    written = {key: str(value).lower() if isinstance(value, bool) else value for key, value in values.items()}
    parts = [f"{key if place else name}={value}" for place, (key, value) in enumerate(written.items())]
    return "/".join(parts) or name


def _parsed(text: str) -> tuple[str, dict[str, Any]]:
    head, *others = [part.strip().partition("=") for part in text.split("/")]
    name, has_value, first = head
    if name not in RULES:
        raise InputError(
            f"'{name}' is no decoding rule. {suggest(name, RULES)} Name your own code as my.module:name."
        )
    keys, origin = keys_of(_class_of(name)), f"The decoding rule {text}"
    given = [(next(iter(keys), name), first)] if has_value else []
    given += [(key, value) for key, _, value in others]
    values = {key: declared.default for key, declared in keys.items()}
    for key, value in given:
        if key not in keys:
            raise InputError(f"{origin}: '{key}' is none of its parameters. In full it is {spelt_out(name)}.")
        values[key] = keys[key].parse(value, origin)
    return name, values
