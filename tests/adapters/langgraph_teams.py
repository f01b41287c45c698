"""Teams built with langgraph-swarm and langgraph-supervisor. test_langgraph_releases.py runs this file."""

import pytest
from langchain.agents import create_agent
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from .drivers.graph_parts import ASK, FINISHED, Replying, calling, ending, search
from .test_langgraph_loops import watch  # noqa: F401


def test_a_swarm_that_hands_back_and_forth(watch):  # noqa: F811
    def member(name, other):
        model = watch.model(lambda: calling(f"transfer_to_{other}"))
        return create_agent(model, [create_handoff_tool(agent_name=other)], name=name)

    create_swarm(
        [member("sales", "billing"), member("billing", "sales")], default_active_agent="sales"
    ).compile().invoke(ASK)
    watch.assert_looped()


@pytest.mark.parametrize("advances", [False, True])
def test_a_supervisor_that_keeps_delegating(watch, seen, advances):  # noqa: F811
    def work():
        while True:
            yield calling("search", query=str(advances and watch.ticks))
            yield "Done"

    worker = create_agent(Replying(turn=work().__next__), [search], name="worker")
    team = create_supervisor([worker], model=watch.model(lambda: calling("transfer_to_worker")))
    team.compile().invoke(ASK, {"recursion_limit": 1000})
    watch.assert_quiet() if advances else watch.assert_looped()
    assert ending(seen) == FINISHED
