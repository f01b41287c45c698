import asyncio
import inspect
import os
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor as Usual

from otel_deadline import children
from otel_deadline.adapters.langgraph import LangGraphInstrumentor

from . import CUT_OFF, SECRET, Driver


class Scripted(BaseChatModel):
    turn: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **settings):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        turn = self.turn()
        if isinstance(turn, str):
            message = AIMessage(turn, response_metadata={"finish_reason": "length" if turn == CUT_OFF else "stop"})
        else:
            calls = [{"id": key, "name": tool, "args": args} for key, tool, args in turn]
            message = AIMessage(f"Let me think: {os.urandom(4).hex()}", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, *args, **settings):
        return self._generate(*args, **settings)


def _plain(value):
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value


class AgentDriver(Driver):
    modes = ("sync", "async", "stream", "sync stream")
    instrumentor = LangGraphInstrumentor

    def __init__(self, spec, nested=False):
        self.saver = InMemorySaver() if spec.approve or spec.helper else None
        self.nested = nested
        super().__init__(spec)

    @staticmethod
    def usual(provider):
        Usual().instrument(tracer_provider=provider)
        return Usual().uninstrument

    def build(self):
        spec = self.spec
        self.config = {"configurable": {"thread_id": os.urandom(8).hex()}}
        tools = [self.tool(name) for name in spec.tools]
        if spec.helper:
            tools.append(self.delegate(type(self)(spec.helper, nested=True).graph))
        if spec.successor:
            tools.append(StructuredTool.from_function(self.transfer, description="Transfer"))
        self.graph = self.assemble(Scripted(turn=self.turn), tools, None if self.nested else self.saver)
        if spec.successor:
            team = StateGraph(MessagesState).add_node(spec.name, self.graph).add_edge(START, spec.name)
            team.add_node("next", type(self)(spec.successor, nested=True).graph)
            self.graph = team.compile(name="team")

    def assemble(self, model, tools, saver):
        spec, middleware = self.spec, []
        if spec.limit:
            middleware.append(ModelCallLimitMiddleware(run_limit=spec.limit))
        if spec.approve:
            middleware.append(HumanInTheLoopMiddleware(dict.fromkeys(spec.approve, True)))
        return create_agent(model, tools, name=spec.name, middleware=middleware, checkpointer=saver)

    def transfer(self, item: str):
        return Command(goto="next", graph=Command.PARENT)

    def before(self, name):
        pass

    def tool(self, name):
        async def use(item: str):
            self.before(name)
            try:
                return await self.use(name, item)
            except ValueError as error:
                if self.spec.recovers:
                    raise ToolException(str(error)) from error
                raise

        def blocking(item: str):
            if inspect.iscoroutinefunction(self.spec.tools[name]):  # A blocking tool passes the budget on.
                return asyncio.run(asyncio.wait_for(use(item), children.timeout()))
            try:
                use(item).send(None)
            except StopIteration as done:
                return done.value

        direct = name == self.spec.done
        return StructuredTool.from_function(blocking, use, name, name, return_direct=direct, handle_tool_error=True)

    def delegate(self, graph):
        def blocking(item: str):
            return graph.invoke({"messages": [item]})["messages"][-1].content

        async def use(item: str):
            return (await graph.ainvoke({"messages": [item]}))["messages"][-1].content

        return StructuredTool.from_function(blocking, use, "ask", "Ask")

    def given(self, paused):
        if paused is None:
            return {"messages": [SECRET]}
        self.config, answers, (storage, writes, blobs) = paused
        for thread, spaces in storage.items():
            self.saver.storage[thread].update(spaces)
        self.saver.writes.update(writes)
        self.saver.blobs.update(blobs)
        return Command(resume=answers)

    def state(self):
        if not (self.saver and (asked := self.graph.get_state(self.config).interrupts)):
            return None
        answers = {
            one.id: {"decisions": [{"type": "approve"} for _ in one.value.get("action_requests", ())]} for one in asked
        }
        return (
            self.config,
            answers,
            [_plain(part) for part in (self.saver.storage, self.saver.writes, self.saver.blobs)],
        )

    def blocking(self, mode, paused):
        given = self.given(paused)
        if mode == "sync":
            self.graph.invoke(given, self.config)
        else:
            list(self.graph.stream(given, self.config, stream_mode=["updates", "messages"]))
        return self.state()

    async def awaiting(self, mode, paused):
        given = self.given(paused)
        if mode == "async":
            await self.graph.ainvoke(given, self.config)
        else:
            async for _ in self.graph.astream(given, self.config, stream_mode=["updates", "messages"]):
                pass
        return self.state()

    def cancel(self):
        if self.mode.startswith("sync"):
            raise KeyboardInterrupt
        super().cancel()


class Counting(MessagesState):
    model_calls: int


class GraphDriver(AgentDriver):
    """The loop built by hand, with a counter in its state that differs at every step."""

    def assemble(self, model, tools, saver):
        def update(state, reply):
            return {"messages": [reply], "model_calls": state.get("model_calls", 0) + 1}

        def blocking(state):
            return update(state, model.invoke(state["messages"]))

        async def think(state):
            return update(state, await model.ainvoke(state["messages"]))

        graph = (
            StateGraph(Counting).add_node("think", RunnableLambda(blocking, think)).add_node("tools", ToolNode(tools))
        )
        graph.add_edge(START, "think").add_conditional_edges("think", tools_condition)
        graph.add_conditional_edges(
            "tools", lambda state: END if state["messages"][-1].name == self.spec.done else "think"
        )
        if self.spec.limit:
            self.config["recursion_limit"] = 2 * self.spec.limit
        return graph.compile(saver, name=self.spec.name)

    def before(self, name):
        if name in self.spec.approve:
            interrupt({"question": SECRET})
