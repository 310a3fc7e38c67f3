"""The YAML at the head of a model card, which the hub reads, and which both we and the user write."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

_FRONT_MATTER = re.compile(r"\ufeff?\s*---\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)


def read_metadata(card: str) -> dict[str, Any]:
    """Empty if the card has none that can be read."""
    found = _FRONT_MATTER.match(card)
    return (found and _parsed(found[1])) or {}


def checksums(metadata: Mapping[str, Any]) -> dict[str, str]:
    """By key. They tell later which entries are still as we wrote them."""
    return {
        key: hashlib.sha256(_canonical(value).encode()).hexdigest()[:8] for key, value in metadata.items()
    }


def with_metadata(card: str, ours: Mapping[str, Any], written: Mapping[str, str]) -> str:
    """`written` has the `checksums` of our last entries. What the user has changed or deleted stays so."""
    found = _FRONT_MATTER.match(card)
    if not found:
        wanted = {key: value for key, value in ours.items() if key not in written}
        return f"---\n{_dumped(wanted)}---\n\n{card}" if wanted else card
    present = _parsed(found[1])
    if present is None:
        return card
    untouched = {key for key, checksum in checksums(present).items() if written.get(key) == checksum}
    new = {key: value for key, value in ours.items() if key not in present and key not in written}
    if "license" in present.keys() - untouched:  # The user's licence has no use for another's name.
        new = {key: value for key, value in new.items() if not key.startswith("license")}

    lines = found[1].splitlines(keepends=True)
    tree: Any = yaml.compose(found[1], yaml.SafeLoader)
    entries = tree.value if present else []
    end = len(lines)
    for node, _ in reversed(entries):  # Line by line, so that the user's comments and layout stay.
        key, start = node.value, node.start_mark.line
        if key in untouched and ours.get(key) != present[key]:
            comments = [line for line in lines[start:end] if line.lstrip().startswith("#")]
            lines[start:end] = [_dumped({key: ours[key]}) if key in ours else "", *comments]
        end = start
    text = "".join(lines) + _dumped(new)
    expected = {key: value for key, value in present.items() if key not in untouched} | new
    expected |= {key: ours[key] for key in untouched & ours.keys()}
    if _parsed(text) != expected:  # It is laid out in a way that cannot be edited by lines.
        text = _dumped(expected)
    return card[: found.start(1)] + text + card[found.end(1) :]


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        content = yaml.safe_load(text) or {}
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None


def _canonical(value: Any) -> str:
    """The hub's tools write a card again with its keys in another order."""
    try:
        return json.dumps(value, sort_keys=True, default=str)
    except (TypeError, ValueError):  # None of ours has keys of mixed types, or contains itself.
        return ""


def _dumped(entries: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(entries), sort_keys=False, allow_unicode=True) if entries else ""
