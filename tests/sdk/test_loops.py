"""Loops by count and by time, and the honest work that looks like them. `run.looping` always agrees with the judge."""

import asyncio
import base64
import dataclasses
import json
import random
import string
import subprocess
import uuid
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest

import otel_deadline as od
from otel_deadline.integration import AgentCall, Options

chance = random.Random(1)


@pytest.fixture
def run(seen):
    with od.run("job", timeout=7200, estimate=60, expect=None) as run:
        yield run


def use(run, name="search", arguments="q", result="nothing"):
    with suppress(OSError), run.tool(name, arguments) as call:
        if type(result) is OSError:
            raise result
        call.result = result


def looping(seen, run):
    assert run.looping == (seen.unit(run).reason == "looping")
    return run.looping


def turns_until_looping(seen, run, turn, limit=15):
    for number in range(1, limit + 1):
        turn(number)
        if looping(seen, run):
            return number
    return None


def test_six_repeats_are_a_loop_until_anything_is_new(seen, run):
    assert turns_until_looping(seen, run, lambda n: (use(run), run.progress("thinking"))) == 7
    assert seen.unit().explain() == "called search 7 times with the same result"
    run.progress("an idea")
    assert not looping(seen, run)


def test_the_reports_that_begin_and_end_a_loop_are_not_held_back(seen, run):
    for result in ["same"] * 7 + ["new"]:
        use(run, result=result)
    assert [record.attributes.get("progress.repeats") for record in seen._recorder.records[1:]] == [0, 6, 0]


def test_a_cycle_of_tools_names_none(seen, run):
    assert turns_until_looping(seen, run, lambda n: use(run, "ab"[n % 2])) == 8
    assert seen.unit().explain() == "6 calls in a row brought nothing new"


async def test_a_tool_that_keeps_timing_out_loops(seen):
    async with od.run("job", timeout=7200, expect=None) as run:
        for _ in range(7):
            with pytest.raises(TimeoutError):
                async with run.tool("fetch", "url", timeout=1):
                    await seen.sleep(5)
        assert looping(seen, run)


async def test_a_cancelled_tool_has_no_result(seen):
    async with od.run("job", expect=None) as run:
        with suppress(asyncio.CancelledError):
            async with run.tool("fetch"):
                raise asyncio.CancelledError
    assert seen.events == ["started", "stopped"]


def token(length, alphabet=string.ascii_letters + string.digits):
    return "".join(chance.choices(alphabet, k=length))


def url_safe(size, seed):
    """As `secrets.token_urlsafe`, but seeded."""
    return base64.urlsafe_b64encode(random.Random(seed).randbytes(size)).decode().rstrip("=")


def bar(n, done=100):
    return f"Indexing: {done:3}%|{'#' * (done // 10):10}| {done}/100 [00:{n:02}<00:{n % 3:02}, {90 / n:5.2f}it/s]"


@dataclasses.dataclass
class Reply:
    state: str
    at: datetime


NOISY = [
    lambda n: f"job {uuid.UUID(int=chance.getrandbits(128))} is queued",
    lambda n: f"error, see {chance.getrandbits(128):032x}",
    lambda n: f"error, see msg_{token(24)}",
    lambda n: f"denied (Request ID: {token(10)})",
    lambda n: f"1 failed in {1 + n / 7:.3f}s [pid {4000 + n}, exit 1]",
    lambda n: f"took {n}m{n}s, then {n * 37} ms, then {n} seconds",
    lambda n: f"process {7000 + n} cannot reach 127.0.0.1:{40000 + n} or localhost:{40000 + n}",
    lambda n: f"<Pool object at {0x7F0000000000 + n * 16:#x}> is closed",
    lambda n: f"2030-01-{n:02}T10:00:{n:02}.{n}Z down since 10:{n:02}:00",
    lambda n: f"down at {1_800_000_000 + n / 3} or {1_800_000_000_000 + n}",
    lambda n: f"cannot open /tmp/tmp{token(8, string.ascii_lowercase)}/a or /tmp/build-{token(8)}/b",
    lambda n: json.dumps({"state": "queued", "query_id": str(uuid.UUID(int=n)), "at": 1_800_000_000 + n}),
    lambda n: f"bash: line 1: {4000 + n} Segmentation fault; nginx[{4000 + n}]: failed; (node:{4000 + n}) Warning",
    lambda n: f"status=error duration_ms={n} as of 10:{n:02} AM in \x1b[1m{n}.5s\x1b[0m",
    lambda n: str({"error": "none found", "elapsed": n / 7, "latency_ms": n}),
    lambda n: {"hits": [], "query_time_ms": n, "processingTimeMs": n, "time_taken": n / 7},
    lambda n: [{"type": "text", "text": json.dumps({"error": "none found", "id": str(uuid.UUID(int=n)), "took": n})}],
    lambda n: [{"type": "text", "text": "nothing", "id": f"lc_{uuid.UUID(int=n)}"}],
    lambda n: {"errors": [{"message": "denied", "request_id": str(uuid.UUID(int=n))}]},
    lambda n: [{"type": "text", "text": f"failed in {n} ms"}],
    lambda n: Reply("queued", datetime.fromtimestamp(n, UTC)),
    lambda n: subprocess.CompletedProcess(["pytest"], 1, f"1 failed in {n}.5s".encode()),
    lambda n: OSError(f"refused after {n} ms"),
    lambda n: f"line of the log, after {n} ms\n" * 2000,
    lambda n: f"{bar(n)}\nnothing found",
    lambda n: "\r".join(bar(n, done) for done in (*range(0, 100, 10 + n), 100)) + "\nnothing found",
    lambda n: "\n".join(bar(n, done) for done in (*range(0, 100, 10 + n), 100)),
    lambda n: "".join(f"Receiving objects: {done}%\r" for done in range(0, 100, n)) + "Receiving objects: done",
    lambda n: f"50it [00:{n:02}, {n}.5 rows/s], 2 MB at {n}.1 MB/s or {n}Mbps, ETA 00:{n:02}",
    lambda n: str({"state": "queued", "at": datetime(2030, 1, 2, 3, 4, n, n), "age": timedelta(seconds=n / 7)}),
    lambda n: f"down at {datetime.fromtimestamp(n, timezone(timedelta(hours=2)))!r}",
    lambda n: f"session {url_safe(16, n)} has expired, see /errors/{url_safe(32, n)} or {url_safe(64, n)}",
    lambda n: f"rejected eyJhbGciOiJIUzI1NiJ9.eyJ{url_safe(120, n)}.{url_safe(256, n)}",
]
HONEST = [
    lambda n: f"{n} of 500 rows",
    lambda n: f"{n * 1_000_003} bytes in 3 s",
    lambda n: f"loss {1 / (n + 2)}",
    lambda n: f"report for 2030-01-{n:02}",
    lambda n: f"wrote /tmp/page_{n:04}.png",
    lambda n: f"paid invoice{2030_000_000 * 10 + n}",
    lambda n: f"imported {n} sets",
    lambda n: f"Rows left to process: {900 - n}",
    lambda n: f"encoded {n * 10} seconds",
    lambda n: f"row[{1000 + n}] is invalid",
    lambda n: f"{bar(n, 0)}\r{bar(n, n)}",
    lambda n: f"{bar(n, n)}\n{bar(n).replace('Indexing', 'Saving')}",
    lambda n: f"{n}% off shoes\r\n5% off hats\r\n",
    lambda n: f"wind {n} m/s",
    lambda n: f"read {n} docs/sec-filing pages",
    lambda n: f"copied {n} logs/s.txt files",
    lambda n: f"next slot 10:{n:02}, room 2",
    lambda n: f"booked {datetime(2030, 1, n)!r} for {timedelta(days=2)!r}",
    lambda n: repr(datetime.fromtimestamp(n, UTC)),
    lambda n: f"wrote Invoice_2031_Q1_Page{n}.pdf",
    lambda n: f"wrote part_{n}_{url_safe(16, n)}.csv",
    lambda n: url_safe(32, n),
    lambda n: {"id": str(uuid.UUID(int=n)), "closed": True, "error": None},
    lambda n: {"jobId": uuid.UUID(int=n), "status": "done"},
    lambda n: {"synced": 100, "next_page_token": f"{chance.getrandbits(128):032x}"},
    lambda n: {"rows": 1000, "up_to": datetime.fromtimestamp(n, UTC).isoformat()},
    lambda n: {"bytes_copied": 1_600_000_000 + n, "done": False},
    lambda n: [{"type": "text", "text": str(uuid.UUID(int=n))}],
    lambda n: [{"request_id": str(uuid.UUID(int=n)), "error": "denied"}],
    lambda n: str(uuid.UUID(int=n)),
    lambda n: datetime.fromtimestamp(n, UTC).isoformat(),
    lambda n: [{"id": str(uuid.UUID(int=n)), "state": "open"}],
    lambda n: {"blob": bytes([255, n]), "tags": {"a"}},
    lambda n: {"tags": {n}},
    lambda n: iter("unreadable"),
    lambda n: OSError(f"row {n} is invalid"),
]


@pytest.mark.parametrize(("result", "turns"), [*((each, 7) for each in NOISY), *((each, None) for each in HONEST)])
def test_noise_hides_no_loop_and_other_changes_are_progress(seen, run, result, turns):
    assert turns_until_looping(seen, run, lambda n: use(run, result=result(n))) == turns


def test_a_result_is_never_woken_or_consumed(run):
    woken = []

    class Lazy:
        __class__ = property(lambda self: woken.append("class"))

        def __getattr__(self, name):
            woken.append(name)

    rows = iter([1, 2])
    for result in (Lazy(), {"rows": rows, "user": Lazy()}, [Lazy()]):
        use(run, result=result)
    assert (woken, list(rows)) == ([], [1, 2])


@pytest.mark.parametrize("result", ["ok", OSError("not found")])
def test_a_batch_of_different_items_is_no_loop(seen, run, result):
    assert turns_until_looping(seen, run, lambda n: use(run, arguments=uuid.UUID(int=n), result=result)) is None


def test_once_it_keeps_going_back_failing_as_before_is_nothing_new(seen, run):
    assert turns_until_looping(seen, run, lambda n: use(run, arguments=n, result=OSError("bad syntax"))) is None
    for earlier in (2, 3):
        use(run, arguments=earlier, result=OSError("bad syntax"))
    assert turns_until_looping(seen, run, lambda n: use(run, arguments=-n, result=OSError("bad syntax"))) == 4


@pytest.mark.parametrize("item", [lambda n: max(n, 2), lambda n: n // 4, lambda n: 1 if n == 3 else n])
def test_retries_do_not_turn_a_failing_batch_into_a_loop(seen, run, item):
    assert turns_until_looping(seen, run, lambda n: use(run, arguments=item(n), result=OSError("404"))) is None


@pytest.mark.parametrize(
    ("name", "arguments", "turns"),
    [
        ("search", lambda fresh: {"q": "a", "request_id": str(fresh)}, 7),
        ("charge", lambda fresh: {"cents": 5, "idempotencyKey": str(fresh), "nonce": fresh.int}, 7),
        ("http", lambda fresh: {"url": "a", "headers": {"X-Request-ID": str(fresh)}}, 7),
        ("approve_request", lambda fresh: {"note": "ok", "request_id": str(fresh)}, None),
        ("approve", lambda fresh: {"request_id": str(fresh)}, None),
        ("approve", lambda fresh: {"note": "ok", "request_id": fresh.int}, None),
    ],
)
def test_an_id_that_is_made_up_for_each_try_hides_no_loop(seen, run, name, arguments, turns):
    assert turns_until_looping(seen, run, lambda n: use(run, name, arguments(uuid.UUID(int=n)))) == turns


def spend(block, seen, seconds):
    with block:
        seen.advance(seconds)


@pytest.mark.parametrize(
    ("between", "is_polling"),
    [
        (lambda run, seen: seen.advance(10), True),
        (lambda run, seen: spend(run.waiting("build"), seen, 1), True),
        (lambda run, seen: (spend(run.waiting("build"), seen, 1), seen.advance(3)), False),
        (lambda run, seen: spend(run.waiting("rate-limit"), seen, 5), True),
        (lambda run, seen: spend(run.tool("shell", "sleep 5"), seen, 5), True),
        (lambda run, seen: spend(run.tool("waitSeconds"), seen, 1), True),
        (lambda run, seen: use(run, "wait_for_selector"), False),
        (lambda run, seen: (seen.advance(10), use(run, "logs")), True),
        (lambda run, seen: seen.advance(8), False),
        (lambda run, seen: spend(run.waiting("rate-limit"), seen, 1), False),
        (lambda run, seen: spend(run.step("model"), seen, 30), False),
    ],
)
def test_a_real_pause_between_checks_is_polling(seen, run, between, is_polling):
    with run.step("the whole loop"):
        assert (turns_until_looping(seen, run, lambda n: (use(run), between(run, seen))) is None) == is_polling


def test_polling_that_never_ends_is_a_loop_by_time_unless_it_is_in_a_wait(seen, run):
    with run.waiting("build"):
        assert turns_until_looping(seen, run, lambda n: (seen.advance(n % 2 * 100), use(run)), 30) is None
    assert turns_until_looping(seen, run, lambda n: (seen.advance(100), use(run))) == 7


def test_plain_progress_loops_by_time_before_a_short_deadline(seen):
    with od.run("job", timeout=300, expect=None) as run:
        assert turns_until_looping(seen, run, lambda n: (run.progress("same"), seen.advance(20))) == 9


def delegate(work, task="worker"):
    with od.run(task, expect=None) as child:
        work(child)


def ask(question, answer="nothing"):
    call = AgentCall("worker")
    call.input = question
    with call:
        call.output = answer


@pytest.mark.parametrize(
    ("turn", "turns"),
    [
        (lambda n: delegate(use), 7),
        (lambda n: delegate(use, "ab"[n % 2]), 8),
        (lambda n: delegate(lambda child: delegate(use, "helper")), 7),
        (lambda n: ask("find it"), 7),
        (lambda n: ask(n), None),
        (lambda n: ask("find it", n), None),
        (lambda n: delegate(lambda child: (use(child, "set-up"), use(child, arguments=n))), None),
        (lambda n: delegate(lambda child: (use(child), child.verify(True))), None),
        (lambda n: delegate(lambda child: child.progress("same")), None),
        (lambda n: delegate(lambda child: (use(child), child.progress(done=1, total=1))), None),
        (lambda n: (delegate(lambda child: None), use(od.current())), None),
    ],
)
def test_a_handoff_that_brings_nothing_new_is_one_repeat(seen, turn, turns):
    with AgentCall("supervisor") as call:
        assert turns_until_looping(seen, call.run, turn) == turns


@pytest.mark.parametrize("work", [use, lambda child: None])
def test_a_sub_agent_inside_a_tool_counts_once_and_its_time_is_no_pause(seen, run, work):
    def turn(number):
        with run.tool("task", "find it"):
            delegate(lambda child: (spend(child.step("model"), seen, 30), work(child)))

    assert turns_until_looping(seen, run, turn) == 7
    use(run, "task", "find it", None)
    assert seen.unit(run).explain() == "called task 8 times with the same result"


def test_a_handoff_with_only_plain_progress_loops_by_time(seen, run):
    turn = lambda n: delegate(lambda child: (child.progress("same"), seen.advance(100)))  # noqa: E731
    assert turns_until_looping(seen, run, turn) == 9


def test_a_long_spell_of_good_handoffs_is_not_time_spent_repeating(seen, run):
    for item in range(10):
        delegate(lambda child, item=item: (seen.advance(100), use(child, arguments=item)))
    assert turns_until_looping(seen, run, lambda n: (delegate(use), seen.advance(2)), 5) is None


def test_parallel_handoffs_that_make_the_same_call_are_no_loop(seen, run):
    for child in [od.run("worker", expect=None).open() for _ in range(20)]:
        use(child, "set-up")
        child.close()
    assert not looping(seen, run)


def test_an_open_handoff_ends_its_parents_loop_and_can_be_in_one(seen, run):
    assert turns_until_looping(seen, run, lambda n: use(run)) == 7
    with od.run("worker", expect=None) as child:
        assert turns_until_looping(seen, run, lambda n: n > 1 and use(child)) == 1
        assert turns_until_looping(seen, run, lambda n: use(child)) == 7


def test_delegation_that_only_goes_deeper_is_a_loop(seen, run):
    with ExitStack() as stack:
        assert turns_until_looping(seen, run, lambda n: stack.enter_context(od.run("worker", expect=None))) == 7


@pytest.mark.parametrize("works", [True, False])
def test_agents_that_hand_back_and_forth_loop_unless_one_works(seen, works):
    def turn(number):
        call.hand_over(["sales", "billing"][number % 2])
        if works and number % 2:
            call.begin_tool("refund", number).end("ok")

    with AgentCall("sales") as call:
        assert turns_until_looping(seen, call.run, turn) == (None if works else 8)


def test_new_questions_to_an_agent_in_one_run_are_a_batch(seen, run):
    def turn(number):
        call = AgentCall("clerk")
        call.input = number
        with call:
            call.begin_tool("read_policy").end("the policy")
            call.output = "approved"

    assert turns_until_looping(seen, run, turn) is None


def test_calls_that_no_tool_takes_loop_once_a_reply_and_name_nothing(seen):
    def turn(number):
        call.begin_model().end()
        for each in range(10):
            call.invalid_call(f"made_up_{number}_{each}", each)

    with AgentCall("agent") as call:
        assert turns_until_looping(seen, call.run, turn) == 7
    assert "made_up" not in str(seen.receipts)


@pytest.mark.parametrize("advances", [True, False])
def test_a_graph_loops_only_if_a_whole_lap_repeats(seen, advances):
    def lap(number):
        for node in "abcdefgh":
            call.progress(node, None, None)
        call.progress("count", None, number * advances)

    with AgentCall("graph") as call:
        assert turns_until_looping(seen, call.run, lap) == (None if advances else 3)


def test_stop_loops_ends_a_run_even_if_the_refusal_is_swallowed(seen, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_STOP_LOOPS", "true")
    with AgentCall("agent", Options()) as call, suppress(od.RunCancelled):
        for _ in range(50):
            call.begin_model().end()
            call.begin_tool("search").end("nothing")
    unit = seen.unit()
    assert (call.steps, unit.reason, unit.findings) == (7, "cancelled", ("looped",))
    assert seen.receipts[-1]["stop.condition"] == "loop"
