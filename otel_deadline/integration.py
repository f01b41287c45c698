"""What an adapter calls to say what its framework does. docs/adapters.md shows how to write one.

    with AgentCall(agent.name, options) as call:
        with call.begin_model(model.name) as request:
            request.result = model.ask(messages)
        with call.begin_tool(tool.name, arguments) as use:
            use.result = tool(**arguments)

The adapters that come with the package use nothing else of the SDK but `otel_deadline` and `otel_deadline.contract`.
"""

from otel_deadline._guard import contain
from otel_deadline._runtime.agent_call import AgentCall
from otel_deadline._runtime.agent_work import contained
from otel_deadline._runtime.calls import ModelCall, StepCall, ToolCall
from otel_deadline._runtime.causes import Stop, stop_shown_by
from otel_deadline._runtime.jobs import Job, job_scopes
from otel_deadline._runtime.options import Approval, OptionArguments, Options, Route, Tool
from otel_deadline._runtime.queues import begin_wait, delegate, end_wait, now, stop_unless_resumable
from otel_deadline._runtime.scope import enforce_nested_runs
from otel_deadline._runtime.streams import own_timeout, watch_async_stream, watch_stream
from otel_deadline._runtime.values import ref_of_call

__all__ = [
    "AgentCall",
    "Approval",
    "Job",
    "ModelCall",
    "OptionArguments",
    "Options",
    "Route",
    "StepCall",
    "Stop",
    "Tool",
    "ToolCall",
    "begin_wait",
    "contain",
    "contained",
    "delegate",
    "end_wait",
    "enforce_nested_runs",
    "job_scopes",
    "now",
    "own_timeout",
    "ref_of_call",
    "stop_shown_by",
    "stop_unless_resumable",
    "watch_async_stream",
    "watch_stream",
]
