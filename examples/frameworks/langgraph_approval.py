"""A graph stops for an approval, which is routed to its owner. The ticket lets the resume check the outcome.

Start `otel-deadline serve`. `python langgraph_approval.py` is `waiting` until you press Enter, and ends `complete`.
"""

from datetime import timedelta
from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import otel_deadline as od
from otel_deadline.adapters import Approval, Route
from otel_deadline.adapters.langgraph import LangGraphInstrumentor

inbox: list[Approval] = []
refunds: list[int] = []


class Refund(TypedDict):
    amount: int


def pay(state: Refund) -> None:
    if interrupt(f"Refund {state['amount']}?"):
        refunds.append(state["amount"])


def route(approval: Approval) -> Route:
    inbox.append(approval)  # In earnest, a table that another process reads.
    return Route(owner="finance", until=timedelta(hours=4))


LangGraphInstrumentor().instrument(route=route)
graph = StateGraph(Refund).add_node(pay).add_edge(START, "pay").compile(InMemorySaver())
thread = {"configurable": {"thread_id": "order-17"}}

with od.run("refund", timeout=timedelta(days=2), estimate=30, expect="refund-record"):
    graph.invoke({"amount": 900}, thread)

input(f"{inbox[0].request.value} Press Enter to approve. ")
with od.resume(inbox[0].ticket) as run:
    graph.invoke(Command(resume=True), thread)
    print("Refunded:", run.verify(refunds == [900], source="destination"))
