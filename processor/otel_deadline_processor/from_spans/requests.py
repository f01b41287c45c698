"""The latest turn of a request to a model. Each request repeats the whole conversation, so only its end is parsed."""

from collections.abc import Iterator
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
_MESSAGE_START = '{"role"'
_RESULT = "tool_call_response"
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Request:
    """The end of what a model span sent. Usually the call IDs are enough, and no content need be parsed."""

    __slots__ = ("_span", "_text", "_turn", "call_ids", "earlier")

    call_ids: list[str]
    """Of the results since the model's last reply. One that has no ID gives the empty string."""
    earlier: str | None
    """The call ID of the last result before that reply."""

    def __init__(self, span: SpanView) -> None:
        self._span = span
        self._text = span.text(keys.INPUT_MESSAGES, keys.VERCEL_MESSAGES, keys.INPUT_VALUE)
        self._turn: list[Message] | None = None
        try:
            if self._text and self._read_ids_alone():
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

    def _read_ids_alone(self) -> bool:
        """Return whether the text has messages. Raises `msgspec.DecodeError` if one has an unusual form."""
        self.call_ids, self.earlier = [], None
        call_ids: list[str] = []
        message, has_reply = None, False
        for message in map(_usual_message, _newest_first(self._text)):
            if message.role == "assistant":
                has_reply = True
            elif has_reply:
                self.earlier = (message.call_ids() or [""])[-1] or None
                break
            call_ids[:0] = message.call_ids()
        if has_reply:
            self.call_ids = call_ids
        return message is not None

    def _around_last_reply(self) -> tuple[list[Message], list[Message]]:
        """Some messages before the model's last reply, and all from that reply on."""
        messages = self._last_messages()
        reply = _start_of_last_reply(messages)
        return ([], []) if reply is None else (messages[:reply], messages[reply:])

    def _last_messages(self) -> list[Message]:
        """Enough of the request's end to hold the model's last reply and a message before it."""
        with suppress(*_UNREADABLE):
            sent = _messages_in(self._text) if self._text else []
            for count in (3, 12):
                if len(sent) > count:
                    last = [msgspec.json.decode(message) for message in sent[-count:]]
                    messages = request_of(SpanView("", "", {keys.INPUT_MESSAGES: last}))
                    if _start_of_last_reply(messages):
                        return messages
        return request_of(self._span)


def _messages_in(text: str) -> list[Raw]:
    found = _split(text)
    return found if isinstance(found, list) else found.messages or found.input


def _newest_first(text: str) -> Iterator[str | Raw]:
    """The JSON of each message. A plain list is cut up from its end, so that a long history is never even scanned.

    `_MESSAGE_START` cannot stand in a string, where its quotes would be escaped. If it starts an object inside a
    message, that piece has closing brackets left over, and so is not JSON.
    """
    if not (text.startswith("[" + _MESSAGE_START) and text.endswith("]")):
        yield from reversed(_messages_in(text))
        return
    end = len(text)
    while (start := text.rfind(_MESSAGE_START, 0, end)) > 0:
        yield text[start:end].rstrip(" ,]\n")
        end = start


def _start_of_last_reply(messages: list[Message]) -> int | None:
    """One reply may take several messages in a row."""
    start = None
    for index in reversed(range(len(messages))):
        if messages[index][0] == "assistant":
            start = index
        elif start is not None:
            break
    return start
