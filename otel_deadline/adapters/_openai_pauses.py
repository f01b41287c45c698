"""Notices that an application has dropped an approval, by going on from `to_input_list()` and not from the state.

Such a list is sent to the model, so it cannot hold a pause reference. The process therefore remembers each pause by the
tool call that its list ends on. An input that still ends on that call, with no later reply of the model, drops it.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from otel_deadline.contract.digest import digest

_REMEMBERED = 10_000


class Pause(NamedTuple):
    key: Hashable
    reference: str


_pauses: OrderedDict[str | None, Pause] = OrderedDict()


def remember(history: Sequence[object], pause: Pause) -> None:
    """`history` is the paused result's `to_input_list()`."""
    if call := _last_call(history, may_be_answered=True):
        _pauses[call] = pause
        if len(_pauses) > _REMEMBERED:
            _pauses.popitem(last=False)


def forget(key: Hashable) -> None:
    """The pause with this key is being resumed."""
    for call, pause in _pauses.copy().items():
        if pause.key == key:
            _pauses.pop(call, None)


def dropped_by(history: Sequence[object], *, may_be_answered: bool) -> Pause | None:
    """The pause that a new input drops.

    With `may_be_answered`, the application may have written the call's output itself. Do not pass that for an agent
    that can finish on a tool, since its history looks the same after another process has resumed it.
    """
    return _pauses.pop(_last_call(history, may_be_answered), None) if _pauses else None


def _last_call(history: Sequence[object], may_be_answered: bool) -> str | None:
    """The digest of the tool call that the model's last reply ends on, if there is one."""
    for item in reversed(history):
        match item:
            case {"role": "assistant"}:
                return None
            case {"type": str(kind)} if kind.endswith(("_output", "_response")):
                if not may_be_answered:
                    return None
            case {"call_id": call_id} | {"type": "mcp_approval_request", "id": call_id} if isinstance(item, dict):
                return digest(b"", b"pause", (call_id, item.get("name"), item.get("arguments")))
    return None
