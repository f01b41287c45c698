"""The latest turn of a request to a model. Each request repeats the whole conversation, so only its end is parsed."""

import msgspec
from msgspec import Raw

from otel_deadline.spans import SpanView, ToolResult, keys, tool_results_in
from otel_deadline.spans.messages import Message, last_value, request_of


class _Body(msgspec.Struct):
    """A whole request to OpenAI's chat API or its Responses API."""

    messages: list[Raw] = []
    input: list[Raw] = []


_split = msgspec.json.Decoder(list[Raw] | _Body).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def latest_turn(span: SpanView) -> tuple[str | None, list[Message]]:
    """The call ID of the last result before the model's last reply, and the messages from that reply on."""
    messages = _last_messages(span)
    reply = _start_of_last_reply(messages)
    if reply is None:
        return None, []
    earlier = last_value(messages[:reply], None, "tool_call_response", "id")
    return str(earlier) if earlier else None, messages[reply:]


def call_ids_in(turn: list[Message]) -> list[str]:
    """The call IDs of a turn's results, which is quicker to find than the results."""
    return [
        str(part.get("id") or "") for _, parts in turn for part in parts if part.get("type") == "tool_call_response"
    ]


def results_in(turn: list[Message]) -> list[ToolResult]:
    messages = [{"role": role, "parts": parts} for role, parts in turn]
    return tool_results_in(SpanView("", "", {keys.INPUT_MESSAGES: messages}))


def _last_messages(span: SpanView) -> list[Message]:
    """Enough of the request's end to hold the model's last reply and a message before it."""
    text = span.text(keys.INPUT_MESSAGES, keys.VERCEL_MESSAGES, keys.INPUT_VALUE)
    try:
        found = _split(text) if text else []
        sent = found if isinstance(found, list) else found.messages or found.input
        for count in (3, 12):
            if len(sent) > count:
                last = [msgspec.json.decode(message) for message in sent[-count:]]
                messages = request_of(SpanView("", "", {keys.INPUT_MESSAGES: last}))
                if _start_of_last_reply(messages):
                    return messages
    except _UNREADABLE:
        pass
    return request_of(span)


def _start_of_last_reply(messages: list[Message]) -> int | None:
    """One reply may take several messages in a row."""
    start = None
    for index in reversed(range(len(messages))):
        if messages[index][0] == "assistant":
            start = index
        elif start is not None:
            break
    return start
