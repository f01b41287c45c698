"""Side effects, and checks of the outcome."""

import asyncio
import hashlib
import os
import socket
import threading

import pytest

import otel_deadline as od
from otel_deadline import checks
from tests.sdk.support import judged, of

SHA256 = hashlib.sha256(b"report").hexdigest()


@pytest.fixture
def run(seen):
    with od.run("export", timeout=900, expect="report") as run:
        yield run


def states(seen):
    return [receipt["effect.state"] for receipt in of(seen, "effect")]


async def test_an_effect_is_committed_by_leaving_its_block_unless_it_was_settled(seen, run):
    async with run.effect("email"):
        assert states(seen) == ["started"]
    with pytest.raises(PermissionError), run.effect("charge") as charge:
        charge.settle(committed=False)
        raise PermissionError
    with run.effect("charge") as charge:
        charge.settle(committed=False)
    assert states(seen) == ["started", "committed"] + ["started", "absent"] * 2
    assert seen.unit().findings == ()


@pytest.mark.parametrize(
    ("idempotent", "found", "findings"),
    [(False, None, ("unsafe_retry",)), (True, None, ()), (False, False, ()), (False, True, ("unsafe_retry",))],
)
def test_a_retry_by_another_worker_is_unsafe_unless_the_effect_is_known_absent(seen, run, idempotent, found, findings):
    first = run.delegate("pay", expect=None)
    with pytest.raises(TimeoutError), od.accept(first.ticket) as worker:  # noqa: SIM117
        with worker.effect({"order": 7, "to": "shop"}, idempotent=idempotent):
            raise TimeoutError
    assert seen.unit(first).findings == ("unreconciled_effect",)
    if found is not None:
        od.reconcile(first.ticket, {"to": "shop", "order": 7}, committed=found)
        assert seen.unit(first).findings == ()
    second = run.delegate("pay", expect=None, replaces=first)
    with od.accept(second.ticket) as worker, worker.effect({"to": "shop", "order": 7}, idempotent=idempotent):
        pass
    assert seen.unit(second).findings == findings


def test_a_failed_check_after_the_block_is_a_false_complete(seen):
    with od.run("export", timeout=900, expect="report") as run:
        pass
    assert run.verify(lambda: od.Outcome(False, "empty", evidence=[])) is False
    assert (judged(seen), seen.receipts[-1]["reason"]) == ("false_complete/check_failed", "empty")


async def test_a_check_may_be_async_in_any_form(seen, run):
    async def exists():
        return "a row"

    for check in exists, exists(), lambda: exists():
        assert await run.verify(check, timeout=60) is True
    assert await od.verify(run.ticket, exists) is True
    assert len(of(seen, "outcome_checked")) == 4


async def test_a_check_that_raises_or_times_out_is_neither_pass_nor_failure(seen, run):
    async def broken():
        raise ConnectionError

    never = threading.Event()
    assert run.verify(lambda: 1 / 0) is None
    assert run.verify(lambda: 1 / 0, timeout=60) is None
    assert run.verify(never.wait, timeout=0.01) is None
    assert await run.verify(broken) is None
    assert await run.verify(asyncio.Event().wait, timeout=0.01) is None
    never.set()
    assert seen.events == ["started"]


async def test_a_cancel_passes_through_a_check(run):
    checking = asyncio.create_task(run.verify(asyncio.Event().wait))
    await asyncio.sleep(0)
    checking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await checking


def outcome(seen, run, check):
    result = run.verify(check)
    if result is None:
        assert "outcome_checked" not in seen.events
        return None
    assert (seen.receipts[-1]["outcome.verified"], seen.receipts[-1]["outcome.source"]) == (result, "destination")
    return result or seen.receipts[-1]["reason"]


CONTENT = [
    ("report", {}, True),
    ("report", {"min_size": 6, "sha256": SHA256.upper()}, True),
    ("report", {"min_size": 7}, "too_small"),
    ("report", {"sha256": "0" * 64}, "wrong_digest"),
    ("absent", {}, "missing"),
]


@pytest.mark.parametrize(
    ("name", "wanted", "result"),
    [*CONTENT, ("report/below", {}, "missing"), (".", {}, "not_a_file"), ("loop", {}, None)],
)
def test_the_file_check(seen, run, tmp_path, name, wanted, result):
    check = checks.file(tmp_path / name, **wanted)
    (tmp_path / "report").write_bytes(b"report")
    os.symlink("loop", tmp_path / "loop")
    assert outcome(seen, run, check) == result


@pytest.mark.parametrize(
    ("path", "wanted", "result"),
    [
        *CONTENT,
        ("status/410", {}, "missing"),
        *((f"status/{code}", {}, None) for code in (202, 401, 403, 429, 500, 503)),
        ("private", {"headers": {"Authorization": "token"}}, True),
        ("to/report", {}, None),
        ("to/report", {"follow_redirects": True, "sha256": SHA256}, True),
        ("to/private", {"follow_redirects": True, "headers": {"Authorization": "token"}}, None),
        ("torn", {"sha256": SHA256}, None),
        ("hang", {"timeout": 0.05}, None),
        ("drip", {"timeout": 0.1, "sha256": SHA256}, None),
    ],
)
def test_the_http_check(seen, run, site, path, wanted, result):
    assert outcome(seen, run, checks.http(f"{site}/{path}", **wanted)) == result


def test_a_destination_that_is_down_proves_nothing(seen, run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert outcome(seen, run, checks.http(f"http://127.0.0.1:{closed.getsockname()[1]}/report")) is None


def test_a_mistaken_check_raises_when_it_is_made():
    with pytest.raises(ValueError, match="url"):
        checks.http("reports/7")
    with pytest.raises(ValueError, match="sha256"):
        checks.file("report", sha256="abc")


async def test_an_async_check_that_cannot_be_called_may_still_be_awaited(seen, run):
    async def exists(path):
        return True

    assert await run.verify(exists) is None
    assert of(seen, "outcome_checked") == []
