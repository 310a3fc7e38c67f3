"""A prompt and a story from the turns of a chat."""

from itertools import cycle
from typing import Any

from longloom.data_shards.sources.columns import Fields, field_key, flattened, nested_size
from longloom.data_shards.sources.ledger import Ledger
from longloom.errors import InputError

_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "chatgpt", "bing", "bard", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "functioncall", "observation", "ipython"), "tool"),
}


def first_exchange(fields: Fields, prompts: list[Any], texts: list[Any], ledger: Ledger) -> tuple[str, str]:
    """Of a chat, what the user says first and the answer. Later turns make no sense without those before."""
    said: dict[str, list[str]] = {"user": [], "assistant": []}
    for own_roles, values in (
        (["user"], prompts),
        (["assistant"] if prompts else ["user", "assistant"], texts),
    ):
        for own_role, turn in zip(cycle(own_roles), flattened(values)):
            if isinstance(turn, dict):
                role, text = _turn(fields, turn, ledger)
            else:
                role, text = own_role, fields.joined(turn, "turn")
            if role == "system":
                ledger.drop("system_turns", text)
            elif role in said and not said["assistant"] and (role == "user" or said["user"]):
                said[role].append(text)
            else:
                ledger.drop("other_turns", text)
    return " ".join(said["user"]), " ".join(said["assistant"])


def _turn(fields: Fields, turn: dict[str, Any], ledger: Ledger) -> tuple[str, str]:
    role = next((turn[key] for key in ("role", "from", "speaker", "author") if key in turn), None)
    key = next((key for key in ("content", "value", "text", "message") if key in turn), None)
    if not isinstance(role, str) or key is None:
        raise InputError(
            f"{fields.place}, has an object that is no turn of a chat. Give each a role and a content."
        )
    if field_key(role) not in _ROLES:
        raise InputError(
            f"{fields.place}, has a turn by {role[:30]!r}. Call the two sides user and assistant."
        )
    parts = [part.get("text") if isinstance(part, dict) else part for part in flattened([turn[key]])]
    text = fields.joined([part for part in parts if part is not None], "turn")
    ledger.left_out["markup"] += nested_size([turn]) - nested_size([text])
    return _ROLES[field_key(role)], text
