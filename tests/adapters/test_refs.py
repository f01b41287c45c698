"""A ref from each framework's own arguments."""

from typing import TypedDict

from langgraph.graph import START, StateGraph
from pydantic_ai import Agent

from otel_deadline import testing
from otel_deadline.adapters.langgraph import LangGraphInstrumentor
from otel_deadline.adapters.pydantic_ai import PydanticAIInstrumentor


def refs(instrumentor, work, **options):
    instrumentor.instrument(**options)
    try:
        with testing.capture() as captured:
            work()
            return [unit.ref for unit in captured.units()]
    finally:
        instrumentor.uninstrument()


def test_pydantic_ai():
    def work():
        Agent("test", deps_type=int).run_sync("hello", deps=7, conversation_id="chat-1")

    assert refs(PydanticAIInstrumentor(), work) == ["chat-1"]
    assert refs(PydanticAIInstrumentor(), work, ref=lambda call: call["deps"]) == ["7"]


def test_langgraph():
    class State(TypedDict):
        job: str

    graph = StateGraph(State).add_node("work", lambda state: {}).add_edge(START, "work").compile()
    found = refs(LangGraphInstrumentor(), lambda: graph.invoke({"job": "j-1"}), ref=lambda call: call["input"]["job"])
    assert found == ["j-1"]
