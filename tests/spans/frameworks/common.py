"""What several drivers share."""

import json
from contextlib import contextmanager

MODEL = "gpt-4o"
PROMPT = "SECRET-prompt"


@contextmanager
def installed(instrumentor, provider, **options):
    instrumentor.instrument(tracer_provider=provider, **options)
    try:
        yield
    finally:
        instrumentor.uninstrument()


def openinference(instrumentor, provider, content):
    """OpenInference records content by default."""
    from openinference.instrumentation import TraceConfig

    options = {} if content else {"config": TraceConfig(hide_inputs=True, hide_outputs=True)}
    return installed(instrumentor, provider, **options)


def hand_written_loop(client, tools, limit):
    """The agent that people write on the plain OpenAI client. It returns None at its limit."""
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    offered = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in tools]
    messages = [{"role": "user", "content": PROMPT}]
    for _ in range(limit):
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=offered).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            try:
                result = tools[call.function.name](**json.loads(call.function.arguments))
            except LookupError as error:
                result = repr(error)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return None


def play_on_the_client(script):
    from openai import OpenAI

    with script.served() as address, OpenAI(**address) as client:

        def helper(query):
            return hand_written_loop(client, {"search": script.search}, script.limit)

        hand_written_loop(client, {"search": script.search, "helper": helper}, script.limit)
