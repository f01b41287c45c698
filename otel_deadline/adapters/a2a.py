"""Makes the messages of the official A2A client to your own agents handoffs, over JSON-RPC or HTTP+JSON.

    client = hand_off(await create_client(url), {"research": url})
    handler = DefaultRequestHandler(accept_handoffs(executor, "research"), store, card)

One A2A task is one handoff. "Input required" pauses it, and the next message for that task goes on with it. Both sides
remember which handoff a task is, so the next message may come from another process or reach another replica.

The ticket travels in an HTTP header, because messages and their metadata are stored and echoed. An executor cannot set
a header of the response, so it acknowledges the handoff in the metadata of its events.
"""

from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import ExitStack, aclosing
from typing import Any, Unpack

import otel_deadline as od
from otel_deadline.adapters import _httpx
from otel_deadline.adapters._callee import Callee, ServerOptions, Stream, offered_handoff, question_route
from otel_deadline.adapters._caller import ACKNOWLEDGEMENT, PeerCall, remember
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._peers import Peer, Peers, check_name, keep_out_of_logs
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import NAME, UnitContext, read
from otel_deadline.integration import contained

with extra("a2a"):
    from a2a.client import Client
    from a2a.server.agent_execution import AgentExecutor, RequestContext
    from a2a.server.events import Event, EventQueue
    from a2a.types import Message, SendMessageRequest, Task, TaskState, TaskStatusUpdateEvent

__all__ = ["accept_handoffs", "hand_off"]

_HEADER = NAME + "a2a"
"""Not the header of plain HTTP calls, which the ASGI middleware would take before the executor could."""
_QUESTIONS = {
    TaskState.TASK_STATE_INPUT_REQUIRED: "input_required",
    TaskState.TASK_STATE_AUTH_REQUIRED: "auth_required",
}
_BAD_ENDINGS = {
    TaskState.TASK_STATE_FAILED: ("error", "task_failed"),
    TaskState.TASK_STATE_REJECTED: ("error", "task_rejected"),
    TaskState.TASK_STATE_CANCELED: ("cancelled", "task_canceled"),
}

_open_tasks: OrderedDict[tuple[Peer, str], PeerCall] = OrderedDict()
"""The handoffs of this process whose tasks have not ended, by peer and task ID. It outlives any one client."""


def _state(event: object) -> TaskState | None:
    return event.status.state if isinstance(event, Task | TaskStatusUpdateEvent) else None


# The caller.


def hand_off(client: Client, peers: Mapping[str, str]) -> Client:
    """Make each message that `client` sends to one of `peers` a handoff of the current run, and return the client.

    Args:
        client: What `create_client` or a `ClientFactory` returned. It is changed in place.
        peers: Each peer's name, which is its handoffs' task, and its URL, as for `adapters.http.hand_off`. If an
            agent's card sends the client anywhere else, no ticket goes there.

    Raises:
        TypeError: `client` is not an A2A client that uses HTTP, or `peers` is not a dictionary with strings as keys.
        ValueError: A name is empty, or a URL is not an HTTP URL with one exact host.
    """
    named = Peers(peers)
    transport = getattr(client, "_transport", None)  # The library has no public way to a client's HTTP client.
    http = getattr(getattr(transport, "_base", transport), "httpx_client", None)
    if (library := _httpx.library_of(http)) is None:
        raise TypeError("client must be an A2A client that uses JSON-RPC or HTTP+JSON")
    _httpx.Sender.of(http, library)
    for method, wrap in ("send_message", _stream), ("subscribe", _stream), ("get_task", _ask), ("cancel_task", _ask):
        vars(client).pop(method, None)  # From an earlier call of this function.
        setattr(client, method, wrap(getattr(client, method), named))
    return client


def _stream(method: Callable[..., AsyncGenerator[Any, None]], peers: Peers) -> Callable[..., Any]:
    async def stream(request: Any, **options: Any) -> AsyncGenerator[Any, None]:
        exchange = _Exchange(request, peers)
        async with aclosing(method(request, **options)) as responses:
            while (response := await exchange.wait_for(anext(responses, None))) is not None:
                if kind := response.WhichOneof("payload"):
                    exchange.follow(getattr(response, kind))
                yield response
        if exchange.call and exchange.sends and not exchange.answered:
            exchange.call.fail("no_response")

    return stream


def _ask(method: Callable[..., Any], peers: Peers) -> Callable[..., Any]:
    async def ask(request: Any, **options: Any) -> Any:
        exchange = _Exchange(request, peers)
        exchange.follow(task := await exchange.wait_for(method(request, **options)))
        return task

    return ask


class _Exchange:
    """One request of the client. A message begins or continues a handoff; other requests only tell how one is doing."""

    def __init__(self, request: Any, peers: Peers) -> None:
        self._request = request
        self._protocol = _httpx.Protocol(peers, _HEADER, self._begin)
        self.sends = isinstance(request, SendMessageRequest)
        self.answered = False
        self.call: PeerCall | None = None

    def _begin(self, peer: Peer) -> PeerCall | None:
        """Called once the request is known to go to `peer`. Returns the call whose ticket it is to carry."""
        self._peer = peer
        known = _open_tasks.get((peer, self._request.message.task_id if self.sends else self._request.id))
        self.call = self.call or (known if known and not known.over else None)
        if self.sends and self.call is None:
            parts = [part.SerializeToString(deterministic=True) for part in self._request.message.parts]
            self.call = PeerCall.begin(peer.name, digest(b"", b"request", parts))
        return self.call if self.sends else None

    async def wait_for(self, answer: Any) -> Any:
        token = _httpx.carrying.set(self._protocol)
        try:
            return await answer
        except BaseException as error:
            if self.call and self.sends:
                self.call.interrupt(error)
            raise
        finally:
            _httpx.carrying.reset(token)

    @contained
    def follow(self, event: Any) -> None:
        if (call := self.call) is None:
            return
        self.answered = True
        if ACKNOWLEDGEMENT in event.metadata:
            call.note_acknowledgement(event.metadata[ACKNOWLEDGEMENT])
        state = _state(event)
        if state == TaskState.TASK_STATE_CANCELED:
            call.withdraw()
        elif state is not None and state in _BAD_ENDINGS:
            call.fail(_BAD_ENDINGS[state][1])
        else:
            call.answer_began()
            if state == TaskState.TASK_STATE_COMPLETED or (isinstance(event, Message) and not event.task_id):
                call.finish()
        key = self._peer, event.id if isinstance(event, Task) else event.task_id
        if call.over:
            _open_tasks.pop(key, None)
        elif key[1]:
            remember(_open_tasks, key, call)


# The callee.


def accept_handoffs(executor: AgentExecutor, name: str, **options: Unpack[ServerOptions]) -> AgentExecutor:
    """Return an executor to use in place of `executor`, whose every task is a run.

    Args:
        executor: Your agent's executor.
        name: The agent's name, which is the task of a run whose caller sent no ticket.
        timeout, margin, estimate, stall_after: As for `otel_deadline.run`. `timeout` can only shorten a handoff.
        enforce: True to cancel the executor when its budget ends. By default `OTEL_DEADLINE_ENFORCE`.

    Raises:
        TypeError, ValueError: `name` is not a name, or an option is unknown, of the wrong type, or out of range.
    """
    check_name(name)
    keep_out_of_logs("a2a.server.agent_execution.active_task")
    return _Executor(executor, name, Callee(**options))


def _take_ticket(context: RequestContext) -> object:
    state = context.call_context.state
    if not (isinstance(headers := state.get("headers"), Mapping) and _HEADER in headers):
        return None
    state["headers"] = {name: value for name, value in headers.items() if name != _HEADER}
    return headers[_HEADER]


class _Executor(AgentExecutor):
    def __init__(self, inner: AgentExecutor, name: str, callee: Callee) -> None:
        self._inner, self._name, self._callee = inner, name, callee
        self._running: dict[str | None, od.Run] = {}
        self._paused: OrderedDict[str | None, UnitContext | None] = OrderedDict()

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task, offered = context.task_id, offered_handoff(_take_ticket(context))
        paused = self._paused.pop(task, None)
        if paused and offered and paused.handoff != offered.handoff:  # Another caller has taken the task over.
            od.cancel(paused.ticket())
        async with self._callee.serve(self._name, offered or paused) as run:
            self._running[task] = run
            events = _Events(event_queue, run, task)
            try:
                with events.waits:
                    await self._inner.execute(context, events)
            finally:
                self._running.pop(task, None)
            if events.question:
                remember(self._paused, task, read(run.pause(events.question, **question_route(run, task))))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        if running := self._running.get(context.task_id):
            running.stop("cancelled", condition="task_canceled")
        await self._inner.cancel(context, event_queue)
        if paused := self._paused.pop(context.task_id, None):
            od.cancel(paused.ticket())


class _Events(EventQueue):
    """The queue that the agent publishes to. It reads the task's state from the events on their way."""

    def __init__(self, queue: EventQueue, run: od.Run, task: str | None) -> None:
        self._queue, self._run, self._task = queue, run, task
        self._stream = Stream(run)
        self._acknowledged = False
        self.question: str | None = None
        """What the task is waiting for, if its latest state asks something of the caller."""
        self.waits = ExitStack()
        """Holds the wait of an agent that asks and does not return, as while a user signs in."""

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_queue"), name)

    async def enqueue_event(self, event: Event) -> None:
        if (state := _state(event)) is not None:
            self._enter(state)
        # The caller sees the first event, or the task that the statuses are merged into, or a message.
        if self._run.handoff_id and (not self._acknowledged or state is not None or isinstance(event, Message)):
            self._acknowledged, original, event = True, event, type(event)()
            event.MergeFromString(original.SerializeToString())
            event.metadata[ACKNOWLEDGEMENT] = self._run.handoff_id
        with self._stream.sending():
            await self._queue.enqueue_event(event)

    @contained
    def _enter(self, state: TaskState) -> None:
        self.waits.close()
        self.question = _QUESTIONS.get(state)
        if self.question:
            route = question_route(self._run, self._task)
            self.waits.enter_context(self._run.waiting(self.question, approval=True, **route))
        elif ending := _BAD_ENDINGS.get(state):
            self._run.stop(ending[0], condition=ending[1])
