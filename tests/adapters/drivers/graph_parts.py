"""Small pieces from which the LangGraph tests build their graphs."""

import os
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from . import SECRET
from .graphs import Scripted

ASK = {"messages": [("user", SECRET)]}


class Replying(Scripted):
    """`turn` returns a message or its text, or an exception to raise."""

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        reply = self.turn()
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, str):
            reply = AIMessage(reply, response_metadata={"finish_reason": "stop"})
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Streaming(Scripted):
    """`turn` yields the tokens."""

    streaming: bool = False

    def _stream(self, messages, stop=None, run_manager=None, **settings):
        return (ChatGenerationChunk(message=AIMessageChunk(token)) for token in self.turn())


def saying(*replies):
    return Replying(turn=iter(replies).__next__)


def calling(name, text="", /, **arguments):
    return AIMessage(text, tool_calls=[{"name": name, "args": arguments, "id": os.urandom(8).hex()}])


@tool
def search(query: str = "") -> str:
    """Finds nothing."""
    return f"No {SECRET}"


class State(MessagesState, total=False):
    value: Any


def chain(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def asks(model):
    """A node that adds the model's reply to the messages."""
    return lambda state: {"messages": [model.invoke(state["messages"])]}


def ending(seen):
    """The cause, the condition and the exception's class in the outermost run's stop."""
    stop = [receipt for receipt in seen.receipts if receipt["event"] == "stopped"][-1]
    assert SECRET not in str(seen.receipts)
    return stop["stop.cause"], stop.get("stop.condition"), stop.get("stop.error")


FINISHED = ("natural_finish", None, None)
