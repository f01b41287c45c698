import asyncio

import agents
from agents import Agent, Runner, RunState, StopAtTools, function_tool, handoff
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor as Usual

from otel_deadline.adapters.openai_agents import OpenAIAgentsInstrumentor

from . import CUT_OFF, SECRET, Driver

agents.set_trace_processors([])  # The default one calls OpenAI.


class OpenAIDriver(Driver):
    instrumentor = OpenAIAgentsInstrumentor

    @staticmethod
    def usual(provider):
        Usual().instrument(tracer_provider=provider)

        def undo():
            Usual().uninstrument()
            agents.set_trace_processors([])

        return undo

    def build(self):
        spec, self.more = self.spec, {}
        self.model = ScriptedModel([ModelStep.respond(self.respond)], emit_traces=True)
        tools = [self.tool(name) for name in spec.tools]
        if spec.helper:
            tools.append(OpenAIDriver(spec.helper).agent.as_tool("ask", "Ask"))
        self.agent = Agent(
            name=spec.name,
            model=self.model,
            tools=tools,
            handoffs=[handoff(OpenAIDriver(spec.successor).agent, "transfer")] if spec.successor else [],
            tool_use_behavior=StopAtTools(stop_at_tool_names=[spec.done]) if spec.done else "run_llm_again",
        )

    def tool(self, name):
        async def use(item: str):
            return await self.use(name, item)

        fatal = {} if self.spec.recovers else {"failure_error_function": None}
        return function_tool(use, name_override=name, needs_approval=name in self.spec.approve, **fatal)

    def respond(self, call):
        self.model.enqueue(ModelStep.respond(self.respond))
        turn = self.turn()
        if isinstance(turn, str):
            message = assistant_message(turn)
            message.status = "incomplete" if turn == CUT_OFF else "completed"
            return [message]
        special = {"ask": {"input": SECRET}, "transfer": {}}
        return [function_call(tool, special.get(tool, args), call_id=key) for key, tool, args in turn]

    async def given(self, paused):
        if paused is None:
            return SECRET
        state = await RunState.from_string(self.agent, paused)
        for asked in state.get_interruptions():
            state.approve(asked)
        return state

    def state(self, result):
        return result.to_state().to_string() if result.interruptions else None

    def blocking(self, mode, paused):
        given = asyncio.run(self.given(paused)) if paused else SECRET
        return self.state(Runner.run_sync(self.agent, given, max_turns=self.spec.limit, **self.more))

    async def awaiting(self, mode, paused):
        given = await self.given(paused)
        if mode == "async":
            return self.state(await Runner.run(self.agent, given, max_turns=self.spec.limit, **self.more))
        self.streamed = Runner.run_streamed(self.agent, given, max_turns=self.spec.limit, **self.more)
        async for _ in self.streamed.stream_events():
            pass
        return self.state(self.streamed) if self.streamed.interruptions else None

    def cancel(self):
        if self.mode == "stream":
            self.streamed.cancel()
        elif self.mode == "sync":

            def interrupt():
                raise KeyboardInterrupt

            asyncio.get_running_loop().call_soon(interrupt)
        else:
            super().cancel()
