import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import pytest
import requests

import otel_deadline as od
from otel_deadline.adapters._peers import Peers
from otel_deadline.adapters.asgi import DeadlineMiddleware
from otel_deadline.adapters.http import hand_off
from otel_deadline.children.httpx import limit
from otel_deadline.contract.ticket import NAME, UnitContext
from tests.peers import services
from tests.peers.support import answering, ends_as, finished, rulings
from tests.servers import fetch, free_port, until

FAILURES = (httpx.TransportError, httpx2.TransportError, requests.RequestException)
JOB = "POST /jobs/{what}"


def post_with(kind, peers, url, proxy=None, **options):
    """One request, read to its end, by a new client of that kind."""
    if kind is requests.Session:
        with hand_off(kind(), peers) as session:
            return session.post(url, proxies=proxy and {"http": proxy}, **options)
    client = hand_off(kind(follow_redirects=True, proxy=proxy, verify=False), peers)
    if kind in (httpx.Client, httpx2.Client):
        with client:
            return client.post(url, **options)

    async def post():
        async with client:
            return await client.post(url, **options)

    return asyncio.run(post())


@pytest.fixture(
    params=[httpx.Client, httpx.AsyncClient, httpx2.Client, httpx2.AsyncClient, requests.Session],
    ids=lambda kind: f"{kind.__module__}.{kind.__name__}",
)
def post(request):
    return lambda peer, path, **options: post_with(request.param, {"worker": peer}, path, **options)


@pytest.fixture
def url(serve):
    return serve(lambda url: services.web())


def test_a_call_is_a_handoff_with_the_deadline_and_nobody_sees_its_ticket(captured, post, url):
    with od.run("job", timeout=60, expect=None) as run:
        response = post(url, f"{url}/jobs/ok")
        assert post(url, f"{url}/stream/ok").text == "first\nsecond\n"
    ends_as(captured, finished("job", "handoff"), finished("worker"), finished("worker"))
    assert services.seen[0]["deadline"] == run.deadline
    assert NAME not in services.seen[0]["headers"]
    assert NAME not in response.request.headers


def test_a_caller_that_recovers_from_each_kind_of_failure_has_finished(captured, post, url, serve, mute):
    proxy, nobody = serve(answering(503)), f"http://127.0.0.1:{free_port()}"
    with od.run("job", timeout=60, expect=None):
        assert [post(url, f"{url}/jobs/{what}").status_code for what in (422, 500, "fail")] == [422, 500, 500]
        assert post(proxy, proxy).status_code == 503
        for peer, path, timeout in (url, "/stream/fail", 10), (nobody, "/", 10), (mute, "/", 0.05):
            with pytest.raises(FAILURES):
                post(peer, peer + path, timeout=timeout)
    broke, never_began = ("worker", "failed", "error"), ("worker", "failed", "rejected")
    ends_as(captured, finished("job"), broke, broke, broke, never_began, broke, never_began, never_began)


def test_a_caller_that_does_not_recover_has_failed(captured, url):
    with pytest.raises(httpx.HTTPStatusError), od.run("job", expect=None):
        post_with(httpx.Client, {"worker": url}, f"{url}/jobs/500").raise_for_status()
    ends_as(captured, ("job", "failed", "error"), ("worker", "failed", "error"))


def test_a_peer_without_the_adapter_is_no_orphan(captured, post, serve, caplog):
    url = serve(answering(200))
    with od.run("job", timeout=60, expect=None):
        post(url, url)
    ends_as(captured, finished("job", "handoff"), finished("worker"))
    assert "Peer 'worker' answers without accepting handoffs" in caplog.text


@pytest.mark.anyio
async def test_a_call_that_nobody_answers_is_an_orphan_until_it_is_cancelled(captured, mute):
    async with hand_off(httpx.AsyncClient(), {"worker": mute}) as client, od.run("job", timeout=600, expect=None):
        call = asyncio.create_task(client.post(mute))
        await asyncio.sleep(0.01)
        assert captured.verdict("worker", after=121) == "orphaned"
        call.cancel()
        await asyncio.wait([call])
    ends_as(captured, finished("job"), ("worker", "bounded_stop", "cancelled"))


def test_a_retry_replaces_the_attempt_that_hangs(captured, post, url):
    with od.run("job", timeout=60, expect=None):
        with pytest.raises(FAILURES):
            post(url, f"{url}/flaky", json={"job": 1}, timeout=0.3)
        until(lambda: services.gates.get("tries"))
        post(url, f"{url}/flaky", json={"job": 1})
    ends_as(captured, finished("job", "handoff"), ("worker", "bounded_stop", "replaced"), finished("worker"))


def test_other_work_does_not_hide_a_callee_that_hangs(captured, url):
    with od.run("job", expect=None), hand_off(requests.Session(), {"worker": url}) as session:
        with pytest.raises(requests.Timeout):
            session.post(f"{url}/flaky", json={"job": 1}, timeout=0.3)
        until(lambda: services.gates.get("tries"))
        session.post(f"{url}/flaky", json={"job": 2})
    ends_as(captured, finished("job", "handoff"), ("worker", "stalled", "silent"), finished("worker"))


def test_leaving_a_stream_early_cancels_the_callee_and_not_the_caller(captured, url):
    with od.run("job", timeout=60, expect=None):
        with hand_off(httpx.Client(), {"worker": url}) as client, client.stream("POST", f"{url}/stream/hang") as stream:
            next(stream.iter_lines())
        with hand_off(requests.Session(), {"worker": url}) as session:
            session.post(f"{url}/stream/hang", stream=True).close()
    ends_as(captured, finished("job"), *[("worker", "bounded_stop", "cancelled")] * 2)


def test_work_that_fails_after_the_answer_is_the_callers_failure(captured, url):
    with od.run("job", timeout=60, expect=None):
        assert post_with(httpx.Client, {"worker": url}, f"{url}/later").status_code == 202
    ends_as(captured, ("job", "failed", "handoff"), ("worker", "failed", "error"))


@pytest.mark.parametrize(("piece", "verdict"), [(b"data: word\n\n", "uncertain"), (b": ping\n\n", "stalled")])
def test_a_long_stream_is_movement_unless_it_only_pings(captured, serve, piece, verdict):
    verdicts = []

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            for _ in range(20):
                captured.advance(60)
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            verdicts.append(captured.verdict())
            await send({"type": "http.response.body"})

    fetch(serve(lambda url: DeadlineMiddleware(app, name=lambda scope: "talk")))
    assert verdicts == [verdict]


@pytest.mark.parametrize(
    ("enforce", "status", "reason"), [(True, 504, "timeout_without_progress"), (False, 200, "handoff")]
)
def test_only_an_enforcing_server_cancels_a_request(captured, serve, enforce, status, reason):
    url = serve(lambda url: services.web(enforce=enforce))
    with od.run("job", timeout=60, expect=None), ThreadPoolExecutor() as pool:
        call = pool.submit(od.bind(post_with), httpx.Client, {"worker": url}, f"{url}/jobs/hang")
        until(lambda: services.seen)
        captured.advance(55)
        services.gates["open"] = not enforce
        assert call.result().status_code == status
    until(lambda: captured.unit("worker" if enforce else "job").reason == reason)


def test_a_ticket_goes_to_no_other_host_redirect_or_proxy(captured, post, url, serve):
    elsewhere = serve(answering(200, headers := []))
    with od.run("job", timeout=60, expect=None):
        post(url, elsewhere)
        post(url, elsewhere.replace("//", f"//{url.removeprefix('http://')}@"))
        post(url, f"{url}/redirect?to={elsewhere}")
        post(url, f"{url}/jobs/ok", proxy=elsewhere)
        post(url, f"{url}/redirect?to=/jobs/ok")
    assert [NAME.encode() in each for each in headers] == [False] * 4
    ends_as(captured, finished("job"), finished("worker"), finished("worker"), finished(JOB))


@pytest.mark.parametrize(
    ("url", "found"),
    [
        ("https://api.example.com/agent", True),
        ("https://API.example.com:443/agent/run?x=1", True),
        ("https://user:password@api.example.com/agent/", True),
        ("http://api.example.com/agent", False),
        ("http://api.example.com:443/agent", False),
        ("https://api.example.com:8443/agent", False),
        ("https://api.example.com.evil.test/agent", False),
        ("https://evil-api.example.com/agent", False),
        ("https://api.example.com@evil.test/agent", False),
        ("https://evil.test\\@api.example.com/agent", False),
        ("https://evil.test/https://api.example.com/agent", False),
        ("https://evil.test#@api.example.com/agent", False),
        ("https://api.example.com/agents", False),
        ("https://api.example.com/agent/%2e%2e/other", False),
        ("https://api.example.com/agent/healthz", False),
    ],
)
def test_a_peer_is_matched_exactly(url, found):
    assert bool(Peers({"agent": "https://api.example.com/agent"}).find("GET", url)) is found


@pytest.mark.parametrize("url", ["research:8000", "ftp://research", "https://*.example.com", "http://a:port", ""])
def test_a_peer_that_is_no_exact_url_is_refused(url):
    with pytest.raises(ValueError, match="URL of peer 'research'"):
        hand_off(requests.Session(), {"research": url})


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_caller_with_no_ticket_gets_a_run_named_after_the_route(captured, serve, wrapped):
    url = serve(lambda url: DeadlineMiddleware(services.web(accepting=False)) if wrapped else services.web())
    for path in "/healthz", "/docs", "/openapi.json", "/wp-admin/7", "/jobs/ok", "/teams/7/unknown":
        fetch(url + path)
    fetch(f"{url}/teams/7/pages/8", headers={"User-Agent": "kube-probe/1.33"})
    assert captured.receipts == []
    fetch(f"{url}/teams/7/pages/8")
    for what in "id-7", 404, 503:
        fetch(f"{url}/jobs/{what}", b"")
    page = finished("GET /teams/{team}/pages/{page}")
    ends_as(captured, page, finished(JOB), (JOB, "bounded_stop", "cancelled"), (JOB, "failed", "error"))


def test_a_damaged_or_hostile_ticket_breaks_no_request(captured, url):
    forged = UnitContext("a" * 32, "b" * 64, "chosen by a caller", deadline=1)
    for ticket in "", "junk", "1.\xff.0", "9.a.0", "1." + "A" * 20_000, forged.ticket()[NAME]:
        assert fetch(f"{url}/jobs/ok", b"", headers={NAME: ticket}).status == 200
    ends_as(captured, *[finished(JOB)] * 6)
    assert fetch(f"{url}/jobs/ok", b"", headers=forged._replace(handoff="c" * 16).ticket()).status == 200
    assert "chosen by a caller" not in repr(captured.receipts)


def test_the_applications_own_run_is_still_enforced(captured, url):
    assert fetch(f"{url}/own-run", b"").json() is True
    with od.run("job", timeout=60, expect=None):
        assert post_with(httpx.Client, {"worker": url}, f"{url}/own-run").json() is True


def test_a_call_outside_a_run_is_left_alone(captured, post, url):
    post(url, f"{url}/jobs/ok")
    ends_as(captured, finished(JOB))


def test_a_slow_callee_may_be_as_quiet_as_its_caller_allows(captured, url):
    with od.run("job", stall_after=1800, expect=None), ThreadPoolExecutor() as pool:
        pool.submit(od.bind(post_with), httpx.Client, {"worker": url}, f"{url}/jobs/hang")
        until(lambda: services.seen)
        verdicts = [captured.verdict("worker", after=after) for after in (1700, 1900)]
        services.gates["open"] = True
    assert verdicts == ["uncertain", "stalled"]


def test_a_tool_that_repeats_one_call_to_a_peer_is_a_loop(captured, url):
    with limit(hand_off(httpx.Client(), {"worker": url})) as client, od.run("job", timeout=60, expect=None) as run:
        for _ in range(8):
            with run.tool("ask", "again") as call:
                call.result = client.post(f"{url}/jobs/ok")
        until(lambda: ("job", "stalled", "looping") in rulings(captured))  # The callee stops after it has answered.
