import json

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, Tool, ToolOutput, UsageLimits
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from otel_deadline.adapters.pydantic_ai import PydanticAIInstrumentor

from . import CUT_OFF, SECRET, Driver


class Report(BaseModel):
    item: str


class PydanticDriver(Driver):
    modes = ("sync", "async", "stream", "events")
    instrumentor = PydanticAIInstrumentor

    @staticmethod
    def usual(provider):
        """Install the usual instrumentation, and return what undoes that."""
        Agent.instrument_all(InstrumentationSettings(tracer_provider=provider, version=5))
        return lambda: Agent.instrument_all(False)

    def build(self):
        spec, self.tokens, self.more = self.spec, None, {}
        if hasattr(pydantic_ai, "CancellationToken"):  # The oldest release has none.
            self.more["cancellation_token"] = pydantic_ai.CancellationToken()
        tools = [self.tool(name) for name in spec.tools if name != spec.done]
        for name, other in {"ask": spec.helper, "transfer": spec.successor}.items():
            if other:
                tools.append(self.delegate(name, PydanticDriver(other).agent))
        outputs = [ToolOutput(Report, name=spec.done) if spec.done else str]
        self.agent = Agent(
            FunctionModel(self.respond, stream_function=self.stream),
            name=spec.name,
            tools=tools,
            output_type=outputs + [DeferredToolRequests] * bool(spec.approve),
        )

    def tool(self, name):
        async def use(item: str):
            try:
                return await self.use(name, item)
            except ValueError as error:
                if self.spec.recovers:
                    raise ModelRetry(str(error)) from error
                raise

        return Tool(use, name=name, requires_approval=name in self.spec.approve, max_retries=1000)

    def delegate(self, name, agent):
        async def use(item: str):
            return (await agent.run(item)).output

        return Tool(use, name=name)

    async def respond(self, messages, info):
        turn = self.turn()
        if isinstance(turn, str):
            return ModelResponse([TextPart(turn)], finish_reason="length" if turn == CUT_OFF else "stop")
        return ModelResponse([ToolCallPart(tool, args, key) for key, tool, args in turn])

    async def stream(self, messages, info):
        turn = self.turn()
        if isinstance(turn, str):
            for letter in turn:
                yield letter
        else:
            yield {
                n: DeltaToolCall(tool, json.dumps(args), tool_call_id=key) for n, (key, tool, args) in enumerate(turn)
            }

    def arguments(self, paused):
        limits = UsageLimits(request_limit=self.spec.limit, total_tokens_limit=self.tokens)
        if paused is None:
            return {"user_prompt": SECRET, "usage_limits": limits}
        messages, requests = paused
        return {
            "message_history": ModelMessagesTypeAdapter.validate_json(messages),
            "deferred_tool_results": requests.build_results(approve_all=True),
            "usage_limits": limits,
        }

    def state(self, result, output):
        return (result.all_messages_json(), output) if isinstance(output, DeferredToolRequests) else None

    def blocking(self, mode, paused):
        result = self.agent.run_sync(**self.arguments(paused), **self.more)
        return self.state(result, result.output)

    async def awaiting(self, mode, paused):
        arguments = self.arguments(paused)
        if mode == "stream":
            async with self.agent.run_stream(**arguments) as result:
                return self.state(result, await result.get_output())
        if mode == "events":
            async with self.agent.run_stream_events(**arguments) as events:
                result = [event async for event in events][-1].result
        else:
            result = await self.agent.run(**arguments)
        return self.state(result, result.output)

    def cancel(self):
        self.more["cancellation_token"].cancel() if self.mode == "sync" else super().cancel()
