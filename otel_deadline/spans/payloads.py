"""What went into a tool or an agent and what came out, without the wrapping that differs from call to call."""

from otel_deadline.spans import keys
from otel_deadline.spans.messages import conventional, last_in
from otel_deadline.spans.view import Missing, SpanView, content

_ADK_PLACEHOLDERS = (None, "<not serializable>", '{"result": "<not specified>"}')
"""What ADK writes for a result that it does not record."""


def of_tool(span: SpanView) -> tuple[object, object]:
    """The arguments and the result."""
    if span.scope == keys.ADK and keys.ADK_ARGUMENTS in span.attributes:
        return _of_adk_tool(span)
    if (arguments := content(*map(span.attributes.get, keys.INPUT))) is Missing.ABSENT:
        arguments = content(
            span.in_event(keys.TOOL_EVENT, "content"),
            last_in(span, keys.INPUT_MESSAGES, None, "tool_call", "arguments"),
        )
    if (result := content(*map(span.attributes.get, keys.OUTPUT))) is Missing.ABSENT:
        result = content(
            span.in_event(keys.CHOICE_EVENT, "message"),
            last_in(span, keys.OUTPUT_MESSAGES, None, "tool_call_response", "response"),
        )
    match span.scope, arguments:
        case keys.LLAMAINDEX, {"kwargs": dict(named), **rest}:  # `ctx` is the workflow's context, with its address.
            arguments = {**rest, "kwargs": {name: value for name, value in named.items() if name != "ctx"}}
    match span.scope, result:
        case keys.LANGCHAIN, {"type": "tool", "data": {"content": inner}}:  # The message around it has fresh IDs.
            result = inner
        case keys.LLAMAINDEX, {"blocks": inner}:
            result = inner
    return arguments, result


def _of_adk_tool(span: SpanView) -> tuple[object, object]:
    """The first version of ADK's telemetry schema has attributes of its own, which it fills by default."""
    arguments, result = span.attributes[keys.ADK_ARGUMENTS], span.attributes.get(keys.ADK_RESULT)
    if result == "{}" or arguments == "<not serializable>":  # With recording off, the arguments are `{}` as well.
        return Missing.ABSENT, Missing.ABSENT
    return content(arguments), Missing.ABSENT if result in _ADK_PLACEHOLDERS else content(result)


def of_agent(span: SpanView) -> tuple[object, object]:
    """What the agent or workflow was asked, and its answer."""
    if span.scope == keys.LLAMAINDEX:  # It records the workflow's settings, and the first characters of an event.
        return Missing.ABSENT, Missing.ABSENT
    if (asked := content(*map(span.attributes.get, keys.INPUT))) is Missing.ABSENT:
        key = keys.INPUT_MESSAGES if conventional(span, keys.INPUT_MESSAGES) else keys.PYDANTIC_MESSAGES
        asked = content(span.in_event(keys.USER_EVENT, "content"), last_in(span, key, "user", "text", "content"))
    if (answer := content(*map(span.attributes.get, keys.OUTPUT))) is Missing.ABSENT:
        answer = content(
            span.in_event(keys.CHOICE_EVENT, "message"),
            last_in(span, keys.OUTPUT_MESSAGES, "assistant", "text", "content"),
        )
    match span.scope, answer:
        case keys.CREWAI, {"raw": raw, **rest}:  # The input describes the agent. The task is only in the output.
            return content(rest.get("description")), raw
        case keys.CREWAI, _:
            return asked if isinstance(asked, Missing) else Missing.ABSENT, answer
        case keys.LANGCHAIN, {"messages": [*_, {"data": {"content": inner}}]}:
            return asked, inner
    return asked, answer
