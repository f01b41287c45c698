"""Keeps a paused run's reference with the checkpoint at which its graph stopped.

It is saved as a pending write of a task that does not exist. LangGraph ignores such a write, so it is in no state,
stream, metadata or trace. The next checkpoint does not inherit it, so it is found only while the pause is open.
"""

from contextlib import suppress
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.base.id import uuid6
from langgraph.errors import GraphInterrupt

from otel_deadline.integration import contained

from ._call import GraphCall

_CHANNEL = "__otel_deadline_pause__"


def _reference_in(writes: Any) -> Any:
    """The latest one. Their tasks' IDs sort by time."""
    found = {task: value for task, channel, value in writes or () if channel == _CHANNEL}
    return found[max(found)] if found else None


def _take_pause(call: GraphCall, saved: CheckpointTuple | None) -> Any:
    """Give the call this checkpoint's pause, or return the configuration of the checkpoint to look at next."""
    if saved is None:
        return None
    if reference := _reference_in(saved.pending_writes):
        # If a resume has failed here, its run is over and new input has nothing to drop.
        if call.resumes or not any(write[1] == "__error__" for write in saved.pending_writes or ()):
            call.follow_pause(reference)
        return None
    # `update_state` writes a checkpoint of its own, and the pause stays with the one before.
    return saved.parent_config if saved.metadata.get("source") == "update" else None


def find_pause(call: GraphCall) -> None:
    with suppress(Exception):  # The graph is about to read the same checkpoint, and will say what is wrong.
        config = call.checkpoint_to_read()
        while config:
            config = _take_pause(call, call.saver.get_tuple(config))


async def afind_pause(call: GraphCall) -> None:
    with suppress(Exception):
        config = call.checkpoint_to_read()
        while config:
            config = _take_pause(call, await call.saver.aget_tuple(config))


@contained
def save_pause_on_exit(call: GraphCall, loop: Any) -> None:
    """Have the graph's own loop write the reference, so that it is as durable as the interrupt, sync or async."""

    @contained
    def save(kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GraphInterrupt) or (call.pausing and isinstance(error, GeneratorExit)):
            reference = call.reference
            if reference and reference != _reference_in(loop.checkpoint_pending_writes):
                loop.put_writes(str(uuid6()), [(_CHANNEL, reference)])
            call.pause_is_saved = True

    if loop.checkpointer and not loop.is_nested:
        loop.stack.push(save)
