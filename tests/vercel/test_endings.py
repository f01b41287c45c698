import itertools

import pytest

from tests.servers import until
from tests.vercel.endings import ENDINGS, INTERFACES
from tests.vercel.tap import Tap

pytestmark = pytest.mark.integration

PLAYS = list(itertools.product(ENDINGS, INTERFACES))


@pytest.fixture(scope="module")
def played(app, stage):
    """Many at once in one process, which shows that runs do not mix. Those that race a timer get their own."""
    timed = [play for play in PLAYS if ENDINGS[play[0]].cause == "timeout"]
    others = [play for play in PLAYS if play not in timed]
    with Tap(stage) as tap:
        return tap, dict(zip(timed + others, app.play(tap.url, *timed) + app.play(tap.url, *others), strict=True))


@pytest.mark.parametrize(("name", "interface"), PLAYS)
def test_ending(stage, played, name, interface):
    tap, seen, ending = played[0], played[1][name, interface], ENDINGS[name]

    def judged():
        units = [(unit["verdict"], unit["reason"], unit["findings"]) for unit in stage.operation(seen["operation"])]
        assert units == [(ending.verdict, ending.reason, ["looped"] if name.startswith("loop") else [])]
        return True

    (stopped,) = tap.receipts(seen["operation"], "stopped")
    assert (stopped.get("stop.cause"), stopped.get("stop.condition")) == (ending.cause, ending.condition)
    until(judged)
    if ending.cause not in ("timeout", "cancelled"):  # A step may end while an abort unwinds.
        assert stopped["steps.count"] == seen["steps"]


@pytest.mark.parametrize(("interface", "limit"), list(zip(INTERFACES, [1, 1, 20, 20], strict=True)))
def test_default_limits_are_the_ai_sdks(played, interface, limit):
    tap, seen = played
    (stopped,) = tap.receipts(seen["defaultLimit", interface]["operation"], "stopped")
    assert stopped["steps.count"] == stopped["steps.limit"] == limit


def test_errors_reach_the_caller(played):
    thrown = {name: played[1][name, "generateText"].get("thrown") for name in ("deaf", "abort", "modelError", "done")}
    assert thrown == {"deaf": "TimeoutError", "abort": "SECRET reason", "modelError": "Error", "done": None}


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_stop_names_the_errors_class(played, interface):
    tap, seen = played
    stops = [tap.receipts(seen[name, interface]["operation"], "stopped")[0] for name in ("overflow", "done")]
    assert [stop.get("stop.error") for stop in stops] == ["APICallError", None]


def test_no_content_leaves(played):
    sent = b"".join(played[0].bodies)
    assert b"agent_run.progress.fingerprint" in sent
    assert b"SECRET" not in sent


def test_receipts_are_instants_in_the_apps_unsampled_trace(played):
    tap, seen = played[0], played[1]["done", "generateText"]
    (started,) = tap.receipts(seen["operation"], "started")
    assert started["span"].trace_id.hex() == seen["trace"]
    assert started["span"].start_time_unix_nano == started["span"].end_time_unix_nano


def test_digests_are_keyed_for_each_operation(played):
    tap, seen = played
    firsts = [tap.receipts(seen["done", interface]["operation"], "progress")[0] for interface in INTERFACES]
    assert len({receipt["progress.fingerprint"] for receipt in firsts}) == len(INTERFACES)
