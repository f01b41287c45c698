"""The latest turn of a request to a model. Each request repeats the whole conversation, so only its end is parsed."""

from contextlib import suppress

import msgspec
from msgspec import Raw

from otel_deadline.spans import SpanView, ToolResult, keys
from otel_deadline.spans.messages import Message, last_value, request_of, results_among


class _Body(msgspec.Struct):
    """A whole request to OpenAI's chat API or its Responses API."""

    messages: list[Raw] = []
    input: list[Raw] = []


class _Part(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A part of a message in the GenAI conventions, with its content left unparsed."""

    type: str
    id: str | None = None
    name: Raw = Raw()
    content: Raw = Raw()
    arguments: Raw = Raw()
    response: Raw = Raw()
    result: Raw = Raw()


class _Message(msgspec.Struct, gc=False):
    """A message in one of the two usual forms: that of the GenAI conventions, or of OpenAI's chat API."""

    role: str
    parts: tuple[_Part, ...] = ()
    content: str | None = None
    tool_call_id: str | None = None

    def call_ids(self) -> list[str]:
        if self.role == "tool" and self.tool_call_id is not None:
            return [self.tool_call_id]
        return [part.id or "" for part in self.parts if part.type == _RESULT]


_usual_message = msgspec.json.Decoder(_Message).decode
_split = msgspec.json.Decoder(list[Raw] | _Body).decode
_RESULT = "tool_call_response"
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Request:
    """The end of what a model span sent. Usually the call IDs are enough, and no content need be parsed."""

    __slots__ = ("_sent", "_span", "_turn", "call_ids", "earlier")

    call_ids: list[str]
    """Of the results since the model's last reply. One that has no ID gives the empty string."""
    earlier: str | None
    """The call ID of the last result before that reply."""

    def __init__(self, span: SpanView) -> None:
        self._span = span
        self._sent: list[Raw] = []
        self._turn: list[Message] | None = None
        try:
            found = _split(span.text(keys.INPUT_MESSAGES, keys.VERCEL_MESSAGES, keys.INPUT_VALUE) or "[]")
            self._sent = found if isinstance(found, list) else found.messages or found.input
            if self._sent:
                self._read_ids_alone()
                return
        except _UNREADABLE:
            pass
        before, self._turn = self._around_last_reply()
        earlier = last_value(before, None, _RESULT, "id")
        self.earlier = str(earlier) if earlier else None
        self.call_ids = [
            str(part.get("id") or "") for _, parts in self._turn for part in parts if part.get("type") == _RESULT
        ]

    def results(self) -> list[ToolResult]:
        """The results since the model's last reply, with their content."""
        return results_among(self._around_last_reply()[1] if self._turn is None else self._turn)

    def _read_ids_alone(self) -> None:
        """Raises `msgspec.ValidationError` if a message has another form."""
        call_ids: list[str] = []
        self.earlier, has_reply = None, False
        for message in map(_usual_message, reversed(self._sent)):
            if message.role == "assistant":
                has_reply = True
            elif has_reply:
                self.earlier = (message.call_ids() or [""])[-1] or None
                break
            call_ids[:0] = message.call_ids()
        self.call_ids = call_ids if has_reply else []

    def _around_last_reply(self) -> tuple[list[Message], list[Message]]:
        """Some messages before the model's last reply, and all from that reply on."""
        messages = self._last_messages()
        reply = _start_of_last_reply(messages)
        return ([], []) if reply is None else (messages[:reply], messages[reply:])

    def _last_messages(self) -> list[Message]:
        """Enough of the request's end to hold the model's last reply and a message before it."""
        with suppress(*_UNREADABLE):
            for count in (3, 12):
                if len(self._sent) > count:
                    last = [msgspec.json.decode(message) for message in self._sent[-count:]]
                    messages = request_of(SpanView("", "", {keys.INPUT_MESSAGES: last}))
                    if _start_of_last_reply(messages):
                        return messages
        return request_of(self._span)


def _start_of_last_reply(messages: list[Message]) -> int | None:
    """One reply may take several messages in a row."""
    start = None
    for index in reversed(range(len(messages))):
        if messages[index][0] == "assistant":
            start = index
        elif start is not None:
            break
    return start
