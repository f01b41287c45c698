"""The callback handler, which passes LangChain's events on to the current graph call."""

from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from otel_deadline.integration import contained

from ._call import Request, current_call
from ._messages import content, question
from ._replies import fault_in, finish_reasons


class _Handler(GraphCallbackHandler):
    """One serves every graph: the context says which call an event belongs to."""

    raise_error = True  # A refusal must reach the graph.
    run_inline = True
    ignore_retriever = ignore_retry = ignore_custom_event = True

    @contained
    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **about: Any) -> None:
        if (call := current_call.get()) is None:
            return
        if call.id is None:
            call.id = run_id
            return
        metadata, parent = about.get("metadata") or {}, about["parent_run_id"]
        name = metadata.get("langgraph_node")
        if name is None or name != about.get("name"):
            return
        # A node is a child of the graph, and a task of the functional API is a child of another node.
        if parent == call.id or (parent in call.nodes and call.nodes[parent].name != name):
            call.superstep = metadata.get("langgraph_step", 0)
            call.supersteps.add(call.superstep)
            if name != "__start__":
                call.node_began(run_id, name, inputs, sent=metadata.get("langgraph_path", ("",))[0] == "__pregel_push")

    @contained
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **about: Any) -> None:
        if call := current_call.get():
            if node := call.nodes.pop(run_id, None):
                if node.step:
                    node.step.end()
                call.node_ended(node, outputs)
            elif run_id == call.id:
                call.graph_ended(outputs)

    @contained
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **about: Any) -> None:
        if (call := current_call.get()) is None:
            return
        if node := call.nodes.pop(run_id, None):
            if node.step:
                node.step.discard()
            if isinstance(error, GraphInterrupt):
                for asked in error.args[0]:
                    call.pause(asked.id, node.name, asked)
            elif isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
                call.endings.node_failed(error, node.superstep)
        elif run_id == call.id:
            if isinstance(error, GraphInterrupt) and not call.pausing:
                call.pause(str(run_id), "breakpoint", error)
            call.stamp_ending(error)

    @contained
    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        if call := current_call.get():
            for asked in event.interrupts:
                call.pause(asked.id, "interrupt", asked)
            if not call.pausing:
                call.pause(event.checkpoint_id, "breakpoint", event)

    @contained
    def on_chat_model_start(self, serialized: Any, *prompts: Any, run_id: UUID, **about: Any) -> None:
        if call := current_call.get():
            metadata = about.get("metadata") or {}
            node = metadata.get("langgraph_node")
            # In a plain graph, one node may make many model calls, so each reply is progress. But not where tool calls
            # or the user's `Tool` decide what progress is, since a reply's fresh wording would hide a loop.
            is_progress = not (call.is_agent or call.tools or node in call.options.tools)
            call.requests[run_id] = Request(
                # The model's own methods have admitted the call already.
                call.begin_model(metadata.get("ls_model_name"), admit=False, timeout=_allowed_time(serialized)),
                may_answer=node == "model" if call.is_agent else not call.tools,
                question=question(prompts[0][0]) if is_progress else None,
                structured=bool((about.get("options") or {}).get("ls_structured_output_format")),
            )

    on_llm_start = on_chat_model_start

    @contained
    def on_llm_new_token(self, *token: Any, run_id: UUID, **about: Any) -> None:
        if (call := current_call.get()) and (request := call.requests.get(run_id)):
            request.call.streamed()

    on_stream_event = on_llm_new_token  # What `stream_events(version="v3")` sends in place of tokens.

    @contained
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **about: Any) -> None:
        if not ((call := current_call.get()) and (request := call.requests.pop(run_id, None))):
            return
        generation = next(iter(response.generations[0]), None) if response.generations else None
        text = generation.text if generation else ""
        reply = getattr(generation, "message", None)
        if not isinstance(reply, AIMessage):  # A model that completes text has no messages.
            reply = AIMessage(text, response_metadata=(generation and generation.generation_info) or {})
        reasons = [request.call.finish_reason] if request.call.finish_reason else finish_reasons(reply)
        request.call.finish_reason = reasons[0] if reasons else None
        if usage := reply.usage_metadata:
            request.call.input_tokens, request.call.output_tokens = usage["input_tokens"], usage["output_tokens"]
        request.call.end(response)
        if request.may_answer:
            call.endings.replied(text, fault_in(reply, reasons), call.superstep)
        if request.question is None or reply.invalid_tool_calls:
            return
        if not reply.tool_calls:
            call.report("model", request.question, text)
        elif request.structured:
            call.report("model", request.question, reply.tool_calls[0]["args"])

    @contained
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **about: Any) -> None:
        if not ((call := current_call.get()) and (request := call.requests.get(run_id))):
            return
        if reason := about.get("reason"):  # `ChatBedrock` reports a guardrail this way, and the reply still follows.
            request.call.finish_reason = reason
            return
        call.requests.pop(run_id).call.end(error=error)
        if request.may_answer and isinstance(error, Exception):
            call.endings.model_failed(error, call.superstep)

    @contained
    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **about: Any) -> None:
        if call := current_call.get():
            name, arguments = serialized["name"], about.get("inputs")
            call.tools[run_id] = call.begin_tool(name, input_str if arguments is None else arguments)
            call.tool_began(name, about.get("tool_call_id"))

    @contained
    def on_tool_end(self, output: Any, *, run_id: UUID, **about: Any) -> None:
        if call := current_call.get():
            result = call.returned.pop(getattr(output, "tool_call_id", None), output)
            if tool := call.tools.pop(run_id, None):
                failed = isinstance(output, ToolMessage) and output.status == "error"
                tool.end(content(result), failed=failed)
                if not failed:
                    call.endings.tool_worked()

    @contained
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **about: Any) -> None:
        if (call := current_call.get()) and (tool := call.tools.pop(run_id, None)):
            if isinstance(error, GraphBubbleUp):  # An interrupt or a command, and not a failure.
                tool.discard()
            else:
                tool.end(error=error)


def _allowed_time(serialized: Any) -> float | None:
    """The timeout that the application gave the model, for all of its client's tries."""
    if not (settings := serialized and serialized.get("kwargs")):
        return None
    timeout = settings.get("request_timeout") or settings.get("default_request_timeout") or settings.get("timeout")
    return timeout * tries(settings.get("max_retries")) if isinstance(timeout, int | float) else None


def tries(max_retries: int | None) -> int:
    """The OpenAI and Anthropic clients retry twice unless they are told otherwise."""
    return 3 if max_retries is None else max_retries + 1


HANDLER = _Handler()
