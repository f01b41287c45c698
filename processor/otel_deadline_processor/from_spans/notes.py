"""What is kept of one span. Arguments, results and the IDs that a model made up are kept only as keyed digests."""

from hashlib import blake2b
from typing import Final

import msgspec

from otel_deadline import spans
from otel_deadline.contract.digest import digest
from otel_deadline.contract.endings import UNKNOWN, Ending
from otel_deadline.contract.reading import storable
from otel_deadline.contract.receipt import Deployment
from otel_deadline.loops.polling import has_slept, says_it_waits
from otel_deadline.loops.results import as_data, failure_of, without_fresh_ids, without_noise
from otel_deadline.spans import Call, Missing, Role, SpanView, keys, outcomes
from otel_deadline.spans.roles import is_own_chain
from otel_deadline_processor.from_spans.requests import Request

WATCHED: Final = b""
"""In place of a span's ID: the note says only that the trace has receipts of its own."""

_A_CREW: Final = SpanView("", keys.CREWAI, {})
_canonical = msgspec.msgpack.Encoder(order="deterministic").encode


class Result(msgspec.Struct, array_like=True, gc=False):
    """A tool's result, as a request to the model shows it."""

    call_id: bytes
    fingerprint: str | None
    waits: bool


class Note(msgspec.Struct, array_like=True, gc=False):
    """The order of the fields is part of the database's format: only append, with a default."""

    span: bytes
    parent: bytes = b""
    start: int = 0
    end: int = 0
    service: str = ""
    deployment: Deployment | None = None
    role: Role = Role.OTHER
    name: str | None = None
    members: tuple[str, ...] = ()
    """The tools on offer, which tell unnamed agents apart."""
    conversation: str | None = None
    failed: bool = False
    error: str | None = None
    ending: Ending = UNKNOWN
    ends_agent: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    call_id: bytes = b""
    """Of a tool call. For a model call, that of the last result which an earlier request brought."""
    fingerprint: str | None = None
    """Of a tool's name, arguments and result, or of what an agent was asked. None without content."""
    outcome: str | None = None
    """The fingerprint of a tool's failure, or of an agent's answer."""
    waits: bool = False
    """The tool's name says that it sleeps."""
    results: tuple[Result, ...] = ()
    at_limit: bool = False
    """A model call that shows a step limit if its parent is CrewAI's, or a parent whose model calls all show one."""
    in_crew: bool = False
    may_be_model_call: bool = False
    """An agent span of the kind that the Vercel AI SDK opens even for one plain call of a model."""
    answered: bool = False
    hides_failures: bool = False
    """An agent span whose status does not show whether it got over the failure of its last handoff."""
    by_loop_guard: bool = False
    """The limit of `at_limit` is CrewAI's guard against loops."""
    steps_at_limit: int | None = None
    is_chain: bool = False
    """A chain of the application's own. It is read as a workflow, but has that role only once it has an agent."""

    def as_call(self) -> Call:
        return Call(
            self.role,
            self.name,
            failed=self.failed,
            error=self.error,
            ending=self.ending,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            answered=self.answered,
            steps_at_limit=self.steps_at_limit,
        )


Notes = dict[bytes, list[Note]]
"""By trace ID."""

TracedCalls = dict[tuple[bytes, str | None], bytes]
"""The digest of the ID of each tool call that has a span, by its trace's key and the ID."""


def fill(note: Note, span: SpanView, key: bytes, traced_calls: TracedCalls) -> None:
    """Add to `note` what `span` says, with digests under `key`, which is secret and differs from trace to trace.

    `traced_calls` gathers the tool calls that have spans, whose IDs and results need no second digest.
    """
    call = spans.read(span)
    note.role = call.role
    if call.role is Role.OTHER and is_own_chain(span):
        call, note.is_chain = spans.read(span, role=Role.WORKFLOW), True
    note.name = call.name and storable(call.name)
    note.failed, note.error, note.ending, note.ends_agent = call.failed, call.error, call.ending, call.ends_agent
    note.in_crew = span.scope == keys.CREWAI
    if call.role is Role.TOOL:
        note.call_id, note.waits = _call_id(key, call.call_id), has_slept(call.input, note.end - note.start)
        if note.call_id:
            traced_calls[key, call.call_id] = note.call_id
        if call.has_content:
            result = failure_of(call.output) if call.failed else without_noise(call.output)
            note.fingerprint = _fingerprint(key, call.raw_name, call.input, result)
            note.outcome = _digest(key, b"failure", (call.raw_name, result)) if call.failed else None
    elif call.role is Role.MODEL:
        note.input_tokens, note.output_tokens = call.input_tokens, call.output_tokens
        request = Request(span)
        note.call_id = traced_calls.get((key, request.earlier)) or _call_id(key, request.earlier)
        try:
            note.results = tuple([Result(traced_calls[key, each], None, False) for each in request.call_ids])
        except KeyError:
            note.results = tuple([_result(key, result, traced_calls) for result in request.results()])
        if not request.call_ids:  # As in a run's first request. Parsing the tools of every later one would take long.
            note.members = tuple(spans.members_of(span))
        if keys.INPUT_VALUE in span.attributes and not call.failed:
            in_a_crew = outcomes.of_model(span, _A_CREW)
            note.at_limit, note.by_loop_guard = in_a_crew.cause == "step_limit", in_a_crew == outcomes.LOOP_GUARD
    elif call.role is not Role.OTHER:
        note.members = tuple(map(storable, spans.members_of(span)))
        note.answered, note.hides_failures = call.answered, span.scope in keys.HIDE_FAILURES
        note.steps_at_limit = call.steps_at_limit
        note.conversation = call.conversation and storable(call.conversation)
        note.at_limit = outcomes.of_model(SpanView("", "", {}), span) == outcomes.STEP_LIMIT
        note.may_be_model_call = not span.scope.startswith(spans.SCOPE_PREFIXES) and bool(span.text(*keys.MODEL_NAME))
        if not isinstance(call.input, Missing):
            note.fingerprint = _digest(key, b"input", (call.name, call.input))
        if not isinstance(call.output, Missing):
            note.outcome = _digest(key, b"output", without_noise(call.output))


def _result(key: bytes, result: spans.ToolResult, traced_calls: TracedCalls) -> Result:
    call_id, fingerprint = _call_id(key, result.call_id), None
    if result.has_content and (key, result.call_id) not in traced_calls:
        fingerprint = _fingerprint(key, result.raw_name or "", result.input, without_noise(result.output))
    return Result(call_id, fingerprint, says_it_waits((result.raw_name or "")[:128]))


def _fingerprint(key: bytes, name: str, arguments: object, result: object) -> str:
    return _digest(key, b"progress", (name, without_fresh_ids(name, as_data(arguments)), result))


def _digest(key: bytes, purpose: bytes, value: object) -> str:
    """A span holds only plain data, so it needs none of the care that `digest` takes over a program's objects."""
    try:
        return blake2b(_canonical(value), digest_size=16, key=key, person=purpose).hexdigest()
    except (TypeError, ValueError, OverflowError, RecursionError):  # Such as for half of a surrogate pair.
        return digest(key, purpose, value)


def _call_id(key: bytes, call_id: str | None) -> bytes:
    return blake2b(call_id.encode(errors="replace"), digest_size=8, key=key).digest() if call_id else b""
