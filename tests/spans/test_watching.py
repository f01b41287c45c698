"""The span processor alone, under the real frameworks. The sets below are what each one's spans cannot tell."""

import json

import pytest

from .frameworks import DRIVERS
from .recordings import record
from .test_frameworks import CLIENT_ONLY, LIMIT_LOOKS_FINISHED, NO_SUB_AGENT, REPEATS

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module", params=DRIVERS)
def source(request):
    return request.param


@pytest.fixture(scope="module")
def modes(source, tmp_path_factory):
    return record(source, tmp_path_factory.mktemp(source), "watch")


@pytest.fixture
def watched(source, modes):
    """The plays by mode, of the modes in which there is a run."""
    return {"in_run": modes["in_run"]} if source in CLIENT_ONLY else modes


def test_a_client_alone_is_no_run(source, modes):
    assert bool(modes["content"]["healthy"]["receipts"]) == (source not in CLIENT_ONLY)


def test_a_healthy_agent_is_one_quiet_operation_with_its_tokens(watched):
    for plays in watched.values():
        healthy = plays["healthy"]
        assert {(unit["reason"], *unit["findings"]) for unit in healthy["units"]} == {("nothing_expected",)}
        assert healthy["reasons"] == ["no_deadline"] * 3
        assert sum(receipt.get("tokens.input", 0) for receipt in healthy["receipts"]) == 180
        assert len({receipt["operation.id"] for receipt in healthy["receipts"]}) == 1


def test_a_loop_is_caught_while_it_goes_on_or_said_to_be_invisible(source, watched):
    for mode, plays in watched.items():
        assert ("looping" in plays["loop"]["reasons"]) == (mode != "bare" and source not in REPEATS)
        assert ("a loop cannot be seen" in plays["loop"]["units"][0]["why"]) == (mode == "bare")
        assert ("looped" in plays["loop"]["units"][0]["findings"]) == (mode != "bare" and source in REPEATS)


def test_a_hung_tool_is_named(source, watched):
    where = "no movement" if source in CLIENT_ONLY else "in a tool" if source == "llamaindex" else "in tool search"
    for plays in watched.values():
        run = plays["blocked"]["blocked"][0]
        assert run["verdict"] == "stalled" and run["why"].startswith(where)


def test_limits_and_errors(source, watched):
    for mode, plays in watched.items():
        assert plays["error"]["units"][0]["verdict"] == "failed"
        if source == "openai_agents":  # It raises, and marks only the span of the turn.
            assert plays["made_up_tool"]["units"][0]["verdict"] == "failed"
        if (source, "bare" if mode == "bare" else "content") not in LIMIT_LOOKS_FINISHED:
            assert plays["step_limit"]["units"][0]["verdict"] == "bounded_stop"


def test_a_sub_agent_is_a_handoff(source, watched):
    for plays in watched.values():
        handoffs = [unit["task"] for unit in plays["sub_agent"]["units"] if unit["handoff_id"]]
        assert ("helper" in handoffs) == (source not in {*NO_SUB_AGENT, *CLIENT_ONLY})


def test_every_span_with_room_is_stamped_and_no_content_leaves(watched):
    assert all(all(play["stamps"]) for plays in watched.values() for play in plays.values())
    assert "secret" not in json.dumps(watched).lower()
