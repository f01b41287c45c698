"""The call IDs at the end of a request, which are found in one way for the usual forms and in another for the rest."""

import json

import pytest

from otel_deadline.spans import SpanView
from otel_deadline_processor.from_spans.requests import Request


def conventional(ids):
    calls = [{"type": "tool_call", "id": each, "name": "search", "arguments": {}} for each in ids]
    results = [{"type": "tool_call_response", "id": each, "response": f"found {each}"} for each in ids]
    return [{"role": "assistant", "parts": calls}, {"role": "tool", "parts": results}]


def with_an_unknown_field(ids):
    return [each | {"parts": [part | {"cached": True} for part in each["parts"]]} for each in conventional(ids)]


def with_messages_as_arguments(ids):
    asked, answered = conventional(ids)
    inner = {"history": [*conventional("xy"), {"role": "user", "content": json.dumps(conventional("z"))}]}
    return [asked | {"parts": [part | {"arguments": inner} for part in asked["parts"]]}, answered]


def with_the_role_last(ids):
    return [dict(reversed(each.items())) for each in conventional(ids)]


def openai(ids):
    calls = [{"id": each, "function": {"name": "search", "arguments": "{}"}} for each in ids]
    results = [{"role": "tool", "tool_call_id": each, "content": f"found {each}"} for each in ids]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def anthropic(ids):
    calls = [{"type": "tool_use", "id": each, "name": "search", "input": {}} for each in ids]
    results = [{"type": "tool_result", "tool_use_id": each, "content": f"found {each}"} for each in ids]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "form", [conventional, with_an_unknown_field, with_messages_as_arguments, with_the_role_last, openai, anthropic]
)
@pytest.mark.parametrize(
    ("turns", "earlier"), [([], None), (["a"], None), (["ab", "cde"], "b"), (["a", "b", "cdefghijklmnopq"], "b")]
)
def test_every_form_gives_the_same_turn(form, turns, earlier, indent):
    messages = [{"role": "user", "content": "Find it."}, *(message for ids in turns for message in form(ids))]
    request = Request(SpanView("chat", "app", {"gen_ai.input.messages": json.dumps(messages, indent=indent)}))
    latest = list(turns[-1]) if turns else []
    assert (request.earlier, request.call_ids) == (earlier, latest)
    assert [(each.call_id, each.raw_name, each.output) for each in request.results()] == [
        (each, "search", f"found {each}") for each in latest
    ]
