"""The other process. It approves paused agents with no ticket, and writes each one's deadlines and next state."""

import asyncio
import pickle
import sys

import otel_deadline as od

from .drivers import SECRET, Spec, driver


def build(kind, case, pay, *, resuming=False):
    """The agent of one case, with what its model has still to say."""

    def script(*turns):
        return [*turns[resuming:], SECRET]

    once, tools = [("pay", 1)], {"pay": pay}
    if case == "nested":
        return kind(Spec(script([("ask", 1)]), helper=Spec(script(once), tools, approve=("pay",), name="clerk")))
    turns = {"several": [[("pay", 1), ("pay", 2)]], "second pause": [once, [("pay", 2)]]}.get(case, [once])
    return kind(Spec(script(*turns), tools, approve=("pay",)))


def durable_graph(saver, pay):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import interrupt

    def refund(state):
        return {"messages": [str(pay(interrupt(SECRET)))]}

    return StateGraph(MessagesState).add_node(refund).add_edge(START, "refund").compile(saver)


def call_durable(location, awaited, thread, given, pay):
    """Call a graph whose checkpoints are in SQLite or PostgreSQL. Returns all that it streams and serves, as text."""
    if location.startswith("postgres"):
        from langgraph.checkpoint.postgres import PostgresSaver as Saver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver as AsyncSaver
    else:
        from langgraph.checkpoint.sqlite import SqliteSaver as Saver
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver as AsyncSaver
    config = {"configurable": {"thread_id": thread}}
    how = {"stream_mode": ["values", "updates", "debug"], "durability": thread.split()[0]}

    async def call():
        async with AsyncSaver.from_conn_string(location) as saver:
            return [chunk async for chunk in durable_graph(saver, pay).astream(given, config, **how)]

    with Saver.from_conn_string(location) as saver:
        saver.setup()
        graph = durable_graph(saver, pay)
        chunks = asyncio.run(call()) if awaited else list(graph.stream(given, config, **how))
        return repr([chunks, list(graph.get_state_history(config))])


def main():
    framework, cases = pickle.load(sys.stdin.buffer)
    kind, found = driver(framework), []
    kind.instrumentor().instrument(timeout=5)  # It must not shorten the deadline.
    for case, paused in cases:
        deadlines = set()

        def pay(item, deadlines=deadlines):
            deadlines.add((od.current().operation_id, od.current().deadline))

        if case == "durable":
            found.append((deadlines, call_durable(*paused, pay)))
        else:
            found.append((deadlines, build(kind, case, pay, resuming=True).call("async", paused)))
    pickle.dump(found, sys.stdout.buffer)


if __name__ == "__main__":
    main()
