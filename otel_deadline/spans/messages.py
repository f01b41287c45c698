"""A model's request and reply, in whichever form a span has them.

Each form is first turned into that of the GenAI conventions: messages with a role and parts, where a part is `text`,
a `tool_call` or a `tool_call_response`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from otel_deadline.spans import keys
from otel_deadline.spans.view import Missing, SpanView, content, items, parsed

Part = Mapping[str, object]
Message = tuple[object, list[Part]]
"""A role, and the parts."""
_CONVENTIONAL_FIELDS = frozenset({"type", "content", "id", "name", "arguments", "response", "result"})
_MAPPINGS = dict, Mapping
"""Nearly all are dicts, and the test for an abstract class is slow."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A tool's result as it was sent back to the model. All but the ID is content, the name too."""

    call_id: str | None
    raw_name: str | None = field(repr=False)
    input: object = field(repr=False)
    output: object = field(repr=False)

    @property
    def has_content(self) -> bool:
        """Whether both the arguments and the result are known, so that it can be compared with other calls."""
        return not isinstance(self.input, Missing) and not isinstance(self.output, Missing)


def tool_results_in(span: SpanView) -> list[ToolResult]:
    """The tool results that a model span's request brings since the model's last reply, in order. Raises nothing.

    Earlier results in the history are left out: the requests that first carried them have reported them. A request
    that is sent again carries the same call IDs. This parses the whole request, so call it only for an agent whose
    tools have no spans of their own.
    """
    return results_among(request_of(span))


def results_among(request: Sequence[Message]) -> list[ToolResult]:
    """As `tool_results_in`, for a request that has been parsed."""
    calls: dict[str, Part] = {}
    results: list[ToolResult] = []
    for role, parts in request:
        if role == "assistant":
            results = []
        for part in parts:
            call_id = str(part.get("id") or "")
            if part.get("type") == "tool_call":
                calls[call_id] = part
            elif part.get("type") == "tool_call_response":
                call = calls.get(call_id, {})
                name = call.get("name") or part.get("name")
                arguments, result = content(call.get("arguments")), content(part.get("response"), part.get("result"))
                results.append(ToolResult(call_id or None, str(name) if name else None, arguments, result))
    return results


def question_in(messages: Sequence[Message]) -> object:
    """What a request asks: its last message, after the one before. `Missing` if the span does not show it."""
    texts = [part.get("content") for _, parts in messages[-2:] for part in parts]
    if not texts or any(isinstance(content(text), Missing) for text in texts):
        return Missing.ABSENT
    return texts


def answer_in(span: SpanView) -> object:
    """The text of a model's reply, or `Missing`."""
    return content(
        *map(span.attributes.get, keys.REPLY_TEXT),
        span.in_event(keys.CHOICE_EVENT, "message"),
        last_in(span, keys.OUTPUT_MESSAGES, None, "text", "content"),
    )


def tool_asked_for(span: SpanView) -> str:
    """The name of a tool that a model's reply calls, or the empty string. It is content."""
    name = span.text(*keys.FIRST_TOOL_CALL) or last_in(span, keys.OUTPUT_MESSAGES, None, "tool_call", "name")
    return name if isinstance(name, str) else ""


def request_of(span: SpanView) -> list[Message]:
    """The messages that were sent."""
    if found := conventional(span, keys.INPUT_MESSAGES) or conventional(span, keys.VERCEL_MESSAGES):
        return found
    # The whole request is better than the numbered keys, which a long history loses to the limit of 128 attributes.
    match parsed(span.attributes.get(keys.INPUT_VALUE)):
        case {"messages": [{"role": _}, *_] as sent} | {"input": [{}, *_] as sent} | ([{"role": _}, *_] as sent):
            return _messages(sent)
    events = {keys.USER_EVENT: "user", keys.ASSISTANT_EVENT: "assistant", keys.TOOL_EVENT: "tool"}
    sent = [_in_event(events[name], found) for name, found in span.events if name in events]
    return _messages(sent) or _messages(list(_numbered(span))) or _messages(list(_numbered_prompt(span)))


def _in_event(role: str, event: Part) -> Part:
    """Strands lists a message's parts in `content`. The conventions have text there, and the calls beside it."""
    if role == "tool" and "id" in event:
        return {"role": role, "tool_call_id": event["id"], "content": event.get("content")}
    parts = [part for part in items(event.get("content")) if isinstance(part, Mapping)]
    return {"role": role, "content": parts or event.get("content"), "tool_calls": event.get("tool_calls")}


def conventional(span: SpanView, key: str) -> list[Message]:
    """The messages under `key`, on the span or in the event that the conventions offer in its place."""
    return _messages(items(span.attributes.get(key) or span.in_event(keys.DETAILS_EVENT, key)))


def last_value(messages: Sequence[Message], role: str | None, kind: str, field: str) -> object:
    """`field` of the last part of this `kind`, in a message of this `role` if one is given. None if there is none."""
    return _latest(reversed(messages), role, kind, field)


def last_in(span: SpanView, key: str, role: str | None, kind: str, field: str) -> object:
    """As `last_value`, for the messages under `key`. A long history is converted only as far back as is needed."""
    if not (sent := span.attributes.get(key) or span.in_event(keys.DETAILS_EVENT, key)):
        return None
    return _latest((_message(each) for each in reversed(items(sent)) if isinstance(each, _MAPPINGS)), role, kind, field)


def _latest(newest_first: Iterator[Message], role: str | None, kind: str, field: str) -> object:
    for sender, parts in newest_first:
        if role is None or role == sender:
            for part in reversed(parts):
                if part.get("type") == kind:
                    return part.get(field)
    return None


def _messages(messages: Sequence[object]) -> list[Message]:
    return [_message(message) for message in messages if isinstance(message, _MAPPINGS)]


def _message(message: Part) -> Message:
    match message:
        case {"role": "tool", "tool_call_id": call_id}:  # OpenAI's chat API
            return "tool", [_response(call_id, message.get("content"))]
        case {"type": "function_call", "call_id": call_id}:  # OpenAI's Responses API
            return "assistant", [_call(call_id, message.get("name"), message.get("arguments"))]
        case {"type": "function_call_output", "call_id": call_id}:
            return "tool", [_response(call_id, message.get("output"))]
        case {"content": str(text)}:
            parts: Sequence[object] = [{"type": "text", "content": text}]
        case _:
            parts = items(message.get("parts") or message.get("content"))
    if calls := message.get("tool_calls"):
        parts = [*parts, *items(calls)]
    return message.get("role"), [_part(part) for part in parts if isinstance(part, _MAPPINGS)]


def _part(part: Part) -> Part:
    if part.keys() <= _CONVENTIONAL_FIELDS:
        return part
    match part:
        case {"id": call_id, "function": {"name": name, "arguments": arguments}}:  # OpenAI
            return _call(call_id, name, arguments)
        case (
            {"type": "tool_use", "id": call_id, "name": name, "input": arguments}  # Anthropic
            | {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}  # Bedrock and Strands
            | {"type": "tool-call", "toolCallId": call_id, "toolName": name, "input": arguments}  # Vercel
        ):
            return _call(call_id, name, arguments)
        case (
            {"type": "tool_result", "tool_use_id": call_id, "content": result}
            | {"toolResult": {"toolUseId": call_id, "content": result}}
            | {"type": "tool-result", "toolCallId": call_id, "output": result}
        ):
            return _response(call_id, result)
        case {"text": text}:
            return {"type": "text", "content": text}
    return part


def _call(call_id: object, name: object, arguments: object) -> Part:
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def _response(call_id: object, result: object) -> Part:
    return {"type": "tool_call_response", "id": call_id, "response": result}


def _numbered(span: SpanView) -> Iterator[Part]:
    """OpenInference's numbered keys, as messages of OpenAI's chat API."""
    get = span.attributes.get
    for index in range(len(span.attributes)):
        prefix = f"{keys.NUMBERED_MESSAGES}{index}.message."
        if not (role := get(prefix + "role")):
            return
        calls: list[Part] = []
        while name := get((call := f"{prefix}tool_calls.{len(calls)}.tool_call.") + "function.name"):
            calls.append(_call(get(call + "id"), name, get(call + "function.arguments")))
        text = get(prefix + "content", get(prefix + "contents.0.message_content.text"))
        yield {"role": role, "content": text, "tool_calls": calls, "tool_call_id": get(prefix + "tool_call_id")}


def _numbered_prompt(span: SpanView) -> Iterator[Part]:
    """OpenLLMetry's numbered keys, likewise."""
    get = span.attributes.get
    for index in range(len(span.attributes)):
        prefix = f"{keys.NUMBERED_PROMPT}{index}."
        if not (role := get(prefix + "role")):
            return
        calls: list[Part] = []
        while name := get((call := f"{prefix}tool_calls.{len(calls)}.") + "name"):
            calls.append(_call(get(call + "id"), name, get(call + "arguments")))
        text, call_id = get(prefix + "content"), get(prefix + "tool_call_id")
        yield {"role": role, "content": text, "tool_calls": calls, "tool_call_id": call_id}
